// A transport's latency and bandwidth, which the cost model uses to choose an algorithm.
#pragma once

#include <cstdint>

namespace rondo::transport {

// These are integers, and must be the same on all ranks, because all must choose the same algorithm. The defaults
// describe the kernel's TCP.
struct link_costs {
  std::uint64_t latency_ns = 6000;  // from sending a small message until it has arrived
  std::uint64_t message_ns = 3000;  // the sender's and the receiver's work for one more message
  std::uint64_t megabytes_per_second = 4000;
  std::uint64_t full_message_bytes = 256 << 10;       // the length at which a message reaches that speed
  std::uint64_t connection_ns = 500'000;              // the work of connecting to one more peer
  std::uint64_t max_connections = ~std::uint64_t{0};  // to how many peers a rank can be connected
};

}  // namespace rondo::transport
