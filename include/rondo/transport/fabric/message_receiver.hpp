// The receiving side of the fabric protocol for one peer. It matches short messages and RTS packets against the posted
// receives, and keeps those that arrive first in an unexpected queue. A collective's long receive is cleared at once.
#pragma once

#include <algorithm>
#include <memory>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/transport/fabric/bulk_pool.hpp>
#include <rondo/transport/fabric/message_numbers.hpp>
#include <rondo/transport/match_queue.hpp>
#include <vector>

namespace rondo::detail {

class message_receiver {
 public:
  message_receiver(packet_link& link, bulk_pool& bulk, const fabric_limits& limits)
      : link_{link}, bulk_{bulk}, limits_{limits} {}

  // If the receive matches an unexpected message that is still arriving, the rest goes directly to its buffer.
  void receive(transport::transfer& item) {
    const match_key key = key_of(item.label, is_collective(item.label) ? numbers_.take_next(item.label) : 0);
    auto* const found = unexpected_.find(key);
    if (found == nullptr) {
      if (is_collective(item.label) && item.label.bytes > limits_.eager_bytes) {
        bulk_.post_receive(item, key.number);
      } else {
        posted_.push(key, {&item});
      }
      return;
    }
    if (!accept(found->header, item)) return;
    if (found->header.kind == type::eager) {
      const bool still_coming = is_filling_unexpected() && found == &unexpected_.back();
      const std::size_t arrived = item.label.bytes - (still_coming ? arriving_.missing : 0);
      cpu::copy(item.data, found->data.get(), arrived);
      unexpected_credits_ -= limits_.credits_for(item.label.bytes);
      if (still_coming) {
        arriving_ = {item.data + arrived, arriving_.missing, &item};
      } else {
        item.state = transport::transfer::status::done;
      }
    }
    unexpected_.erase(*found);
    return_credits_if_due();
  }

  // Handles a short message or an RTS. One that its receive refuses stays, in the unexpected queue.
  void on_message(const packet_header& header, std::span<const std::byte> payload) {
    if (arriving_.missing != 0) wire::reader::malformed();
    transport::transfer* item = nullptr;
    if (auto* const found = posted_.find(key_of(header.label, header.number))) {
      item = found->item;
      posted_.erase(*found);
    }
    if (item == nullptr || !accept(header, *item)) {
      keep_unexpected(header);
    } else if (header.kind == type::eager) {
      arriving_ = {item->data, header.label.bytes, item};
    }
    if (header.kind == type::eager) on_continuation(payload);
    return_credits_if_due();
  }

  void on_continuation(std::span<const std::byte> payload) {
    if (payload.size() > arriving_.missing) wire::reader::malformed();
    if (arriving_.target != nullptr) {
      cpu::copy(arriving_.target, payload.data(), payload.size());
      arriving_.target += payload.size();
    }
    arriving_.missing -= payload.size();
    if (arriving_.missing != 0) return;
    if (arriving_.item != nullptr) arriving_.item->state = transport::transfer::status::done;
    arriving_ = {};
  }

  [[nodiscard]] std::optional<transport::envelope> peek(const transport::message_filter& wanted) const {
    return peek_into(unexpected_, wanted, [](const unexpected_message& message) { return message.header.label; });
  }

  // With a collective's tag, the key has a number that the transfer does not know. Such a one was posted lately.
  bool withdraw(transport::transfer& item) {
    if (!is_collective(item.label)) return withdraw_from(posted_, item);
    for (auto each = posted_.end(); each != posted_.begin();) {
      --each;
      if (each->item != &item) continue;
      posted_.erase(*each);
      return true;
    }
    return false;
  }

  [[nodiscard]] bool is_waiting() const { return !posted_.empty() || arriving_.item != nullptr; }

  // Fails the pending receives. Complete unexpected messages can still be received.
  [[gnu::cold, gnu::noinline]] void lose(const char* cause) {
    for (const posted_transfer& each : posted_) each.item->lose(cause);
    posted_.clear();
    if (arriving_.item != nullptr) arriving_.item->lose(cause);
    if (is_filling_unexpected()) unexpected_.erase(unexpected_.back());
    discard_rest();
  }

  [[gnu::cold]] void cancel(std::uint64_t communicator) {
    posted_.erase_if([&](const posted_transfer& each) { return each.item->label.communicator == communicator; });
    if (arriving_.item != nullptr && arriving_.item->label.communicator == communicator) discard_rest();
    numbers_.forget(communicator);
    discard_unexpected(communicator);
  }

