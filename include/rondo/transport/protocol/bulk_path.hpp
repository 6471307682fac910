// The hook by which UCX and libfabric move rendezvous payloads between the users' buffers, bypassing the byte stream.
// Only control frames then go through the stream:
//
//   sender                                      receiver
//          RTS ------------------------------->            post_receive
//          <------- CTS, with a bulk_target ---
//   post_send  === tagged fragments ==========>
//          <------------------------------ FIN             both ends are now done
//
// A receiver that gives up sends `cancel`. A sender that gives up, or gets `cancel`, sends `cancelled` with the number
// of fragments that it has started, so that the receiver knows which of its posted receives will still be matched.
#pragma once

#include <cstdint>
#include <rondo/transport/protocol/frame.hpp>

namespace rondo::detail {

// Where a receiver has posted the receives for a payload.
struct bulk_target {
  std::uint32_t endpoint_id;
  std::uint64_t first_tag;
};

class bulk_path {
 public:
  // Posts the receives for the payload of an RTS. When it has all arrived, the path calls `send_queue::queue_fin`.
  virtual bulk_target post_receive(transport::transfer& item, std::uint32_t rts_id) = 0;

  // Starts sending a payload whose CTS has arrived. The path marks the transfer as done when the FIN arrives.
  virtual void post_send(transport::transfer& item, std::uint32_t rts_id, bulk_target target) = 0;

  // Handles a FIN, `cancel` or `cancelled` frame.
  virtual void on_control_frame(int peer, const frame& header) = 0;

  // Whether a message takes this path. `bulk` is null in a transport that has none.
  static bool carries(const bulk_path* bulk, const transport::transfer& item) {
    return bulk != nullptr && item.label.bytes >= bulk->min_bytes;
  }

 protected:
  ~bulk_path() = default;

  std::uint64_t min_bytes = 0;  // the same on all ranks, so that both ends of a message decide alike
};

}  // namespace rondo::detail
