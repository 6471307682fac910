// Finds out that the peer of a stalled send or receive has left. No collective is under way to reveal that, so the
// control thread asks the peer.
#pragma once

#include <algorithm>
#include <rondo/engine/p2p/comm_endpoint.hpp>
#include <rondo/engine/p2p/p2p_op.hpp>
#include <set>
#include <utility>
#include <vector>

namespace rondo::detail {

class peer_left_check {
 public:
  // True once in 150 ms, counted from the first call.
  bool due() {
    const instant now = clock::now();
    if (last_ == instant{}) last_ = now;
    if (now - last_ < 150ms) return false;
    last_ = now;
    return true;
  }

  // Probes the peers of the operations that have not moved since the last time. What a peer sent just before it left
  // may still be on its way, so the communicator fails only when two probes in a row find the peer gone.
  [[gnu::cold]] static void run(comm_endpoint& link, const wait_context& waiter, std::vector<p2p_op*> all) {
    const comm_state& comm = waiter.comm;
    link.with_lock([&] {
      std::erase_if(all, [&](p2p_op* op) {
        const bool moves = std::exchange(op->steps_seen, op->item.steps) != op->item.steps;
        op->peer_had_left &= !moves;
        const bool needs_peer =
            op->item.state == transport::transfer::status::pending && !op->waits_for_gpu && !op->may_outlast_peer();
        return moves || !needs_peer || op->args.peer == comm.rank || comm.size == 1;
      });
    });
    std::set<int> present;
    for (p2p_op* const op : all) {
      const int peer = op->args.peer;
      if (present.contains(peer)) continue;
      const std::vector<int> gone = find_gone(waiter, peer);
      if (gone.empty()) {
        present.insert(peer);
      } else if (std::exchange(op->peer_had_left, true)) {
        waiter.fail({{errc::peer_lost,
                      text(peer == any_rank ? "every other rank" : comm.name(peer), " has left\n  ",
                           comm.name(comm.rank), " is in ", op->args.to_string(comm.labels),
                           "\nDid it run out of work early, or throw an exception? See its own output."),
                      gone},
                     comm.calls.finished()});
      }
    }
  }

 private:
  // The ranks that `peer` stands for, if all of them have left.
  static std::vector<int> find_gone(const wait_context& waiter, int peer) {
    if (peer != any_rank) return waiter.probe_left(peer) ? std::vector{peer} : std::vector<int>{};
    std::vector<int> gone;
    for (int other = 0; other < waiter.comm.size; ++other) {
      if (other == waiter.comm.rank) continue;
      if (!waiter.probe_left(other)) return {};
      gone.push_back(other);
    }
    return gone;
  }

  instant last_;
};

}  // namespace rondo::detail