  // Drops a communicator's unexpected messages, and returns their credit.
  void discard_unexpected(std::uint64_t communicator) {
    const auto is_meant = [&](const unexpected_message& each) {
      return each.header.label.communicator == communicator;
    };
    if (is_filling_unexpected() && is_meant(unexpected_.back())) discard_rest();
    for (const unexpected_message& each : unexpected_) {
      if (!is_meant(each) || each.header.kind != type::eager) continue;
      unexpected_credits_ -= limits_.credits_for(each.header.label.bytes);
      link_.credits_due += limits_.credits_for(each.header.label.bytes);
      if (!is_collective(each.header.label) && unreceived.size() < max_unreceived_warnings)
        unreceived.push_back(each.header.label);
    }
    unexpected_.erase_if(is_meant);
    return_credits_if_due();
  }

  [[nodiscard]] bool has_unexpected() const { return !unexpected_.empty(); }

  std::vector<transport::envelope> unreceived;  // point-to-point messages that were dropped, for a warning

 private:
  using type = packet_header::type;

  // Bounds the unexpected RTS packets, which cost no credit.
  static constexpr std::size_t max_unexpected = 1 << 20;

  // Only a collective's messages match by number. Others match in the order of their arrival.
  static match_key key_of(const transport::envelope& label, std::uint32_t number) {
    return match_key::of(label, is_collective(label) ? number : 0);
  }

  // A short message with its payload, or an RTS.
  struct unexpected_message {
    packet_header header;
    std::unique_ptr<std::byte[]> data;  // NOLINT(*-avoid-c-arrays): left uninitialised
  };

  // The short message whose packets are arriving.
  struct arriving_message {
    std::byte* target = nullptr;  // null if the rest is discarded
    std::size_t missing = 0;
    transport::transfer* item = nullptr;  // null if it is unexpected
  };

  [[nodiscard]] bool is_filling_unexpected() const { return arriving_.target != nullptr && arriving_.item == nullptr; }
  void discard_rest() { arriving_ = {.missing = arriving_.missing}; }

  static void refuse(transport::transfer& item, const transport::envelope& sent) {
    item.label = sent;
    item.state = transport::transfer::status::refused;
  }

  // Pairs a message with its receive, and answers an RTS. Returns false if their envelopes differ.
  bool accept(const packet_header& header, transport::transfer& item) {
    if (header.label != item.label) {
      refuse(item, header.label);
      return false;
    }
    if (header.kind == type::eager) {
      link_.credits_due += limits_.credits_for(header.label.bytes);
    } else {
      bulk_.post_receive(item, header.number);
    }
    return true;
  }

  // The message's receive may have been cleared already. Then it is a mismatch, or an RTS that has crossed the CTS.
  [[gnu::noinline]] void keep_unexpected(const packet_header& header) {
    const bool eager = header.kind == type::eager;
    if (is_collective(header.label) && numbers_.is_taken(header.label, header.number)) {
      transport::transfer* const cleared = bulk_.find_receive(header);
      if (cleared != nullptr && cleared->label != header.label) refuse(*cleared, header.label);
      if (!eager) return;
    }
    if (unexpected_.size() > max_unexpected || (eager && header.label.bytes > limits_.eager_bytes))
      wire::reader::malformed();
    if (eager) unexpected_credits_ += limits_.credits_for(header.label.bytes);
    if (unexpected_credits_ > fabric_limits::credits_per_peer) wire::reader::malformed();
    unexpected_.push(key_of(header.label, header.number), {header, nullptr});
    if (!eager) return;
    unexpected_.back().data = std::make_unique_for_overwrite<std::byte[]>(header.label.bytes);  // NOLINT(*-c-arrays)
    arriving_ = {unexpected_.back().data.get(), header.label.bytes, nullptr};
  }

  // Credit usually rides on other packets.
  void return_credits_if_due() {
    if (link_.credits_due >= fabric_limits::credits_per_peer / 2) link_.send_empty();
  }

  packet_link& link_;
  bulk_pool& bulk_;
  const fabric_limits& limits_;
  message_numbers numbers_;
  match_queue<posted_transfer> posted_;
  match_queue<unexpected_message> unexpected_;
  std::uint32_t unexpected_credits_ = 0;  // what the short messages among those have cost
  arriving_message arriving_;
};

}  // namespace rondo::detail
