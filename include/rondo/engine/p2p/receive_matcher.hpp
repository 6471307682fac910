// Matches the receives that do not know their message's source, tag or length, all of which a transport needs.
//
//   a shorter message    The receive is posted at its full length. If that is refused, it is posted again at the
//                        message's length, before anything else can take that message.
//   any source or tag    The receive waits here, and peeks at the messages that have arrived. Once one fits, it is
//                        posted for that message. A probe does the same, and only reports the message.
//
// A later receive must not take a message that a waiting one could, so it waits here too. Hence all of the
// communicator's receives go through here from the first such call on.
#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <optional>
#include <rondo/core/scan_limiter.hpp>
#include <rondo/engine/p2p/comm_endpoint.hpp>
#include <rondo/engine/p2p/p2p_op.hpp>
#include <set>
#include <utility>
#include <vector>

namespace rondo::detail {

class receive_matcher final : public protocol_layer {
 public:
  receive_matcher(comm_endpoint& endpoint, const comm_state& comm) : endpoint_{endpoint}, comm_{comm} {}

  // `op.item` has the envelope of the longest message that fits. It stays pending until the receive has ended.
  void post(p2p_op& op) {
    endpoint_.post_to_layer(*this, [&] {
      waiting_.push_back(&op);
      progress();
    });
  }

  bool progress() override {
    const std::size_t open = posted_.size() + waiting_.size();
    const std::size_t unposted = waiting_.size();
    const bool has_scanned = limiter_.run(open, [&] {
      posted_.remove_if([this](posted_receive& each) { return advance(each); });
      waiting_.remove_if([this](p2p_op* op) { return try_to_match(*op); });
    });
    while (!has_scanned && !posted_.empty() && advance(posted_.front())) posted_.pop_front();
    while (!has_scanned && !waiting_.empty() && try_to_match(*waiting_.front())) waiting_.pop_front();
    unmatched_.clear();
    if (waiting_.empty()) stop_listening();
    return waiting_.size() != unposted || posted_.size() + waiting_.size() != open;
  }

  // Gives every receive the messages that have arrived, however many are open. It needs the transport's lock.
  void catch_up() {
    limiter_.hurry();
    progress();
  }

  void cancel(std::vector<unreceived_message>& /*unreceived*/) override {
    posted_.clear();
    waiting_.clear();
    listeners_.clear();
  }

  // Takes a receive back, unless a message has matched it. It needs the transport's lock.
  bool withdraw(const p2p_op& op) {
    const auto is_taken_back = [&](posted_receive& each) {
      return each.op == &op && (each.item.state == status::lost || endpoint_.withdraw(each.item));
    };
    return waiting_.remove(const_cast<p2p_op*>(&op)) != 0 || posted_.remove_if(is_taken_back) != 0;
  }

  // Ends every receive with no message. The communicator's transfers must be cancelled before the lock is released.
  void withdraw_all() {
    for (const posted_receive& each : posted_) each.op->end_without_message();
    for (p2p_op* const op : waiting_) op->end_without_message();
  }

 private:
  using status = transport::transfer::status;

  struct posted_receive;
  using receive_index = std::multimap<std::pair<int, std::uint32_t>, posted_receive*>;  // by source and tag

  // One that takes a shorter message is in the index for as long as it lives.
  struct posted_receive {
    posted_receive(p2p_op& receive, receive_index& up_to) : op{&receive}, item{receive.item}, index_{up_to} {
      if (op->args.kind == receive_kind::up_to) place_ = index_.emplace(std::pair{op->source, item.label.tag}, this);
    }
    posted_receive(const posted_receive&) = delete;
    posted_receive& operator=(const posted_receive&) = delete;
    ~posted_receive() {
      if (place_) index_.erase(*place_);
    }

    p2p_op* op;
    transport::transfer item;

   private:
    receive_index& index_;
    std::optional<receive_index::iterator> place_;
  };

  static bool fits(const p2p_op& op, const transport::envelope& sent) {
    transport::envelope wanted = op.item.label;
    if (op.args.kind == receive_kind::up_to) wanted.bytes = std::min(wanted.bytes, sent.bytes);
    return wanted == sent;
  }

