// The receiving side of the protocol for one peer. As in MPI, it matches messages against a queue of posted receives,
// and keeps those that arrive first in an unexpected queue. It checks every frame against what the peer may send.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <rondo/transport/match_queue.hpp>
#include <rondo/transport/protocol/frame_parser.hpp>
#include <rondo/transport/protocol/send_queue.hpp>
#include <vector>

namespace rondo::detail {

class recv_queue {
 public:
  // `replies` is the send queue to the same peer. It sends the CTS frames and returns the credit.
  recv_queue(credit allowance, send_queue& replies)
      : allowance_{allowance}, unexpected_room_{allowance}, replies_{replies} {}

  // Posts a receive. If it matches an unexpected message that is still arriving, the rest goes directly to its buffer.
  void receive(transport::transfer& item) {
    auto* const found = unexpected_.find(match_key::of(item.label));
    if (found == nullptr) {
      posted_.push(match_key::of(item.label), {&item});
      return;
    }
    if (!match(found->header, item)) return;
    if (found->header.kind == frame::type::eager) {
      const bool still_coming = filling_unexpected() && found == &unexpected_.back();
      const std::size_t arrived = item.label.bytes - (still_coming ? parser_.missing() : 0);
      if (arrived != 0) std::memcpy(item.data, found->data.get(), arrived);
      unexpected_room_ += {static_cast<std::uint32_t>(item.label.bytes), 1};
      if (still_coming) {
        parser_.expect(item.data + arrived, parser_.missing(), &item);
      } else {
        item.state = transport::transfer::status::done;
      }
    }
    unexpected_.erase(*found);
  }

  [[nodiscard]] std::optional<transport::envelope> peek(const transport::message_filter& wanted) const {
    return peek_into(unexpected_, wanted, [](const unexpected_message& message) { return message.header.label; });
  }

  bool withdraw(transport::transfer& item) { return withdraw_from(posted_, item); }

  // Whether any receive is pending.
  [[nodiscard]] bool expecting() const {
    return !posted_.empty() || !awaiting_payload_.empty() || parser_.filling() != nullptr;
  }

  [[nodiscard]] bool in_mid_frame() const { return parser_.in_mid_frame(); }

  // Counts as progress of every pending receive. Their messages may all be behind the bytes that are moving.
  void note_progress() {
    for (const posted_transfer& posted : posted_) ++posted.item->steps;
    for (const rendezvous_receive& waiting : awaiting_payload_) ++waiting.item->steps;
  }

  os::io_result pull(byte_stream& link) {
    return parser_.pull(link, [this](const frame& header) { return on_frame(header); });
  }

  // Fails all pending receives, because the stream has ended. Complete unexpected messages can still be received.
  void lose(const char* cause = nullptr) {
    for (const posted_transfer& posted : posted_) posted.item->lose(cause);
    for (const rendezvous_receive& waiting : awaiting_payload_) waiting.item->lose(cause);
    if (parser_.filling() != nullptr) parser_.filling()->lose(cause);
    if (filling_unexpected()) unexpected_.erase(unexpected_.back());
    posted_.clear();
    awaiting_payload_.clear();
    parser_.discard_rest();
  }

  // Drops a communicator's receives and unexpected messages, and returns the credit for the latter.
  [[gnu::cold]] void cancel(std::uint64_t communicator) {
    const auto is_cancelled = [&](const transport::envelope& label) { return label.communicator == communicator; };
    if (parser_.stores() && arriving_for_ == communicator) parser_.discard_rest();
    posted_.erase_if([&](const posted_transfer& posted) { return is_cancelled(posted.item->label); });
    awaiting_payload_.erase_if([&](const rendezvous_receive& waiting) { return is_cancelled(waiting.item->label); });
    for (const unexpected_message& message : unexpected_) {
      if (!is_cancelled(message.header.label) || message.header.kind != frame::type::eager) continue;
      unexpected_room_ += {static_cast<std::uint32_t>(message.header.label.bytes), 1};
      replies_.return_credit(message.header.label.bytes);
      if ((message.header.label.tag & p2p_tag_bit) != 0 && unreceived.size() < max_unreceived_warnings)
        unreceived.push_back(message.header.label);
    }
    unexpected_.erase_if([&](const unexpected_message& message) { return is_cancelled(message.header.label); });
  }

