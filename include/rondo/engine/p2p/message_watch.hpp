// Watches the sends and receives of one call or batch until they have ended. All of it needs the transport's lock.
#pragma once

#include <cstdint>
#include <rondo/core/scan_limiter.hpp>
#include <rondo/engine/p2p/comm_endpoint.hpp>
#include <rondo/engine/p2p/p2p_op.hpp>
#include <span>

namespace rondo::detail {

class message_watch {
 public:
  explicit message_watch(std::span<const p2p_pair> pairs) : all_{pairs}, open_{pairs} {}

  // Looks again, and returns whether all have ended or any has failed.
  bool poll() {
    while (!open_.empty() && find(open_.first(1), [](status s) { return s != status::done; }) == nullptr)
      open_ = open_.subspan(1);
    const auto is_broken = [](status s) { return s > status::done; };
    if (!failures_.run(open_.size(), [&] { broken = find(open_, is_broken); }) && broken == nullptr)
      broken = find(open_.first(1), is_broken);
    awaited = find(open_, [](status s) { return s == status::pending; });
    return awaited == nullptr || broken != nullptr;
  }

  // A number that changes when any of them makes progress.
  std::uint32_t steps() {
    counting_.run(all_.size(), [&] {
      steps_ = 0;
      for (const p2p_pair& p : all_) steps_ += p.receive.item.steps + p.send.item.steps;
    });
    return steps_;
  }

  [[nodiscard, gnu::cold]] bool awaits_lost_rank(const comm_endpoint& endpoint) const {
    for (const p2p_pair& p : open_)
      for (const p2p_op* op : {&p.receive, &p.send})
        if (op->args.peer >= 0 && endpoint.needs_lost_rank(op->item)) return true;
    return false;
  }

  // What the last `poll` has found: the first that is pending, and one that has failed.
  const p2p_op *awaited = nullptr, *broken = nullptr;

 private:
  using status = transport::transfer::status;

  static const p2p_op* find(std::span<const p2p_pair> pairs, auto holds) {
    for (const p2p_pair& p : pairs)
      for (const p2p_op* op : {&p.receive, &p.send})
        if (holds(op->item.state)) return op;
    return nullptr;
  }

  std::span<const p2p_pair> all_, open_;  // the latter begins with the first pair that has not ended well
  scan_limiter failures_, counting_;
  std::uint32_t steps_ = 0;
};

}  // namespace rondo::detail
