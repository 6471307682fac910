// A byte stream to one peer, made of packets. Control packets go ahead of any stream bytes that are not yet sent.
//
// One packet is in flight at a time. Until the library has completed it, its last byte is not reported as written. The
// message that it ends therefore stays pending, and the thread that waits for the message keeps driving the library.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <rondo/transport/fabric/packet_channel.hpp>
#include <rondo/transport/protocol/byte_stream.hpp>
#include <string>
#include <utility>

namespace rondo::detail {

class packet_stream final : public byte_stream {
 public:
  packet_stream(packet_channel& channel, std::string address)
      : byte_stream{true}, channel_{channel}, address_{std::move(address)} {}

  os::io_result write(std::span<iovec> buffers) override {
    const bool idle = flush();
    // The peer may receive a packet and say goodbye before the library reports the send as complete.
    if (last_byte_withheld_ && (idle || peer_said_goodbye)) {
      last_byte_withheld_ = false;
      return 1;
    }
    if (!idle) return failure == nullptr ? os::io_result{0} : std::nullopt;
    packet_channel::bounce_buffer& out = channel_.acquire_buffer();
    std::size_t bytes = 0;
    for (const iovec& buffer : buffers) {
      const std::size_t length = std::min(buffer.iov_len, channel_.max_payload_bytes() - bytes);
      std::memcpy(out.payload() + bytes, buffer.iov_base, length);
      bytes += length;
    }
    if (!post(packet::type::data, out, bytes)) return 0;
    last_byte_withheld_ = !flush();
    return bytes - (last_byte_withheld_ ? 1 : 0);
  }

  // Moves no data, because the transport feeds incoming packets directly to the receive queue.
  os::io_result read(std::span<iovec> /*buffers*/) override {
    return failure == nullptr ? os::io_result{0} : std::nullopt;
  }

  void watch(os::poll_set& /*set*/, bool /*to_read*/, bool /*to_write*/) override {}
  [[nodiscard]] bool delivered() const override { return failure != nullptr || (flushed_to_peer && !busy()); }

  void queue_control(packet::type kind, std::string payload = {}) {
    if (payload.size() > channel_.max_payload_bytes())
      fail(errc::transport, "an address of ", payload.size(), " bytes is too long");
    control_packets_.emplace_back(kind, std::move(payload));
  }

  // Retires the packet in flight and sends queued control packets. Returns whether another packet can be sent now.
  bool flush() {
    while (failure == nullptr) {
      if (in_flight_ != nullptr) {
        if (in_flight_->request.state == fabric_request::status::pending) return false;
        failure = in_flight_->request.cause;
        channel_.release_buffer(*std::exchange(in_flight_, nullptr));
        blocked_since = {};
      } else if (control_packets_.empty()) {
        return true;
      } else {
        const auto& [kind, payload] = control_packets_.front();
        packet_channel::bounce_buffer& out = channel_.acquire_buffer();
        std::memcpy(out.payload(), payload.data(), payload.size());
        if (!post(kind, out, payload.size())) return false;
        control_packets_.pop_front();
      }
    }
    return false;
  }

  [[nodiscard]] bool busy() const { return failure == nullptr && (in_flight_ != nullptr || !control_packets_.empty()); }

  // Whether a packet is waiting, or the library has refused one since the last call.
  bool blocked() {
    const bool was_refused = std::exchange(refused_, false);
    return was_refused || busy();
  }

  instant blocked_since;         // set by the owner's timeout check, and cleared whenever a send completes
  bool flushed_to_peer = false;  // the peer needs nothing more that this rank has sent
  bool peer_said_goodbye = false;

 private:
  // Sends a packet, connecting on first use. If the library's queue is full, it releases the buffer and returns false.
  bool post(packet::type kind, packet_channel::bounce_buffer& out, std::size_t bytes) {
    if (!address_.empty()) destination_ = channel_.endpoint().connect(std::exchange(address_, {}));
    refused_ = !channel_.send(destination_, kind, next_sequence_, out, bytes);
    if (refused_) {
      channel_.release_buffer(out);
      return false;
    }
    ++next_sequence_;
    in_flight_ = &out;
    return true;
  }

  packet_channel& channel_;
  std::string address_;  // empty once connected
  fabric_endpoint::peer_handle destination_ = 0;
  std::uint16_t next_sequence_ = 0;
  packet_channel::bounce_buffer* in_flight_ = nullptr;
  bool last_byte_withheld_ = false, refused_ = false;
  std::deque<std::pair<packet::type, std::string>> control_packets_;
};

}  // namespace rondo::detail
