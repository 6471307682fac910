// What a communicator has done on this rank.
#pragma once

#include <cstdint>
#include <rondo/core/duration.hpp>

namespace rondo {

struct statistics {
  std::uint64_t calls = 0;     // collectives that have begun; a batch's fused ones count as one
  std::uint64_t messages = 0;  // sends and receives
  std::uint64_t bytes = 0;     // of those messages, and of each collective's vector or all its shares
  duration waiting{};          // for other ranks, but for the first moment of each wait
};

}  // namespace rondo
