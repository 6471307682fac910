// Binomial trees: ceil(log2 n) hops. For small calls that have a root.
//
//   0 -+- 4 -+- 6 --- 7
//      |     +- 5
//      +- 2 --- 3
//      +- 1
#pragma once

#include <algorithm>
#include <bit>
#include <rondo/schedule/schedule.hpp>

namespace rondo::detail {

// A position in the tree is a participant's distance from the root, counted upward round the ring.
struct binomial_tree {
  int root, size, me;

  explicit binomial_tree(const schedule_args& args) : root{args.root}, size{args.size()}, me{args.behind(args.root)} {}

  [[nodiscard]] int participant(int position) const { return (position + root) % size; }

  // The size of a position's subtree, itself included, if the tree were complete.
  [[nodiscard]] int span_of(int position) const {
    return position == 0 ? static_cast<int>(std::bit_ceil(static_cast<unsigned>(size))) : position & -position;
  }
  [[nodiscard]] int subtree_size(int position) const { return std::min(span_of(position), size - position); }
  [[nodiscard]] int parent() const { return participant(me - span_of(me)); }

  // Visits the child with the largest subtree first.
  void for_each_child(auto visit) const {
    for (int distance = span_of(me) / 2; distance >= 1; distance /= 2)
      if (me + distance < size) visit(me + distance);
  }

  // Where the shares of a position's subtree lie in this participant's scratch. That subtree must be within its own.
  [[nodiscard]] block_range shares(int position) const {
    return {buffer_kind::scratch, participant(position), subtree_size(position), position - me};
  }
};

// Receives from the parent, and sends to the children. `needed_by(position)` gives the blocks for that subtree.
inline void descend_tree(schedule& sched, binomial_tree tree, auto needed_by) {
  if (tree.me != 0) {
    sched.next_round();
    sched.receive(tree.parent(), needed_by(tree.me));
  }
  if (tree.me == 0 || tree.subtree_size(tree.me) > 1) sched.next_round();
  tree.for_each_child([&](int child) { sched.send(tree.participant(child), needed_by(child)); });
}

// The root sends the whole vector once for each hop.
inline schedule binomial_broadcast(const schedule_args& args) {
  schedule sched;
  descend_tree(sched, binomial_tree{args}, [&](int /*position*/) { return sched.whole(buffer_kind::output); });
  return sched;
}

inline schedule binomial_scatter(const schedule_args& args) {
  const binomial_tree tree{args};
  schedule sched{args.size()};
  const block_range mine = sched.new_scratch(false, tree.shares(tree.me));
  if (tree.me == 0) {
    sched.next_round();
    sched.copy_from_input(mine);
  }
  descend_tree(sched, tree, [&](int position) { return tree.shares(position); });
  sched.copy_to_output(mine.part(args.me, 1));
  return sched;
}

[[gnu::cold]] inline schedule binomial_gather(const schedule_args& args) {
  const binomial_tree tree{args};
  schedule sched{args.size()};
  const block_range mine = sched.new_scratch(false, tree.shares(tree.me));
  sched.next_round();
  tree.for_each_child([&](int child) { sched.receive(tree.participant(child), tree.shares(child)); });
  sched.copy_from_input(mine.part(args.me, 1));
  if (tree.me == 0) {
    sched.copy_to_output(mine);
  } else {
    sched.next_round();
    sched.send(tree.parent(), mine);
  }
  return sched;
}

// The canonical tree cannot be rotated to the root. Instead the root folds every subtree that it lies in, and any
// other subtree is folded by its first participant.
[[gnu::cold]] inline schedule binomial_reduce(const schedule_args& args) {
  const auto owner_of = [&](int first, int length) { return (args.root & -length) == first ? args.root : first; };
  schedule sched;
  sched.place_contributions(args);
  block_range mine = sched.contributions[0].place;
  for (int length = 1; length < args.size(); length *= 2) {
    const int sibling = (args.me & -length) ^ length;
    if (sibling >= args.size()) continue;
    const int partner = owner_of(sibling, length);
    sched.next_round();
    if (owner_of(args.me & (-2 * length), 2 * length) != args.me) {
      sched.send(partner, mine);
      break;
    }
    const block_range theirs =
        sched.receive(partner, sched.new_scratch(args.participants.several_ranks(sibling, length), mine));
    mine =
        sched.combine(args.me < partner ? mine : theirs, args.me < partner ? theirs : mine, 2 * length >= args.size());
  }
  return sched;
}

}  // namespace rondo::detail
