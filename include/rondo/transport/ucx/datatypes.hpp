// Generic datatypes, through which UCX copies bytes that it could not take as one registered buffer.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <rondo/transport/fabric/endpoint.hpp>
#include <rondo/transport/ucx/library.hpp>
#include <span>

namespace rondo::detail::ucx {

// Copies up to `max_bytes` of the joined parts, from `offset` on, and returns how many.
inline std::size_t pack_parts(std::initializer_list<std::span<const std::byte>> parts, std::size_t offset, void* to,
                              std::size_t max_bytes) {
  std::size_t copied = 0;
  for (const std::span<const std::byte> part : parts) {
    const std::size_t skipped = std::min(offset, part.size());
    const std::size_t bytes = std::min(part.size() - skipped, max_bytes - copied);
    cpu::copy(static_cast<std::byte*>(to) + copied, part.data() + skipped, bytes);
    offset -= skipped;
    copied += bytes;
  }
  return copied;
}

// For one `outgoing_packet`. Each read follows the packet's pointers anew, so the payload may be gathered while the
// send is pending.
inline ucp_generic_dt_ops_t packet_operations() {
  ucp_generic_dt_ops_t operations{};
  operations.start_pack = [](void*, const void* packet, std::size_t) { return const_cast<void*>(packet); };
  operations.packed_size = [](void* state) {
    const auto& packet = *static_cast<const outgoing_packet*>(state);
    return packet.gathered_bytes + packet.payload.size();
  };
  operations.pack = [](void* state, std::size_t offset, void* to, std::size_t max_bytes) {
    const auto& packet = *static_cast<const outgoing_packet*>(state);
    return pack_parts({{packet.buffer, packet.gathered_bytes}, packet.payload}, offset, to, max_bytes);
  };
  operations.finish = [](void*) {};
  return operations;
}

// For one `tagged_buffer`, whose bytes UCX then does not register.
inline ucp_generic_dt_ops_t unregistered_operations() {
  ucp_generic_dt_ops_t operations{};
  operations.start_pack = [](void*, const void* buffer, std::size_t) { return const_cast<void*>(buffer); };
  operations.packed_size = [](void* state) { return static_cast<const tagged_buffer*>(state)->bytes; };
  operations.pack = [](void* state, std::size_t offset, void* to, std::size_t max_bytes) {
    const auto& buffer = *static_cast<const tagged_buffer*>(state);
    return pack_parts({{buffer.data, buffer.bytes}}, offset, to, max_bytes);
  };
  operations.finish = [](void*) {};
  return operations;
}

class generic_datatype {
 public:
  generic_datatype(const library& ucp, const ucp_generic_dt_ops_t& operations) : ucp_{ucp} {
    ucp.check(ucp.ucp_dt_create_generic(&operations, nullptr, &handle_), "make a datatype");
  }
  generic_datatype(const generic_datatype&) = delete;
  generic_datatype& operator=(const generic_datatype&) = delete;
  ~generic_datatype() { ucp_.ucp_dt_destroy(handle_); }

  void apply_to(ucp_request_param_t& params) const {
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
    params.datatype = handle_;
  }

 private:
  const library& ucp_;
  ucp_datatype_t handle_ = 0;
};

}  // namespace rondo::detail::ucx