  // Drops messages that arrived after their communicator was cancelled. They would hold their sender's credit for ever.
  void discard(std::span<const std::uint64_t> cancelled) {
    if (!unexpected_.empty())
      for (const std::uint64_t communicator : cancelled) cancel(communicator);
  }

  std::vector<transport::envelope> unreceived;  // point-to-point messages that were dropped, for a warning

 private:
  // Bounds the unexpected RTS frames, which cost no credit. It allows 64 communicators all the sends that each may
  // have.
  static constexpr std::size_t max_unexpected = 1 << 20;

  // An eager message with its payload, or an RTS.
  struct unexpected_message {
    frame header;
    std::unique_ptr<std::byte[]> data;  // NOLINT(*-avoid-c-arrays): left uninitialised
  };

  // A receive whose CTS has been queued.
  struct rendezvous_receive {
    transport::transfer* item = nullptr;
    std::size_t received = 0;
  };

  // Whether the payload that is arriving belongs to the last unexpected message.
  [[nodiscard]] bool filling_unexpected() const { return parser_.stores() && parser_.filling() == nullptr; }

  // The three frame handlers return true if the parser should pause: a receive has ended, or a reply has come.
  bool on_frame(const frame& header) {
    replies_.add_credit(header.returned);
    arriving_for_ = header.label.communicator;
    switch (header.kind) {
      case frame::type::credit: return false;
      case frame::type::cts: replies_.on_cts(header); return true;
      case frame::type::payload: return on_payload(header);
      case frame::type::eager:
      case frame::type::rts: return on_message(header);
    }
    wire::reader::malformed();
  }

  // Handles an eager message or an RTS. One that its receive refuses stays, in the unexpected queue.
  bool on_message(const frame& header) {
    const bool eager = header.kind == frame::type::eager;
    if (eager && header.label.bytes > allowance_.bytes) wire::reader::malformed();
    auto* const found = posted_.find(match_key::of(header.label));
    const bool awaited = found != nullptr;
    if (awaited) {
      transport::transfer& item = *found->item;
      posted_.erase(*found);
      if (match(header, item)) {
        if (!eager) return true;  // so that the CTS is sent at once
        return parser_.expect(item.data, header.label.bytes, &item);
      }
    }
    if (eager && !unexpected_room_.spend(header.label.bytes)) wire::reader::malformed();
    if (!eager && unexpected_.size() > max_unexpected) wire::reader::malformed();
    auto payload = std::make_unique_for_overwrite<std::byte[]>(header.payload_bytes());  // NOLINT(*-avoid-c-arrays)
    unexpected_.push(match_key::of(header.label), {header, std::move(payload)});
    parser_.expect(unexpected_.back().data.get(), header.payload_bytes(), nullptr);
    return awaited;
  }

  bool on_payload(const frame& header) {
    if (header.label.bytes > frame::max_fragment_bytes) wire::reader::malformed();
    auto* const found = awaiting_payload_.find({.number = header.rts_id});
    // The receive has been cancelled, so discard the fragment.
    if (found == nullptr) return parser_.expect(nullptr, header.label.bytes, nullptr);
    transport::transfer& item = *found->item;
    if (!header.label.same_queue(item.label) || header.label.bytes > item.label.bytes - found->received)
      wire::reader::malformed();
    std::byte* const target = item.data + found->received;
    found->received += header.label.bytes;
    const bool last = found->received == item.label.bytes;
    if (last) awaiting_payload_.erase(*found);
    return parser_.expect(target, header.label.bytes, &item, last);
  }

  // Pairs a message with the next receive of its queue, and replies with credit or a CTS. If their envelopes differ, it
  // marks the receive as refused and returns false.
  bool match(const frame& header, transport::transfer& item) {
    if (header.label != item.label) {
      item.label = header.label;
      item.state = transport::transfer::status::refused;
      return false;
    }
    if (header.kind == frame::type::eager) {
      replies_.return_credit(header.label.bytes);
    } else {
      awaiting_payload_.push({.number = header.rts_id}, {&item});
      replies_.queue_cts(header.rts_id);
    }
    return true;
  }

  credit allowance_;
  credit unexpected_room_;  // how much more eager data the unexpected queue may take
  send_queue& replies_;
  match_queue<posted_transfer> posted_;
  match_queue<rendezvous_receive> awaiting_payload_;  // by the number of their RTS
  match_queue<unexpected_message> unexpected_;

  std::uint64_t arriving_for_ = 0;  // the communicator of the payload that is arriving
  frame_parser parser_;
};

}  // namespace rondo::detail
