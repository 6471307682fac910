// What the RONDO_MPI_* variables ask for.
#pragma once

#include <cstdint>

#include "collective.hpp"

namespace rondo_mpi {

// Ranks must route alike, and a launcher may not pass a variable to all. So what any rank asks for holds for all, and
// these words are combined with a bitwise or.
struct variables {
  // It throws a `failure` for a name that is no collective's.
  static variables read();

  [[nodiscard]] bool skips(collective kind, bool blocking) const {
    return (((blocking ? skipped_blocking : skipped_nonblocking) >> index_of(kind)) & 1U) != 0;
  }
  [[nodiscard]] bool skips_all() const { return skipped_blocking == all && skipped_nonblocking == all; }

  static constexpr std::uint32_t all = (1U << collective_names.size()) - 1;
  std::uint32_t skipped_blocking = 0, skipped_nonblocking = 0;
  std::uint32_t always = 0;  // every call that can run on rondo does
};

// Whether rondo would take that variable for unset.
bool is_unset(const char* name);

}  // namespace rondo_mpi
