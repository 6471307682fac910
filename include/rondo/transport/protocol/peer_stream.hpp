// The protocol state for one peer: a send queue, a receive queue, and the byte stream that both use.
#pragma once

#include <memory>
#include <rondo/transport/protocol/recv_queue.hpp>
#include <rondo/transport/protocol/send_queue.hpp>

namespace rondo::detail {

struct peer_stream {
  explicit peer_stream(credit allowance) : out{allowance}, in{allowance, out} {}

  [[nodiscard]] bool wants_to_read() const {
    return in.expecting() || out.awaits_cts() || (link_borrows() && out.wants_to_write() && link->needs_read());
  }
  [[nodiscard]] bool wants_to_write() const { return out.wants_to_write() || (link_borrows() && link->is_writing()); }

  // Makes progress in both directions, and returns whether anything happened. It writes first, so that the peer can
  // start on this rank's message while this rank looks for the peer's.
  bool advance() {
    bool moved = false;
    out.peer_is_sending = in.in_mid_frame();
    if (wants_to_write()) {
      moved = read_for_credit();
      const os::io_result sent = out.push(*link);
      // A failed write loses only the sends: what the peer wrote before it closed can still be read.
      if (!sent) out.lose(link->failure);
      moved |= sent != 0;
    }
    if (!wants_to_read()) return moved;
    const os::io_result received = pull();
    if (!received) {
      in.lose(link->failure);
      out.lose(link->failure);
    }
    return moved || received != 0;
  }

  // Reads and handles incoming frames.
  os::io_result pull() {
    const os::io_result received = in.pull(*link);
    out.peer_is_sending = in.in_mid_frame();
    return received;
  }

  bool active = false;                // whether `stream_set` polls it
  std::unique_ptr<byte_stream> link;  // null until the connection is established
  send_queue out;
  recv_queue in;

 private:
  [[nodiscard]] bool link_borrows() const { return link && link->borrows; }

  // Collects returned credit before the queued messages are framed. Returns whether it read anything.
  bool read_for_credit() {
    std::size_t total = 0;
    while (total < frame_parser::max_bytes_per_pull && out.should_read_credit()) {
      const std::size_t received = pull().value_or(0);
      if (received == 0) break;
      total += received;
    }
    return total != 0;
  }
};

}  // namespace rondo::detail
