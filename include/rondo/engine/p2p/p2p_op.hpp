// A send or a receive under way, and finding out that its peer has left.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <rondo/core/validate.hpp>
#include <rondo/engine/p2p/comm_endpoint.hpp>
#include <span>
#include <string>
#include <vector>

namespace rondo::detail {

// Of one communicator's, how many may be pending.
inline constexpr std::size_t max_pending_messages = 16384;

struct p2p_op {
  p2p_args order;
  transport::transfer item{.label = {}, .state = transport::transfer::status::done};
  std::vector<std::byte> copy{};  // of what a sendrecv in place sends
  transport::residence where{};

  // As the last inquiry after its peer found it.
  std::optional<std::uint32_t> steps_seen{};
  bool peer_had_left = false;
};

// A send, a receive, or both. The half that is not wanted has `no_rank`.
struct p2p_pair {
  p2p_op receive, send;
  instant posted{};  // for the timeline

  [[nodiscard]] bool in_place() const {
    return receive.order.peer != no_rank && send.order.peer != no_rank && overlap(receive.order.data, send.order.data);
  }

  // The half that stands for both in a message.
  [[nodiscard]] const p2p_args& named() const { return send.order.sends ? send.order : receive.order; }

  // Empty, or which call is refused and why.
  [[nodiscard]] std::string complaint(int size, arg_error known = {}) const {
    if (!known && in_place() && receive.order.data.data != send.order.data.data) known = partial_overlap;
    for (const p2p_op* m : {&send, &receive})
      if (const arg_error found = m->order.find_arg_error(size))
        return text(m->order.to_string(), ": ", explain(found));
    return known ? text(named().to_string(), ": ", explain(known)) : "";
  }
};

inline bool only_receives(std::span<const p2p_pair> pairs) {
  return std::ranges::all_of(pairs, [](const p2p_pair& p) { return p.send.order.peer == no_rank; });
}

// Asks after the peers of messages that stand still. What a peer sent just before it left may still be on its way, so
// it takes two such answers in a row.
class peer_probe {
 public:
  // Its time counts from the first call.
  bool due() {
    const instant now = clock::now();
    if (last_ == instant{}) last_ = now;
    return now - last_ >= 150ms && (last_ = now, true);
  }

  [[gnu::cold]] static void make(comm_endpoint& link, const wait_context& waiter, std::vector<p2p_op*> all) {
    const comm_state& comm = waiter.comm;
    link.with_lock([&] {
      std::erase_if(all, [&](p2p_op* m) {
        const bool moves = std::exchange(m->steps_seen, m->item.steps) != m->item.steps;
        m->peer_had_left &= !moves;
        return moves || m->item.state != transport::transfer::status::pending || m->order.peer == comm.rank;
      });
    });
    std::vector<int> there;
    for (p2p_op* const m : all) {
      const int peer = m->order.peer;
      if (std::ranges::count(there, peer) != 0) continue;
      if (!waiter.probe_left(peer)) {
        there.push_back(peer);
      } else if (std::exchange(m->peer_had_left, true)) {
        waiter.fail({{errc::peer_lost,
                      text(comm.name(peer), " has left\n  ", comm.name(comm.rank), " is in ", m->order.to_string(),
                           "\nDid it run out of work early, or throw an exception? See its own output."),
                      {peer}},
                     comm.calls.finished()});
      }
    }
  }

 private:
  instant last_;
};

}  // namespace rondo::detail
