// The broadcasts for longer vectors. Like the binomial one, they never write to the root's buffer.
#pragma once

#include <algorithm>
#include <rondo/schedule/binomial.hpp>

namespace rondo::detail {

// Chain: n-1 hops, and every party sends the vector once. The executor's segments fill the pipeline. For large calls.
//
//   0 --- 1 --- 2 --- 3
[[gnu::cold]] inline schedule pipelined_chain(const role& r) {
  schedule plan;
  if (r.me != r.root) {
    plan.next_round();
    plan.receive(r.behind(1), plan.whole(store::output));
  }
  if (r.ahead(1) != r.root) {
    plan.next_round();
    plan.send(r.ahead(1), plan.whole(store::output));
  }
  return plan;
}

// Scatter and allgather: 2 ceil(log2 n) hops and twice the vector's bytes. For middling calls on many parties.
//
// The tree leaves block p at position p. In the round of distance d, p then gets the d blocks from p+d onward, round
// the ring, unless they passed through it on their way down the tree.
[[gnu::cold]] inline schedule scatter_allgather(const role& r) {
  const from_root tree{r};
  const int size = r.size();
  schedule plan{size};
  descend_tree(plan, tree, [&](int position) { return region{store::output, position, tree.led_by(position)}; });

  for (int distance = 1; distance < size; distance *= 2) {
    const int length = std::min(distance, size - distance);
    const auto for_each_run = [&](int receiver, auto act) {
      if (distance + length <= tree.led_by(receiver)) return;
      const int first = (receiver + distance) % size;
      act(region{store::output, first, std::min(length, size - first)});
      if (first + length > size) act(region{store::output, 0, first + length - size});
    };
    plan.next_round();
    for_each_run((tree.me - distance + size) % size, [&](region run) { plan.send(r.behind(distance), run); });
    for_each_run(tree.me, [&](region run) { plan.receive(r.ahead(distance), run); });
  }
  return plan;
}

}  // namespace rondo::detail
