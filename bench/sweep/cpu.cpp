// The sweep on host memory.
#include "sweep.hpp"

namespace bench {
namespace {

class cpu_rank {
 public:
  cpu_rank(const rondo::job& job, const rondo::options& options, const flags& chosen) : world{job, options} {
    const std::size_t bytes = 2 * room_of(chosen);
    require_memory(bytes, world.local_size());
    if (chosen.allocated) {
      allocated_ = world.allocate<std::byte>(bytes);
    } else {
      ordinary_.resize(bytes);
    }
    memory = chosen.allocated ? allocated_.data() : ordinary_.data();
  }

  [[nodiscard]] std::string describe() const { return world.describe(); }
  static std::string rival() { return ""; }
  static bool has_rival(const call& /*c*/) { return false; }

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

int sweep_cpu(const rondo::job& job, const rondo::options& options, const flags& chosen) {
  cpu_rank rank{job, options, chosen};
  return sweep{rank, chosen}.run();
}

}  // namespace bench
