// Packets: short messages between ranks, delivered in order through pre-registered bounce buffers. No packet refers to
// a user's buffer, so none ever needs to be cancelled.
//
// All packets have tag 0 and carry their sender's rank in a header. A tag for each sender would need wildcard receives,
// and the `shm` provider of libfabric 1.17 does not match unexpected messages against those.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <list>
#include <rondo/transport/fabric/endpoint.hpp>
#include <rondo/wire/codec.hpp>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

struct packet {
  enum class type : std::uint8_t {
    data,          // part of the byte stream that carries frames
    bulk_address,  // announces one of the sender's bulk endpoints
    goodbye,       // the sender is about to close the library
    goodbye_ack,   // all packets up to a goodbye have arrived
  };

  int from;
  type kind;
  std::span<const std::byte> payload;
};

// A rank has one, for all its peers.
class packet_channel {
  struct packet_header {
    std::uint32_t from;
    std::uint16_t sequence;
    packet::type kind;
    std::uint8_t unused = 0;
  };

 public:
  // Holds one packet while it is sent or received.
  struct bounce_buffer {
    fabric_request request;
    std::byte* data = nullptr;

    [[nodiscard]] std::byte* payload() const { return data + sizeof(packet_header); }
  };

  packet_channel(std::unique_ptr<fabric_endpoint> endpoint, int rank, int size, std::size_t packet_bytes)
      : rank_{static_cast<std::uint32_t>(rank)},
        packet_bytes_{packet_bytes},
        next_sequence_(static_cast<std::size_t>(size)),
        endpoint_{std::move(endpoint)} {
    std::byte* next = endpoint_->alloc_registered(skew + (recv_buffers_.size() * packet_bytes_)) + (skew / 2);
    for (bounce_buffer& buffer : recv_buffers_) {
      buffer.data = next;
      next += packet_bytes_;
      unposted_.push_back(&buffer);
    }
    post_receives();
  }

  [[nodiscard]] fabric_endpoint& endpoint() const { return *endpoint_; }
  [[nodiscard]] std::size_t max_payload_bytes() const { return packet_bytes_ - sizeof(packet_header); }

  // Takes a send buffer from the pool, which grows on demand.
  bounce_buffer& acquire_buffer() {
    if (free_send_buffers_.empty())
      return send_buffers_.emplace_back(
          bounce_buffer{.request = {}, .data = endpoint_->alloc_registered(skew + packet_bytes_) + skew});
    bounce_buffer& last = *free_send_buffers_.back();
    free_send_buffers_.pop_back();
    return last;
  }
  void release_buffer(bounce_buffer& used) { free_send_buffers_.push_back(&used); }

  // `sequence` numbers the packets to that peer. Returns false if the library's queue is full.
  bool send(fabric_endpoint::peer_handle to, packet::type kind, std::uint16_t sequence, bounce_buffer& from,
            std::size_t payload_bytes) {
    const packet_header header{rank_, sequence, kind};
    std::memcpy(from.data, &header, sizeof header);
    return endpoint_->send(to, {0, from.data, sizeof header + payload_bytes}, from.request);
  }

  // Passes the packets that have arrived to `on_packet`, each sender's in order. Returns whether anything moved.
  bool poll(auto on_packet) {
    // Buffers are reposted here, and not on delivery, to keep that cost out of a message's latency.
    post_receives();
    const bool moved = endpoint_->poll();
    if (std::exchange(completions_seen_, endpoint_->completions()) == endpoint_->completions()) return moved;
    std::erase_if(posted_, [&](bounce_buffer* buffer) {
      if (buffer->request.state == fabric_request::status::pending) return false;
      // A failed receive is ignored: its sender has died, or sees the failure too.
      if (buffer->request.state == fabric_request::status::done)
        deliver_in_order({buffer->data, buffer->request.bytes}, on_packet);
      unposted_.push_back(buffer);
      return true;
    });
    return true;
  }

 private:
  // Offsets the send and receive buffers within their pages. The kernel's copies are up to twice as slow between
  // buffers that start at nearly the same offset.
  static constexpr std::size_t skew = 2048;
  static constexpr std::size_t max_out_of_order = 1 << 14;

  void post_receives() {
    while (!unposted_.empty() &&
           endpoint_->receive({0, unposted_.back()->data, packet_bytes_}, unposted_.back()->request)) {
      posted_.push_back(unposted_.back());
      unposted_.pop_back();
    }
  }

  // The library matches messages in order, but a short one may complete before an earlier, longer one. A packet that is
  // ahead of its sequence number is copied and kept.
  void deliver_in_order(std::span<const std::byte> bytes, auto on_packet) {
    if (bytes.size() < sizeof(packet_header) || bytes.size() > packet_bytes_ || out_of_order_.size() > max_out_of_order)
      wire::reader::malformed();
    const auto deliver = [&](std::span<const std::byte> whole) {
      packet_header header{};
      std::memcpy(&header, whole.data(), sizeof header);
      if (header.from >= next_sequence_.size()) wire::reader::malformed();
      if (header.sequence != next_sequence_[header.from]) return false;
      ++next_sequence_[header.from];
      on_packet(packet{static_cast<int>(header.from), header.kind, whole.subspan(sizeof header)});
      return true;
    };
    if (!deliver(bytes)) {
      out_of_order_.emplace_back(bytes.begin(), bytes.end());
      return;
    }
    while (!out_of_order_.empty()) {
      const std::size_t delivered = out_of_order_.remove_if(deliver);
      if (delivered == 0) break;
    }
  }

  std::uint32_t rank_;
  std::size_t packet_bytes_;
  std::vector<std::uint16_t> next_sequence_;  // by sender
  std::list<std::vector<std::byte>> out_of_order_;
  std::array<bounce_buffer, 8> recv_buffers_;
  std::deque<bounce_buffer> send_buffers_;
  std::vector<bounce_buffer*> posted_, unposted_, free_send_buffers_;
  std::uint64_t completions_seen_ = 0;
  std::unique_ptr<fabric_endpoint> endpoint_;  // last, so that it is destroyed before the requests that it uses
};

}  // namespace rondo::detail
