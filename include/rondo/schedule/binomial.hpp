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

  explicit from_root(const role& r) : root{r.root}, size{r.size()}, me{r.behind(r.root)} {}

  [[nodiscard]] int party(int position) const { return (position + root) % size; }

  // A position leads this many, itself included, as far as they exist.
  [[nodiscard]] int reach(int position) const {
    return position == 0 ? static_cast<int>(std::bit_ceil(static_cast<unsigned>(size))) : position & -position;
  }
  [[nodiscard]] int led_by(int position) const { return std::min(reach(position), size - position); }
  [[nodiscard]] int parent() const { return party(me - reach(me)); }

  // The largest subtree first.
  void for_each_child(auto visit) const {
    for (int distance = reach(me) / 2; distance >= 1; distance /= 2)
      if (me + distance < size) visit(me + distance);
  }

  // The shares that a position leads, in the scratch of this party, which leads it in turn.
  [[nodiscard]] region shares(int position) const {
    return {store::staged, party(position), led_by(position), position - me};
  }
};

// `share` gives what the subtree led by a position needs.
inline void descend_tree(schedule& plan, from_root tree, auto share) {
  if (tree.me != 0) {
    plan.next_round();
    plan.receive(tree.parent(), share(tree.me));
  }
  plan.next_round();
  tree.for_each_child([&](int child) { plan.send(tree.party(child), share(child)); });
}

// The root sends the whole vector once for each hop.
[[gnu::cold]] inline schedule binomial_broadcast(const role& r) {
  schedule plan;
  descend_tree(plan, from_root{r}, [&](int /*position*/) { return plan.whole(store::output); });
  return plan;
}

[[gnu::cold]] inline schedule binomial_scatter(const role& r) {
  const from_root tree{r};
  schedule plan{r.size()};
  const region mine = plan.scratch(false, tree.shares(tree.me));
  if (tree.me == 0) {
    plan.next_round();
    plan.copy_from_input(mine);
  }
  descend_tree(plan, tree, [&](int position) { return tree.shares(position); });
  plan.copy_to_output(mine.part(r.me, 1));
  return plan;
}

[[gnu::cold]] inline schedule binomial_gather(const role& r) {
  const from_root tree{r};
  schedule plan{r.size()};
  const region mine = plan.scratch(false, tree.shares(tree.me));
  plan.next_round();
  tree.for_each_child([&](int child) { plan.receive(tree.party(child), tree.shares(child)); });
  plan.copy_from_input(mine.part(r.me, 1));
  if (tree.me == 0) {
    plan.copy_to_output(mine);
  } else {
    plan.next_round();
    plan.send(tree.parent(), mine);
  }
  return plan;
}

// The canonical tree cannot be rotated to the root. Instead the root takes on every subtree that it lies in, and any
// other subtree falls to its first party.
[[gnu::cold]] inline schedule binomial_reduce(const role& r) {
  const auto holder = [&](int first, int length) { return (r.root & -length) == first ? r.root : first; };
  schedule plan;
  plan.seed(r);
  region mine = plan.seeds[0].place;
  for (int length = 1; length < r.size(); length *= 2) {
    const int sibling = (r.me & -length) ^ length;
    if (sibling >= r.size()) continue;
    const int partner = holder(sibling, length);
    plan.next_round();
    if (holder(r.me & (-2 * length), 2 * length) != r.me) {
      plan.send(partner, mine);
      break;
    }
    const region theirs = plan.receive(partner, plan.scratch(r.who.several_ranks(sibling, length), mine));
    mine = plan.combine(r.me < partner ? mine : theirs, r.me < partner ? theirs : mine, 2 * length >= r.size());
  }
  return plan;
}

}  // namespace rondo::detail
