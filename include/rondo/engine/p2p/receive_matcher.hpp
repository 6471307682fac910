// Matches the receives that do not know their message's length or source, which a transport needs.
//
// It relies on a refused message staying first in its queue, with its envelope reported.
//
//   a shorter message   The receive is posted at its full length. If that is refused, it is posted again at the
//                       message's length, before anything else can take that message.
//   any source          The receive waits here, and each peer's queue gets a probe: a receive that every message
//                       refuses. The first message to be seen is then received as usual.
//
// A transport cannot withdraw one transfer, so the other probes stay until a message ends them. A later receive must
// not pass a probe or a waiting receive, and so all of the communicator's receives go through here from then on.
#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <rondo/engine/p2p/comm_endpoint.hpp>
#include <rondo/engine/p2p/p2p_op.hpp>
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
    bool moved = posted_.remove_if([this](posted_receive& each) { return advance(each); }) != 0;
    moved |= waiting_.remove_if([this](p2p_op* op) { return try_to_post(*op); }) != 0;

    // No waiting receive wants these probes' messages, so a later receive may take them directly.
    std::erase_if(probes_, [](const auto& entry) { return entry.second.state == status::refused; });
    blocked_tags_.clear();
    return moved;
  }

  void cancel(std::vector<unreceived_message>& /*unreceived*/) override {
    posted_.clear();
    waiting_.clear();
    probes_.clear();
  }

  // Ends every receive with no message. The communicator's transfers must be cancelled before the lock is released.
  void withdraw_all() {
    for (const posted_receive& each : posted_) each.op->item.state = status::done;
    for (p2p_op* const op : waiting_) op->item.state = status::done;
  }

 private:
  using status = transport::transfer::status;
  using queue = std::pair<int, int>;  // a member and a tag

  // No message has this signature, which would stand for elements of 2^56 bytes.
  static constexpr std::uint64_t probe_signature = ~std::uint64_t{0};

  struct posted_receive {
    p2p_op* op;
    transport::transfer item;
  };

  static bool fits(const p2p_op& op, const transport::envelope& sent) {
    transport::envelope wanted = op.item.label;
    if (op.args.result != nullptr) wanted.bytes = std::min(wanted.bytes, sent.bytes);
    return wanted == sent;
  }

  // Returns whether the receive has ended.
  bool advance(posted_receive& posted) {
    p2p_op& op = *posted.op;
    transport::transfer& item = posted.item;
    if (item.state == status::refused && fits(op, item.label)) {
      item.state = status::pending;
      endpoint_.post_one_under_lock(item, false);
    }
    op.item.steps = item.steps;
    if (item.state == status::pending || (item.state == status::lost && op.may_outlast_peer())) return false;
    if (item.state == status::done && op.args.result != nullptr)
      *op.args.result = {.source = op.source, .count = item.label.bytes / op.args.data.element_size};
    op.item = item;
    return true;
  }

  void post_from(int source, p2p_op& op) {
    op.source = source;
    endpoint_.address(op.item, source);
    posted_receive& posted = posted_.emplace_back(posted_receive{&op, op.item});
    endpoint_.post_one_under_lock(posted.item, false);
    if (advance(posted)) posted_.pop_back();
  }

  // Returns whether the receive has stopped waiting. An earlier one that still waits has left a probe in each queue
  // that it could take from, unless that queue's tag is in `blocked_tags_`.
  bool try_to_post(p2p_op& op) {
    const int tag = op.args.tag;
    if (op.args.peer != any_rank) {
      const auto probe = probes_.find({op.args.peer, tag});
      if (probe != probes_.end() && probe->second.state == status::pending) return false;
      if (probe != probes_.end()) probes_.erase(probe);
      post_from(op.args.peer, op);
      return true;
    }
    if (std::ranges::count(blocked_tags_, tag) != 0) return false;

    // The search starts after the last source, so that no sender can starve the others.
    for (int tried = 0; tried < comm_.size; ++tried) {
      const int source = (last_source_ + 1 + tried) % comm_.size;
      if (probe_of(source, op).state != status::refused) continue;
      probes_.erase({source, tag});
      last_source_ = source;
      post_from(source, op);
      return true;
    }
    blocked_tags_.push_back(tag);
    return false;
  }

  const transport::transfer& probe_of(int source, const p2p_op& op) {
    const auto [entry, is_new] = probes_.try_emplace({source, op.args.tag});
    transport::transfer& probe = entry->second;
    if (is_new) {
      probe.label = {.tag = op.item.label.tag, .signature = probe_signature};
      endpoint_.address(probe, source);
      endpoint_.post_one_under_lock(probe, false);
    }
    return probe;
  }

  comm_endpoint& endpoint_;
  const comm_state& comm_;
  std::list<posted_receive> posted_;  // both lists are in the order of the program's calls
  std::list<p2p_op*> waiting_;
  std::map<queue, transport::transfer> probes_;
  std::vector<int> blocked_tags_;  // those for which this pass of `progress` has found no message from any source
  int last_source_ = -1;
};

}  // namespace rondo::detail
