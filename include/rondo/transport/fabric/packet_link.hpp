// Sends packets to one peer, in order and several at a time. Each takes along the credit and a receipt that are due.
//
// A transfer that a packet ends stays pending until the library has completed that packet. So the thread that waits for
// the transfer keeps driving the library.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <rondo/core/duration.hpp>
#include <rondo/transport/fabric/packet_channel.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class packet_link {
 public:
  // The link adds itself to `busy_links` when it has packets that are not complete.
  packet_link(packet_channel& channel, int own_rank, std::string address, std::vector<packet_link*>& busy_links)
      : channel_{channel},
        busy_links_{busy_links},
        address_{std::move(address)},
        own_rank_{static_cast<std::uint32_t>(own_rank)} {}

  [[nodiscard]] std::size_t max_payload_bytes() const { return channel_.max_payload_bytes(); }

  // Copies the payload. `ends` is the transfer that is done when this packet is, if there is one.
  void send(packet_header header, std::span<const std::byte> payload = {}, transport::transfer* ends = nullptr) {
    if (failure_ != nullptr) {
      if (ends != nullptr) ends->lose(failure_);
      return;
    }
    header.from = own_rank_;
    header.sequence = next_sequence_++;
    header.credits = std::exchange(credits_due, 0);
    if (header.receipt == 0 && !receipts_due.empty()) {
      header.receipt = receipts_due.back();
      receipts_due.pop_back();
    }
    if (!unsent_.empty() || !post(header, payload, ends)) defer(header, payload, ends);
  }

  // A packet that only carries what is due.
  [[gnu::noinline]] void send_empty() { send({}); }

  // Retires the packets that the library has completed, and posts more. Returns whether anything happened.
  [[gnu::noinline]] bool advance() {
    bool moved = false;
    while (!in_flight_.empty() && in_flight_.front().buffer->request.state != fabric_request::status::pending) {
      if (const char* const cause = in_flight_.front().buffer->request.cause) {
        fail(cause);
      } else {
        retire(in_flight_.front());
        in_flight_.pop_front();
      }
      moved = true;
    }
    while (!unsent_.empty() && post(unsent_.front().header, unsent_.front().payload, unsent_.front().ends)) {
      unsent_.pop_front();
      moved = true;
    }
    return moved;
  }

  // A peer may receive a packet and say goodbye before the library reports the send as complete.
  [[gnu::cold]] void fail(const char* cause) {
    if (failure_ == nullptr) failure_ = cause;
    for (const posted_packet& each : in_flight_) {
      if (each.ends != nullptr && peer_said_goodbye) each.ends->state = transport::transfer::status::done;
      if (each.ends != nullptr && !peer_said_goodbye) each.ends->lose(failure_);
    }
    for (const unsent_packet& each : unsent_)
      if (each.ends != nullptr) each.ends->lose(failure_);
    in_flight_.clear();
    unsent_.clear();
  }

  // Forgets a communicator's transfers. Their packets still go out, since the peer expects every sequence number.
  [[gnu::cold]] void cancel(std::uint64_t communicator) {
    const auto forget = [&](auto& packet) {
      if (packet.ends != nullptr && packet.ends->label.communicator == communicator) packet.ends = nullptr;
    };
    std::ranges::for_each(in_flight_, forget);
    std::ranges::for_each(unsent_, forget);
  }

  // Call it only once a packet has been sent.
  [[nodiscard]] fabric_path path() const { return channel_.endpoint().path_to(destination_); }

  [[nodiscard]] const char* failure() const { return failure_; }
  [[nodiscard]] bool busy() const { return !in_flight_.empty() || !unsent_.empty(); }

  // Whether the library has refused a packet. No completion need announce that it takes packets again.
  [[nodiscard]] bool must_retry() const { return !unsent_.empty() && in_flight_.size() < max_in_flight; }

  std::uint8_t credits_due = 0;             // for the peer's short messages that have been consumed
  std::vector<std::uint32_t> receipts_due;  // for its bulk transfers that have ended

  // These are for `packet_links`.
  instant blocked_since;  // cleared whenever a send completes
  bool listed = false;
  bool said_goodbye = false, peer_said_goodbye = false;
  bool flushed_to_peer = false;  // the peer needs nothing more that this rank has sent

 private:
  static constexpr std::size_t max_in_flight = 8;

  struct posted_packet {
    outgoing_packet* buffer;
    transport::transfer* ends;
  };

  struct unsent_packet {
    packet_header header;
    std::vector<std::byte> payload;
    transport::transfer* ends;
  };

  // Passes a packet to the library, and connects on first use. Returns false if it has to wait.
  bool post(const packet_header& header, std::span<const std::byte> payload, transport::transfer* ends) {
    if (in_flight_.size() == max_in_flight) return false;
    if (!address_.empty()) connect();
    outgoing_packet& out = channel_.acquire_buffer();
    std::memcpy(out.buffer, &header, sizeof header);
    out.gathered_bytes = sizeof header;
    out.payload = payload;
    if (!channel_.endpoint().send_packet(destination_, out)) {
      channel_.release_buffer(out);
      return false;
    }
    if (in_flight_.empty() && out.request.state == fabric_request::status::done) {
      retire({&out, ends});
    } else {
      await_completion({&out, ends});
    }
    return true;
  }

  [[gnu::cold, gnu::noinline]] void connect() {
    destination_ = channel_.endpoint().connect(std::exchange(address_, {}));
  }

  [[gnu::noinline]] void await_completion(posted_packet packet) {
    in_flight_.push_back(packet);
    list_as_busy();
  }

  [[gnu::noinline]] void defer(const packet_header& header, std::span<const std::byte> payload,
                               transport::transfer* ends) {
    unsent_.push_back({header, {payload.begin(), payload.end()}, ends});
    list_as_busy();
  }

  void list_as_busy() {
    if (!std::exchange(listed, true)) busy_links_.push_back(this);
  }

  void retire(const posted_packet& packet) {
    if (packet.ends != nullptr) packet.ends->state = transport::transfer::status::done;
    channel_.release_buffer(*packet.buffer);
    blocked_since = {};
  }

  packet_channel& channel_;
  std::vector<packet_link*>& busy_links_;
  std::string address_;  // empty once connected
  fabric_endpoint::peer_handle destination_ = 0;
  std::uint32_t own_rank_;
  std::uint16_t next_sequence_ = 0;
  const char* failure_ = nullptr;
  std::deque<posted_packet> in_flight_;
  std::deque<unsent_packet> unsent_;
};

}  // namespace rondo::detail
