// The interface to UCX or libfabric as opened by one rank: it creates endpoints, and says what sizes suit it.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <rondo/core/link_costs.hpp>
#include <rondo/transport/fabric/endpoint.hpp>
#include <rondo/transport/fabric/packet.hpp>
#include <string>

namespace rondo::detail {

// Ranks may differ in these, so wireup gives all of them the most conservative value of each.
struct fabric_limits {
  static constexpr std::uint32_t credits_per_peer = 64;

  std::uint64_t packet_bytes;    // the longest message that the library sends in one piece, without waiting
  std::uint64_t eager_bytes;     // up to this length, copying through packets costs less than a rendezvous
  std::uint64_t fragment_bytes;  // the longest part of a payload that the library is given at once
  transport::link_costs costs;
  int credit_bits = 0;  // one credit covers 2^credit_bits bytes of a short message; wireup sets it

  [[nodiscard]] std::uint8_t credits_for(std::uint64_t bytes) const {
    return static_cast<std::uint8_t>(((std::max<std::uint64_t>(bytes, 1) - 1) >> credit_bits) + 1);
  }
};

// Typical costs over the kernel's TCP, and through shared memory.
inline constexpr transport::link_costs kernel_costs{.full_message_bytes = 4 << 20};
inline constexpr transport::link_costs memory_costs{
    .latency_ns = 400, .message_ns = 200, .megabytes_per_second = 8000, .full_message_bytes = 256 << 10};

// On an RDMA adapter. A full message takes some 80 microseconds, beside which its rendezvous is short.
constexpr transport::link_costs hardware_costs(std::uint64_t megabytes_per_second = 12500) {
  return {
      .latency_ns = 2000,
      .message_ns = 500,
      .megabytes_per_second = megabytes_per_second,
      .full_message_bytes = std::clamp<std::uint64_t>(std::bit_ceil(megabytes_per_second * 80), 256 << 10, 4 << 20)};
}

// It must outlive its endpoints.
class fabric_context {
 public:
  fabric_context() = default;
  fabric_context(const fabric_context&) = delete;
  fabric_context& operator=(const fabric_context&) = delete;
  virtual ~fabric_context() = default;

  virtual std::unique_ptr<fabric_endpoint> open_endpoint() = 0;

  // The endpoint carries no packets, and each of its receives is as long as its message.
  virtual std::unique_ptr<fabric_endpoint> open_bulk_endpoint() { return open_endpoint(); }

  // Whether the adapter would take this much memory at once.
  virtual bool can_register(std::size_t bytes) = 0;

  std::string provider;      // must be the same on all ranks; for UCX, how packets travel
  std::string description;   // for `describe` and error messages
  bool on_hardware = false;  // whether it has opened an RDMA adapter
  fabric_limits limits{};

  // What a rank's endpoints, its messages in flight and a small registration cache may pin together.
  std::uint64_t lockable_bytes = 256 << 20;

 protected:
  static constexpr std::uint64_t default_fragment_bytes = 4 << 20;

  // The limits under which every short message goes in one packet.
  static constexpr fabric_limits whole_up_to(std::uint64_t eager_bytes, transport::link_costs costs) {
    return {sizeof(packet_header) + eager_bytes, eager_bytes, default_fragment_bytes, costs};
  }
};

}  // namespace rondo::detail
