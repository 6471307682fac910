// The async calls whose messages the p2p thread is watching. Looking at them needs the transport's lock.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <memory>
#include <rondo/engine/async/call_list.hpp>
#include <rondo/engine/p2p/message_watch.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class watched_messages {
 public:
  using ops_pointer = std::shared_ptr<pending_ops>;

  void add(const ops_pointer& ops) { open_.push_back({ops, message_watch{ops->calls.messages}}); }

  void for_each(auto visit) const {
    for (const entry& each : open_) visit(*each.ops);
  }

  // Returns whether the messages of any call have ended.
  bool poll() {
    const auto has_ended = [&](entry& each) {
      if (!each.watch.poll()) return false;
      ended_.push_back(each.ops);
      return true;
    };
    if (!polling_.run(open_.size(), [&] { open_.remove_if(has_ended); }))
      while (!open_.empty() && has_ended(open_.front())) open_.pop_front();
    return !ended_.empty();
  }

  // A number that changes when any message makes progress.
  std::uint32_t steps() {
    counting_.run(open_.size(), [&] {
      steps_ = 0;
      for (entry& each : open_) steps_ += each.watch.steps();
    });
    return steps_;
  }

  [[nodiscard]] bool awaits_lost_rank(const comm_endpoint& endpoint) const {
    return std::ranges::any_of(open_, [&](const entry& each) { return each.watch.awaits_lost_rank(endpoint); });
  }

  // Stops watching the calls that `poll` has found, or `all`, and returns them. It needs no lock.
  std::vector<ops_pointer> take_ended(bool all) {
    for (; all && !open_.empty(); open_.pop_front()) ended_.push_back(open_.front().ops);
    return std::exchange(ended_, {});
  }

 private:
  struct entry {
    ops_pointer ops;
    message_watch watch;
  };

  std::list<entry> open_;  // the oldest first
  std::vector<ops_pointer> ended_;
  scan_limiter polling_, counting_;
  std::uint32_t steps_ = 0;
};

}  // namespace rondo::detail
