// What a transport tells the cost model.
#pragma once

#include <cstdint>

namespace rondo::transport {

// Whole numbers, the same on all ranks, because all must reach the same choice. The defaults describe kernel TCP.
struct link_costs {
  std::uint64_t latency_ns = 6000;  // from sending a small message until it has arrived
  std::uint64_t message_ns = 3000;  // the sender's and the receiver's work for one more message
  std::uint64_t megabytes_per_second = 4000;
  std::uint64_t full_message_bytes = 256 << 10;  // the length at which a message reaches that speed
};

}  // namespace rondo::transport
