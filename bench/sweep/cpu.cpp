// The sweep on host memory.
#include "sweep.hpp"

namespace bench {
namespace {

class cpu_rank {
 public:
  cpu_rank(const rondo::job& job, const rondo::options& options, const flags& config) : world{job, options} {
    const std::size_t bytes = 2 * buffer_bytes(config);
    require_memory(bytes, world.local_size());
    if (config.allocated) {
      allocated_ = world.allocate<std::byte>(bytes);
    } else {
      ordinary_.resize(bytes);
    }
    memory = config.allocated ? allocated_.data() : ordinary_.data();
  }

  [[nodiscard]] std::string describe() const { return world.describe(); }
  static std::string baseline() { return ""; }
  static bool has_baseline(const call& /*c*/) { return false; }

  static void write(std::span<std::byte> buffer, auto fill) { fill(buffer); }
  static const std::byte* read(std::span<std::byte> buffer) { return buffer.data(); }

  void run(const call& c, std::byte* in, std::byte* out, bool /*rival*/) { c.run(world, in, out, std::memcpy); }
  static void finish() {}

  rondo::communicator world;
  std::byte* memory;

 private:
  std::vector<std::byte> ordinary_;
  rondo::shared_array<std::byte> allocated_;
};

}  // namespace

int sweep_cpu(const rondo::job& job, const rondo::options& options, const flags& config) {
  cpu_rank rank{job, options, config};
  return sweep{rank, config}.run();
}

}  // namespace bench
