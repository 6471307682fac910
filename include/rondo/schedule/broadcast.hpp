// The broadcasts for longer vectors. Like the binomial one, they never write to the root's buffer.
#pragma once

#include <algorithm>
#include <rondo/schedule/binomial.hpp>

namespace rondo::detail {

// Chain: n-1 hops, and every participant sends the vector once. Segments follow each other down the chain, which
// suits large calls.
//
//   0 --- 1 --- 2 --- 3
inline schedule pipelined_chain(const schedule_args& args) {
  schedule sched;
  if (args.me != args.root) {
    sched.next_round();
    sched.receive(args.behind(1), sched.whole(buffer_kind::output));
  }
  if (args.ahead(1) != args.root) {
    sched.next_round();
    sched.send(args.ahead(1), sched.whole(buffer_kind::output));
  }
  return sched;
}

// Scatter and allgather: 2 ceil(log2 n) hops and twice the vector's bytes. It suits middling calls on many
// participants.
//
// The tree leaves block p at position p. In the round of distance d, p then gets the d blocks from p+d onward, round
// the ring, unless they passed through it on their way down the tree.
[[gnu::cold]] inline schedule scatter_allgather(const schedule_args& args) {
  const binomial_tree tree{args};
  const int size = args.size();
  schedule sched{size};
  descend_tree(sched, tree,
               [&](int position) { return block_range{buffer_kind::output, position, tree.subtree_size(position)}; });

  for (int distance = 1; distance < size; distance *= 2) {
    const int length = std::min(distance, size - distance);
    const auto for_each_run = [&](int receiver, auto visit) {
      if (distance + length <= tree.subtree_size(receiver)) return;
      const int first = (receiver + distance) % size;
      visit(block_range{buffer_kind::output, first, std::min(length, size - first)});
      if (first + length > size) visit(block_range{buffer_kind::output, 0, first + length - size});
    };
    sched.next_round();
    for_each_run((tree.me - distance + size) % size, [&](block_range run) { sched.send(args.behind(distance), run); });
    for_each_run(tree.me, [&](block_range run) { sched.receive(args.ahead(distance), run); });
  }
  return sched;
}

}  // namespace rondo::detail