  bool repost_if_refused(posted_receive& posted) {
    if (posted.item.state != status::refused || !fits(*posted.op, posted.item.label)) return false;
    posted.item.state = status::pending;
    endpoint_.post_one_under_lock(posted.item, false);
    return true;
  }

  // Returns whether the receive has ended.
  bool advance(posted_receive& posted) {
    p2p_op& op = *posted.op;
    const transport::transfer& item = posted.item;
    repost_if_refused(posted);
    op.item.steps = item.steps;
    if (item.state == status::pending || (item.state == status::lost && op.may_outlast_peer())) return false;
    op.item = item;
    return true;
  }

  [[nodiscard]] std::optional<transport::envelope> peek(int source, const p2p_op& op) const {
    return endpoint_.peek(source, op.args.tag != any_tag ? std::optional{op.item.label.tag} : std::nullopt);
  }

  // A message that `op` could take may be one that a posted receive has refused, and must have back first.
  void return_refused(int source, const p2p_op& op) {
    for (bool has_reposted = !up_to_.empty(); std::exchange(has_reposted, false);) {
      const std::optional<transport::envelope> next = peek(source, op);
      if (!next) return;
      for (auto [each, end] = up_to_.equal_range({source, next->tag}); each != end; ++each)
        has_reposted |= repost_if_refused(*each->second);
    }
  }

  void post_from(int source, p2p_op& op) {
    op.source = source;
    endpoint_.address(op.item, source);
    posted_receive& posted = posted_.emplace_back(op, up_to_);
    endpoint_.post_one_under_lock(posted.item, false);
    if (advance(posted)) posted_.pop_back();
  }

  // Returns whether the receive has stopped waiting. Every earlier one has looked already, and has found nothing.
  bool try_to_match(p2p_op& op) {
    const p2p_args& args = op.args;
    if (unmatched_.empty() && args.peer != any_rank && args.tag != any_tag && !args.probes()) {
      return_refused(args.peer, op);
      post_from(args.peer, op);
      return true;
    }
    if (!unmatched_.contains({args.peer, args.tag})) {
      // The search starts after the last source, so that no sender can starve the others.
      for (int tried = 0; tried < (args.peer == any_rank ? comm_.size : 1); ++tried)
        if (take_from(args.peer == any_rank ? (last_source_ + 1 + tried) % comm_.size : args.peer, op)) return true;
      unmatched_.insert({args.peer, args.tag});
    }
    if (args.peer == any_rank) return false;
    const transport::transfer& listener = listen_to(args.peer);
    op.item.steps = listener.steps;
    if (listener.state != status::lost || op.may_outlast_peer()) return false;
    op.item.lose(listener.cause);
    return true;
  }

  bool take_from(int source, p2p_op& op) {
    return_refused(source, op);
    const std::optional<transport::envelope> found = peek(source, op);
    if (!found) {
      listen_to(source);
      return false;
    }
    if (op.args.probes()) {
      op.source = source;
      op.item = {.label = *found, .state = status::done};
      return true;
    }
    last_source_ = source;
    op.item.label.tag = found->tag;
    post_from(source, op);
    return true;
  }

  // A transport connects to a peer and polls it only while a transfer is pending.
  const transport::transfer& listen_to(int peer) {
    const auto [entry, is_new] = listeners_.try_emplace(peer);
    transport::transfer& listener = entry->second;
    if (is_new) {
      listener.label.tag = tag_bits::never_sent;
      endpoint_.address(listener, peer);
      endpoint_.post_one_under_lock(listener, false);
    }
    return listener;
  }

  void stop_listening() {
    for (auto& [peer, listener] : listeners_) endpoint_.withdraw(listener);
    listeners_.clear();
  }

  comm_endpoint& endpoint_;
  const comm_state& comm_;
  receive_index up_to_;
  std::list<posted_receive> posted_;  // both lists are in the order of the program's calls
  std::list<p2p_op*> waiting_;
  std::map<int, transport::transfer> listeners_;  // by peer
  std::set<std::pair<int, int>> unmatched_;       // the sources and tags for which this pass has found no message
  int last_source_ = -1;
  scan_limiter limiter_;
};

}  // namespace rondo::detail
