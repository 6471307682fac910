// The frames of the message protocol, which TCP and shared memory speak over a byte stream between two ranks.
//
//   eager        sender:  header and payload ------------------------------------------>
//   rendezvous   sender:  RTS ---->     receiver:  <---- CTS     sender:  payload, ... ->
//
// A message is eager if its sender has enough credit. Credit bounds the unexpected data that a receiver must buffer, so
// the receiver can always keep reading. Any other message uses the rendezvous protocol: the receiver answers the RTS
// (request to send) with a CTS (clear to send) once the receive is posted. The payload then goes in fragments, so that
// other messages can pass it.
//
// Every frame piggybacks the credit that its sender has to return, and a `credit` frame does nothing else.
#pragma once

#include <algorithm>
#include <cstdint>
#include <rondo/transport/context.hpp>
#include <type_traits>

namespace rondo::detail {

// An amount of eager traffic, for flow control.
struct credit {
  std::uint32_t bytes = 0, messages = 0;

  // The credit that a rank starts with for each peer, in a job of `size` ranks. It keeps a rank's unexpected messages
  // within 16 MiB in all, in jobs of up to 513 ranks.
  static credit allowance(int size) {
    return {std::clamp<std::uint32_t>((16U << 20) / static_cast<std::uint32_t>(size - 1), 32 << 10, 4 << 20), 64};
  }

  // Takes the credit for one message. Returns false, and takes nothing, if there is too little.
  bool spend(std::uint64_t length) {
    if (messages == 0 || length > bytes) return false;
    bytes -= static_cast<std::uint32_t>(length);
    --messages;
    return true;
  }

  void operator+=(credit more) {
    bytes += more.bytes;
    messages += more.messages;
  }
};

// A frame's header, exactly as it is sent.
struct frame {
  // NOLINTNEXTLINE(performance-enum-size): a frame has no padding
  enum class type : std::uint32_t { eager, rts, cts, payload, credit };

  static constexpr std::uint64_t max_fragment_bytes = 1 << 20;

  // The message's envelope. In a payload frame, `bytes` is the length of that fragment.
  transport::envelope label{};
  type kind = type::credit;
  std::uint32_t rts_id = 0;  // identifies a rendezvous; the message's sender numbers them
  credit returned{};

  [[nodiscard]] std::uint64_t payload_bytes() const {
    return kind == type::eager || kind == type::payload ? label.bytes : 0;
  }
};

static_assert(sizeof(frame) == 48 && std::has_unique_object_representations_v<frame>);

}  // namespace rondo::detail
