// rondo-bench: times and checks a collective over a range of sizes.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <optional>
#include <stdexcept>

#include "sweep.hpp"
#include "tune.hpp"

namespace bench {
namespace {

int run(const flags& config) {
  std::ignore = choose_workloads(config);  // it refuses a bad type or operator before any rank joins
  const rondo::job job = rondo::job::detect();
  if (config.threads > 1 && job.size() > 1) throw std::invalid_argument{"-t is for one process, with no launcher"};
  if (const int ranks = job.size() * config.threads; config.root >= ranks)
    throw std::invalid_argument{"-r takes a rank from 0 to " + std::to_string(ranks - 1) + ", or all"};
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
  std::fprintf(stderr, "rondo-bench: %s; see rondo-bench --help\n", error.what());
  return 2;
} catch (const rondo::error& error) {
  std::fprintf(stderr, "rondo-bench: %s\n", error.what());
  return error.code() == rondo::errc::invalid_argument ? 2 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rondo-bench: %s\n", error.what());
  return 1;
}
