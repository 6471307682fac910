// How many calls of each collective ran on rondo, and how many went to MPI.
#pragma once

#include <atomic>
#include <cstdint>

namespace rondo_mpi {

// One for each function. It lists itself, and must never be destroyed.
struct tally {
  explicit tally(const char* function);

  void count(bool was_taken) {
    if (wanted) (was_taken ? taken : passed).fetch_add(1, std::memory_order_relaxed);
  }

  const char* name;
  bool wanted;
  std::atomic<std::uint64_t> taken = 0, passed = 0;
  const tally* next;
};

// To stderr, if RONDO_MPI_REPORT asks for it.
void print_report();

}  // namespace rondo_mpi
