// Messages from a rank to itself. A send never waits: if no receive is posted, the message is copied to an unexpected
// queue. So is one that its receive refuses.
#pragma once

#include <algorithm>
#include <cstring>
#include <list>
#include <rondo/api/transport_policy.hpp>
#include <vector>

namespace rondo::detail {

class loopback {
 public:
  void send(transport::transfer& item) {
    item.state = transport::transfer::status::done;
    for (auto waiting = posted_.begin(); waiting != posted_.end(); ++waiting) {
      if (!(*waiting)->label.same_queue(item.label)) continue;
      const bool delivered = deliver(item.label, item.data, **waiting);
      posted_.erase(waiting);
      if (delivered) return;
      break;
    }
    unexpected_.push_back({item.label, {item.data, item.data + item.label.bytes}});
  }

  void receive(transport::transfer& item) {
    const auto found = std::ranges::find_if(
        unexpected_, [&](const unexpected_message& message) { return message.label.same_queue(item.label); });
    if (found == unexpected_.end()) {
      posted_.push_back(&item);
      return;
    }
    if (deliver(found->label, found->data.data(), item)) unexpected_.erase(found);
  }

  [[nodiscard]] std::optional<transport::envelope> peek(const transport::message_filter& wanted) const {
    for (const unexpected_message& message : unexpected_)
      if (wanted.accepts(message.label)) return message.label;
    return std::nullopt;
  }

  bool withdraw(transport::transfer& item) { return std::erase(posted_, &item) != 0; }

  void cancel(std::uint64_t communicator) {
    std::erase_if(posted_, [&](const transport::transfer* t) { return t->label.communicator == communicator; });
    const auto is_cancelled = [&](const unexpected_message& message) {
      return message.label.communicator == communicator;
    };
    for (const unexpected_message& message : unexpected_)
      if (is_cancelled(message) && unreceived.size() < max_unreceived_warnings) unreceived.push_back(message.label);
    unexpected_.remove_if(is_cancelled);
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

  std::vector<transport::transfer*> posted_;
  std::list<unexpected_message> unexpected_;
};

}  // namespace rondo::detail
