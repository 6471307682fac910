// How many calls of each collective ran on rondo, and how many went to MPI.
#pragma once

#include <atomic>
#include <cstdint>

namespace rondo_mpi {

// One for each MPI function. It adds itself to a global list, so it must never be destroyed.
struct call_counter {
  explicit call_counter(const char* function);

  void count(bool ran_on_rondo) {
    if (enabled) (ran_on_rondo ? on_rondo : on_mpi).fetch_add(1, std::memory_order_relaxed);
  }

  const char* name;
  bool enabled;
  std::atomic<std::uint64_t> on_rondo = 0, on_mpi = 0;
  const call_counter* next;
};

// Prints the counts to stderr, if RONDO_MPI_REPORT asks for it.
void print_report();

}  // namespace rondo_mpi
