// Counters of what a communicator has done on this rank.
#pragma once

#include <cstdint>
#include <rondo/core/duration.hpp>

namespace rondo {

struct statistics {
  std::uint64_t calls = 0;     // collectives that have begun; those that a batch fuses count as one
  std::uint64_t messages = 0;  // sends and receives
  std::uint64_t bytes = 0;     // in those messages, and in each collective's vector or all its shares
  duration waiting{};          // spent waiting for other ranks, except for the first few polls of each wait
};

}  // namespace rondo
