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

// Positions count parties from the root.
struct from_root {
  int root, size, me;

  explicit from_root(const schedule_args& r) : root{r.root}, size{r.size()}, me{r.behind(r.root)} {}

  [[nodiscard]] int participant(int position) const { return (position + root) % size; }

  // A position leads this many, itself included, as far as they exist.
  [[nodiscard]] int reach(int position) const {
    return position == 0 ? static_cast<int>(std::bit_ceil(static_cast<unsigned>(size))) : position & -position;
  }
  [[nodiscard]] int led_by(int position) const { return std::min(reach(position), size - position); }
  [[nodiscard]] int parent() const { return participant(me - reach(me)); }

  // The largest subtree first.
  void for_each_child(auto visit) const {
    for (int distance = reach(me) / 2; distance >= 1; distance /= 2)
      if (me + distance < size) visit(me + distance);
  }

  // The shares that a position leads, in the scratch of this party, which leads it in turn.
  [[nodiscard]] block_range shares(int position) const {
    return {buffer_kind::scratch, participant(position), led_by(position), position - me};
  }
};

// `share` gives what the subtree led by a position needs.
inline void descend_tree(schedule& sched, from_root tree, auto share) {
  if (tree.me != 0) {
    sched.next_round();
    sched.receive(tree.parent(), share(tree.me));
  }
  sched.next_round();
  tree.for_each_child([&](int child) { sched.send(tree.participant(child), share(child)); });
}

// The root sends the whole vector once for each hop.
[[gnu::cold]] inline schedule binomial_broadcast(const schedule_args& r) {
  schedule sched;
  descend_tree(sched, from_root{r}, [&](int /*position*/) { return sched.whole(buffer_kind::output); });
  return sched;
}

[[gnu::cold]] inline schedule binomial_scatter(const schedule_args& r) {
  const from_root tree{r};
  schedule sched{r.size()};
  const block_range mine = sched.new_scratch(false, tree.shares(tree.me));
  if (tree.me == 0) {
    sched.next_round();
    sched.copy_from_input(mine);
  }
  descend_tree(sched, tree, [&](int position) { return tree.shares(position); });
  sched.copy_to_output(mine.part(r.me, 1));
  return sched;
}

[[gnu::cold]] inline schedule binomial_gather(const schedule_args& r) {
  const from_root tree{r};
  schedule sched{r.size()};
  const block_range mine = sched.new_scratch(false, tree.shares(tree.me));
  sched.next_round();
  tree.for_each_child([&](int child) { sched.receive(tree.participant(child), tree.shares(child)); });
  sched.copy_from_input(mine.part(r.me, 1));
  if (tree.me == 0) {
    sched.copy_to_output(mine);
  } else {
    sched.next_round();
    sched.send(tree.parent(), mine);
  }
  return sched;
}

// The canonical tree cannot be rotated to the root. Instead the root takes on every subtree that it lies in, and any
// other subtree falls to its first party.
[[gnu::cold]] inline schedule binomial_reduce(const schedule_args& r) {
  const auto holder = [&](int first, int length) { return (r.root & -length) == first ? r.root : first; };
  schedule sched;
  sched.place_contributions(r);
  block_range mine = sched.contributions[0].place;
  for (int length = 1; length < r.size(); length *= 2) {
    const int sibling = (r.me & -length) ^ length;
    if (sibling >= r.size()) continue;
    const int partner = holder(sibling, length);
    sched.next_round();
    if (holder(r.me & (-2 * length), 2 * length) != r.me) {
      sched.send(partner, mine);
      break;
    }
    const block_range theirs =
        sched.receive(partner, sched.new_scratch(r.participants.several_ranks(sibling, length), mine));
    mine = sched.combine(r.me < partner ? mine : theirs, r.me < partner ? theirs : mine, 2 * length >= r.size());
  }
  return sched;
}

}  // namespace rondo::detail
