// A generic datatype through which UCX reads an `outgoing_packet`. It follows the packet's pointers at each read, so
// the payload may be gathered while a send is pending.
#pragma once

#include <algorithm>
#include <rondo/transport/fabric/endpoint.hpp>
#include <rondo/transport/ucx/library.hpp>
#include <span>

namespace rondo::detail::ucx {

class packet_datatype {
 public:
  explicit packet_datatype(const library& ucp) : ucp_{ucp} {
    ucp_generic_dt_ops_t operations{};
    operations.start_pack = [](void*, const void* packet, std::size_t) { return const_cast<void*>(packet); };
    operations.packed_size = [](void* state) {
      return packet_of(state).gathered_bytes + packet_of(state).payload.size();
    };
    operations.pack = pack;
    operations.finish = [](void*) {};
    ucp.check(ucp.ucp_dt_create_generic(&operations, nullptr, &datatype_), "make a datatype");
  }
  packet_datatype(const packet_datatype&) = delete;
  packet_datatype& operator=(const packet_datatype&) = delete;
  ~packet_datatype() { ucp_.ucp_dt_destroy(datatype_); }

  [[nodiscard]] ucp_datatype_t get() const { return datatype_; }

 private:
  static const outgoing_packet& packet_of(void* state) { return *static_cast<const outgoing_packet*>(state); }

  // Copies up to `max_bytes` from `offset` on, and returns how many.
  static std::size_t pack(void* state, std::size_t offset, void* to, std::size_t max_bytes) {
    const outgoing_packet& packet = packet_of(state);
    std::size_t copied = 0;
    for (const std::span part : {std::span<const std::byte>{packet.buffer, packet.gathered_bytes}, packet.payload}) {
      const std::size_t skipped = std::min(offset, part.size());
      const std::size_t bytes = std::min(part.size() - skipped, max_bytes - copied);
      cpu::copy(static_cast<std::byte*>(to) + copied, part.data() + skipped, bytes);
      offset -= skipped;
      copied += bytes;
    }
    return copied;
  }

  const library& ucp_;
  ucp_datatype_t datatype_ = 0;
};

}  // namespace rondo::detail::ucx
