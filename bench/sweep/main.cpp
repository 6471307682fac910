// rondo-bench: times and checks a collective over a range of sizes.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <vector>

#include "formats.hpp"
#include "sweep.hpp"
#include "tune.hpp"
#include "usage_error.hpp"

namespace bench {
namespace {

// The `Rank` of a sweep on host memory.
class cpu_rank {
 public:
  cpu_rank(const rondo::job& job, const rondo::options& options, const flags& config) : world{job, options} {
    const std::size_t bytes = 2 * buffer_bytes(config);
    require_memory(world, bytes);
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

  void run(const call& c, std::byte* in, std::byte* out, bool /*baseline*/) { c.run(world, in, out, std::memcpy); }
  static void finish() {}

  rondo::communicator world;
  std::byte* memory;

 private:
  std::vector<std::byte> ordinary_;
  rondo::shared_array<std::byte> allocated_;
};

int sweep_cpu(const rondo::job& job, const rondo::options& options, const flags& config) {
  cpu_rank rank{job, options, config};
  return sweep{rank, config}.run();
}

int run(flags config) {
  std::ignore = choose_workloads(config);  // it refuses a bad type or operator before any rank joins
  if (!config.json_path.empty()) require_json();
  const rondo::job job = rondo::job::detect();
  if (config.threads > 1 && job.size() > 1) throw std::invalid_argument{"-t is for one process, with no launcher"};
  fit_to_ranks(config, job.size() * config.threads);
  rondo::options options{.transport = config.transport};
  if (config.timeout > rondo::duration::zero()) options.timeout = config.timeout;
  const auto sweep_one = config.tunes ? tune : config.on_gpu ? sweep_gpu : sweep_cpu;
  if (config.threads == 1) return sweep_one(job, options, config);
  std::atomic<int> status = 0;
  rondo::spawn_threads(config.threads, [&](const rondo::job& own) { status |= sweep_one(own, options, config); });
  return status;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  const std::optional<bench::flags> config = bench::parse_flags(argc, argv);
  return config ? bench::run(*config) : 0;
} catch (const std::invalid_argument& error) {
  bench::print_usage_error(std::string{error.what()} + "; see rondo-bench --help");
  return 2;
} catch (const rondo::error& error) {
  if (error.code() == rondo::errc::invalid_argument) {
    bench::print_usage_error(std::string{error.message()});
    return 2;
  }
  std::fprintf(stderr, "rondo-bench: %s\n", error.what());
  return 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rondo-bench: %s\n", error.what());
  return 1;
}
