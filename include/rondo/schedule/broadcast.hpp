// The broadcasts for longer vectors. Like the binomial one, they never write to the root's buffer.
#pragma once

#include <algorithm>
#include <rondo/schedule/binomial.hpp>

namespace rondo::detail {

// Chain: n-1 hops, and every party sends the vector once. The executor's segments fill the pipeline. For large calls.
//
//   0 --- 1 --- 2 --- 3
[[gnu::cold]] inline schedule pipelined_chain(const schedule_args& r) {
  schedule sched;
  if (r.me != r.root) {
    sched.next_round();
    sched.receive(r.behind(1), sched.whole(buffer_kind::output));
  }
  if (r.ahead(1) != r.root) {
    sched.next_round();
    sched.send(r.ahead(1), sched.whole(buffer_kind::output));
  }
  return sched;
}

// Scatter and allgather: 2 ceil(log2 n) hops and twice the vector's bytes. For middling calls on many parties.
//
// The tree leaves block p at position p. In the round of distance d, p then gets the d blocks from p+d onward, round
// the ring, unless they passed through it on their way down the tree.
[[gnu::cold]] inline schedule scatter_allgather(const schedule_args& r) {
  const from_root tree{r};
  const int size = r.size();
  schedule sched{size};
  descend_tree(sched, tree,
               [&](int position) { return block_range{buffer_kind::output, position, tree.led_by(position)}; });

  for (int distance = 1; distance < size; distance *= 2) {
    const int length = std::min(distance, size - distance);
    const auto for_each_run = [&](int receiver, auto act) {
      if (distance + length <= tree.led_by(receiver)) return;
      const int first = (receiver + distance) % size;
      act(block_range{buffer_kind::output, first, std::min(length, size - first)});
      if (first + length > size) act(block_range{buffer_kind::output, 0, first + length - size});
    };
    sched.next_round();
    for_each_run((tree.me - distance + size) % size, [&](block_range run) { sched.send(r.behind(distance), run); });
    for_each_run(tree.me, [&](block_range run) { sched.receive(r.ahead(distance), run); });
  }
  return sched;
}

}  // namespace rondo::detail
