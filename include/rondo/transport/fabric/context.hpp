// The interface to UCX or libfabric as opened by one rank: it creates endpoints, and says what sizes suit it.
#pragma once

#include <cstdint>
#include <memory>
#include <rondo/core/link_costs.hpp>
#include <rondo/transport/fabric/endpoint.hpp>
#include <string>

namespace rondo::detail {

// Ranks may differ in these, so wireup gives all of them the most conservative value of each.
struct fabric_limits {
  std::uint64_t packet_bytes;    // the longest message that the library sends in one piece, without waiting
  std::uint64_t eager_bytes;     // up to this length, copying through packets costs less than a rendezvous
  std::uint64_t fragment_bytes;  // the longest part of a payload that the library is given at once
  transport::link_costs costs;
};

// It must outlive its endpoints.
class fabric_context {
 public:
  fabric_context() = default;
  fabric_context(const fabric_context&) = delete;
  fabric_context& operator=(const fabric_context&) = delete;
  virtual ~fabric_context() = default;

  virtual std::unique_ptr<fabric_endpoint> open_endpoint() = 0;

  std::string provider;      // must be the same on all ranks; empty for UCX
  std::string description;   // for `describe` and error messages
  bool on_hardware = false;  // whether it uses an RDMA adapter
  fabric_limits limits{};

 protected:
  static constexpr std::uint64_t default_fragment_bytes = 4 << 20;

  // Typical costs over the kernel's TCP, through shared memory, and on an RDMA adapter.
  static constexpr transport::link_costs kernel_costs{.full_message_bytes = 4 << 20};
  static constexpr transport::link_costs memory_costs{
      .latency_ns = 400, .message_ns = 200, .megabytes_per_second = 8000, .full_message_bytes = 256 << 10};
  static constexpr transport::link_costs hardware_costs{
      .latency_ns = 2000, .message_ns = 500, .megabytes_per_second = 12000, .full_message_bytes = 1 << 20};
};

}  // namespace rondo::detail
