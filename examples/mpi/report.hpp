// How many calls of each collective ran on rondo, and how many went to MPI.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "functions.hpp"

namespace rondo_mpi {

class call_report {
 public:
  void count(function which, bool ran_on_rondo) {
    if (enabled) counts_[static_cast<std::size_t>(which)][ran_on_rondo ? 0 : 1].fetch_add(1, std::memory_order_relaxed);
  }

  // To stderr.
  void print() const;

  bool enabled = false;

 private:
  std::array<std::array<std::atomic<std::uint64_t>, 2>, function_names.size()> counts_{};
};

inline call_report report;

}  // namespace rondo_mpi
