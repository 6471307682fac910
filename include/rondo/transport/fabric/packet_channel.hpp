// A rank's endpoint for packets, with the bounce buffers that they are sent from. No packet in flight refers to a
// user's buffer, so none ever needs to be cancelled.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <rondo/transport/fabric/endpoint.hpp>
#include <rondo/transport/fabric/packet.hpp>
#include <rondo/transport/fabric/packet_receives.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail {

class packet_handler {
 public:
  // Gets each sender's packets in the order in which they were sent.
  virtual void on_packet(const packet_header& header, std::span<const std::byte> payload) = 0;

 protected:
  ~packet_handler() = default;
};

class packet_channel final : packet_sink {
 public:
  packet_channel(std::unique_ptr<fabric_endpoint> endpoint, int size, std::size_t packet_bytes, packet_handler& handler)
      : handler_{handler},
        packet_bytes_{packet_bytes},
        next_sequence_(static_cast<std::size_t>(size)),
        endpoint_{std::move(endpoint)} {
    if (!endpoint_->set_packet_sink(*this)) receives_.emplace(*endpoint_, packet_bytes);
  }
  packet_channel(const packet_channel&) = delete;
  packet_channel& operator=(const packet_channel&) = delete;
  ~packet_channel() = default;

  [[nodiscard]] fabric_endpoint& endpoint() const { return *endpoint_; }
  [[nodiscard]] std::size_t max_payload_bytes() const { return packet_bytes_ - sizeof(packet_header); }

  // Passes the packets that have arrived to the handler. Returns whether anything moved.
  bool poll() { return receives_ ? receives_->poll(*this) : endpoint_->poll(); }

  bool arm(os::poll_set& set) { return (!receives_ || receives_->post()) && endpoint_->arm(set); }

  // Takes a buffer from the pool, which grows on demand.
  outgoing_packet& acquire_buffer() {
    if (free_buffers_.empty()) return add_buffer();
    outgoing_packet& last = *free_buffers_.back();
    free_buffers_.pop_back();
    return last;
  }
  void release_buffer(outgoing_packet& used) { free_buffers_.push_back(&used); }

 private:
  // Offsets the buffers within their pages. The kernel's copies are up to twice as slow between buffers that start at
  // nearly the same offset.
  static constexpr std::size_t skew = 2048;
  static constexpr std::size_t max_out_of_order = 1 << 14;

  [[gnu::cold, gnu::noinline]] outgoing_packet& add_buffer() {
    outgoing_packet& added = buffers_.emplace_back();
    added.buffer = endpoint_->alloc_registered(skew + packet_bytes_) + skew;
    return added;
  }

  // A short packet may arrive before an earlier, longer one. It is then copied and kept.
  [[gnu::noinline]] void deliver(std::span<const std::byte> bytes) override {
    const auto header = read_struct<packet_header>(bytes);
    if (header.from >= next_sequence_.size() || out_of_order_.size() > max_out_of_order) wire::reader::malformed();
    std::uint16_t& expected = next_sequence_[header.from];
    if (header.sequence != expected) {
      out_of_order_[{header.from, header.sequence}].assign(bytes.begin(), bytes.end());
      return;
    }
    ++expected;
    handler_.on_packet(header, bytes.subspan(sizeof header));
    if (!out_of_order_.empty()) deliver_kept(header.from);
  }

  [[gnu::noinline]] void deliver_kept(std::uint32_t from) {
    while (const auto kept = out_of_order_.extract({from, next_sequence_[from]})) {
      ++next_sequence_[from];
      const std::span<const std::byte> bytes = kept.mapped();
      handler_.on_packet(read_struct<packet_header>(bytes), bytes.subspan(sizeof(packet_header)));
    }
  }

  packet_handler& handler_;
  std::size_t packet_bytes_;
  std::vector<std::uint16_t> next_sequence_;                                                // by sender
  std::map<std::pair<std::uint32_t, std::uint16_t>, std::vector<std::byte>> out_of_order_;  // by sender and sequence
  std::deque<outgoing_packet> buffers_;
  std::vector<outgoing_packet*> free_buffers_;
  std::optional<packet_receives> receives_;
  std::unique_ptr<fabric_endpoint> endpoint_;  // last, so that it is destroyed before the requests that it uses
};

}  // namespace rondo::detail
