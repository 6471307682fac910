#include "usage_error.hpp"

#include <sys/sysinfo.h>

#include <chrono>
#include <cstdio>
#include <stdexcept>

namespace bench {

// The ranks join the job for this, so that none exits before the message is out: mpirun would kill the others then.
// Ranks that were given other flags may never come, hence the short timeout.
void print_usage_error(const std::string& message) {
  bool printed = false;
  const auto print = [&] {
    if (!printed) std::fprintf(stderr, "rondo-bench: %s\n", message.c_str());
    printed = true;
  };
  try {
    const rondo::job job = rondo::job::detect();
    if (job.rank() == 0 || job.size() <= 1) print();
    if (job.size() <= 1) return;
    rondo::communicator world{job, {.timeout = std::chrono::seconds{5}}};
    std::string first = message;
    first.resize(world.broadcast(first.size(), 0));
    world.broadcast(first, 0);
    if (first != message) print();
    printed = true;
    world.barrier();
    world.close();
  } catch (const rondo::error&) {
    print();
  }
}

void require_memory(rondo::communicator& world, std::uint64_t bytes) {
  struct sysinfo host{};
  const double mebibytes = static_cast<double>(bytes) * world.local_size() / 0x1p20;
  const bool lacks = ::sysinfo(&host) == 0 && mebibytes > static_cast<double>(host.totalram) * host.mem_unit / 0x1p20;
  const int first = world.allreduce(lacks ? world.rank() : world.size(), rondo::min);
  if (first == world.size()) return;
  const std::string text = "the last size needs " +
                           std::to_string(world.broadcast(static_cast<std::uint64_t>(mebibytes), first)) +
                           " MiB on the host of rank " + std::to_string(first) + ", which has less";
  world.close();
  throw std::invalid_argument{text};
}

}  // namespace bench
