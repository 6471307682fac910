// The packets of the protocol that rondo speaks over UCX and libfabric.
//
//                                  sender                                       receiver
//   a short message                       header and payload ------------------>
//
//   a long one, in a collective           <---- CTS (clear to send), when the receive is posted
//                                         the payload, on bulk endpoints ======>
//
//   any other long one                    RTS (request to send) --------------->
//                                         <--------------- CTS, when they match
//                                         the payload, on bulk endpoints ======>
//
// A CTS carries the receive's envelope, so the sender checks that both ranks are in the same call. It is answered by
// the whole payload, or else by `cancelled`. Once a payload has arrived, its receipt rides on a later packet. Only a
// sender that wants to close its bulk endpoint waits for that.
//
// Short messages need credit, which bounds what a receiver must buffer. Without credit they go like long ones, by RTS.
#pragma once

#include <cstdint>
#include <cstring>
#include <rondo/api/transport_policy.hpp>
#include <rondo/wire/codec.hpp>
#include <span>
#include <type_traits>

namespace rondo::detail {

// Exactly as it is sent.
struct packet_header {
  enum class type : std::uint8_t {
    eager,            // a short message, or its first part
    continuation,     // the next part
    rts,              //
    cts,              // its payload is a `bulk_target`
    empty,            // it only returns credit, or brings a receipt
    receipt_request,  // asks for a receipt at once, or as soon as that payload has arrived
    cancel,           // the receiver gives a bulk transfer up
    cancelled,        // the sender does; `label.bytes` is the number of fragments that it had started
    bulk_address,     // announces one of the sender's bulk endpoints
    goodbye,          // the sender is about to close the library
    goodbye_ack,      // all packets up to a goodbye have arrived
  };

  transport::envelope label{};
  std::uint32_t number = 0;   // of the message, as `message_numbers` gives it, or else the id of a bulk transfer
  std::uint32_t receipt = 0;  // the id of a bulk transfer that has ended, or 0
  std::uint32_t from = 0;
  std::uint16_t sequence = 0;  // counts the packets from one rank to another
  type kind = type::empty;
  std::uint8_t credits = 0;  // those that the packet's sender returns
};

static_assert(sizeof(packet_header) == 48 && std::has_unique_object_representations_v<packet_header>);

// Where a receiver has posted the receives for a payload. Fragment i has the tag `first_tag + i`.
struct bulk_target {
  std::uint64_t first_tag;
  std::uint32_t endpoint_id;
  std::uint32_t transfer_id;
};

// Copies a struct from the start of a packet's bytes, which need not be aligned.
template <class Struct>
Struct read_struct(std::span<const std::byte> bytes) {
  if (bytes.size() < sizeof(Struct)) wire::reader::malformed();
  Struct result;
  std::memcpy(&result, bytes.data(), sizeof result);
  return result;
}

}  // namespace rondo::detail
