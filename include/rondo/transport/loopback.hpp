// Messages from a rank to itself. A send never waits: if no receive is posted, the message is copied to an unexpected
// queue. So is one that its receive refuses.
#pragma once

#include <algorithm>
#include <cstring>
#include <rondo/transport/match_queue.hpp>
#include <vector>

namespace rondo::detail {

class loopback {
 public:
  void send(transport::transfer& item) {
    item.state = transport::transfer::status::done;
    if (auto* const waiting = posted_.find(match_key::of(item.label))) {
      const bool delivered = deliver(item.label, item.data, *waiting->item);
      posted_.erase(*waiting);
      if (delivered) return;
    }
    unexpected_.push(match_key::of(item.label), {item.label, {item.data, item.data + item.label.bytes}});
  }

  void receive(transport::transfer& item) {
    auto* const found = unexpected_.find(match_key::of(item.label));
    if (found == nullptr) {
      posted_.push(match_key::of(item.label), {&item});
    } else if (deliver(found->label, found->data.data(), item)) {
      unexpected_.erase(*found);
    }
  }

  [[nodiscard]] std::optional<transport::envelope> peek(const transport::message_filter& wanted) const {
    return peek_into(unexpected_, wanted, [](const unexpected_message& message) { return message.label; });
  }

  bool withdraw(transport::transfer& item) { return withdraw_from(posted_, item); }

  void cancel(std::uint64_t communicator) {
    posted_.erase_if([&](const posted_transfer& each) { return each.item->label.communicator == communicator; });
    const auto is_cancelled = [&](const unexpected_message& message) {
      return message.label.communicator == communicator;
    };
    for (const unexpected_message& message : unexpected_)
      if (is_cancelled(message) && unreceived.size() < max_unreceived_warnings) unreceived.push_back(message.label);
    unexpected_.erase_if(is_cancelled);
  }

  std::vector<transport::envelope> unreceived;  // messages that `cancel` has dropped, for a warning

 private:
  struct unexpected_message {
    transport::envelope label;
    std::vector<std::byte> data;
  };

  static bool deliver(const transport::envelope& label, const std::byte* data, transport::transfer& to) {
    const bool fits = label == to.label;
    if (fits && label.bytes != 0) std::memmove(to.data, data, label.bytes);
    to.label = label;
    to.state = fits ? transport::transfer::status::done : transport::transfer::status::refused;
    return fits;
  }

  match_queue<posted_transfer> posted_;
  match_queue<unexpected_message> unexpected_;
};

}  // namespace rondo::detail
