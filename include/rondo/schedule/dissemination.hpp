// Dissemination: ceil(log2 n) rounds, the fewest possible, each carrying whole vectors. For small reductions.
//
// A party knows a stretch of the ring of ranks, and doubles it in each round by hearing from the party at its far end.
// It holds the stretch as the largest subtrees of the canonical order that fit, and only those travel. Rank 1 of 7:
//
//   start      x1
//   round 1    x1  x2                  from rank 2
//   round 2    x1 (x2+x3) x4           from rank 3
//   round 3    the whole tree          from rank 5, which sends x5, x6 and x0
//
// When n is a power of two the stretches are aligned instead, which is recursive doubling: one subtree a round.
#pragma once

#include <algorithm>
#include <bit>
#include <rondo/schedule/schedule.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

// The ranks that a party has heard from once it has heard from `length` consecutive parties.
class stretch {
 public:
  [[gnu::cold]] stretch(const parties& who, int party, int length) : size_{who.ranks()}, length_{size_} {
    const int first = std::has_single_bit(static_cast<unsigned>(who.count())) ? party & -length : party;
    first_ = who.first_rank(first);
    if (length < who.count()) length_ = offset(who.first_rank((first + length) % who.count()));
  }

  [[nodiscard]] bool holds(subtree tree) const {
    return length_ == size_ || offset(tree.first) + tree.ranks <= length_;
  }

  [[nodiscard, gnu::cold]] std::vector<subtree> largest_subtrees() const {
    std::vector<subtree> found;
    for (std::vector<subtree> open{{0, size_}}; !open.empty();) {
      const subtree tree = open.back();
      open.pop_back();
      if (holds(tree)) {
        found.push_back(tree);
      } else if (offset(tree.first) < length_ || offset(tree.first) + tree.ranks > size_) {
        open.push_back(tree.right());
        open.push_back(tree.left());
      }
    }
    return found;
  }

 private:
  [[nodiscard]] int offset(int rank) const { return (rank - first_ + size_) % size_; }

  int size_, length_, first_ = 0;
};

// Where a party keeps the subtrees that it has.
struct subtree_shelf {
  schedule& plan;
  std::vector<placed_subtree> held;

  // Folds it from smaller ones if need be.
  // NOLINTNEXTLINE(misc-no-recursion): to the depth of the tree
  [[gnu::cold]] region get(subtree tree) {
    for (const auto& [have, place] : held)
      if (have == tree) return place;
    const region lower = get(tree.left());
    held.push_back({tree, plan.combine(lower, get(tree.right()), false)});
    return held.back().place;
  }
};

// Of the whole tree, only the blocks of `result` are worked out.
[[gnu::cold]] inline void disseminate(schedule& plan, const role& r, std::vector<placed_subtree> own, region result) {
  const bool aligned = std::has_single_bit(static_cast<unsigned>(r.size()));
  subtree_shelf shelf{plan, std::move(own)};
  for (int length = 1; length < r.size(); length *= 2) {
    const int to = aligned ? r.me ^ length : r.behind(length);
    const int from = aligned ? r.me ^ length : r.ahead(length);
    const stretch mine{r.who, r.me, length};
    for (const subtree tree : mine.largest_subtrees()) shelf.get(tree);
    plan.next_round();
    for (const subtree tree : mine.largest_subtrees())
      if (!stretch{r.who, to, length}.holds(tree)) plan.send(to, shelf.get(tree));
    for (const subtree tree : stretch{r.who, from, length}.largest_subtrees())
      if (!mine.holds(tree))
        shelf.held.push_back({tree, plan.receive(from, plan.scratch(tree.ranks > 1, plan.whole(store::input)))});
  }
  const subtree all{0, r.who.ranks()};
  const region lower = shelf.get(all.left()).part(result.first, result.blocks);
  plan.fold({lower, shelf.get(all.right()).part(result.first, result.blocks)}, result);
}

[[gnu::cold]] inline schedule dissemination_allreduce(const role& r) {
  schedule plan;
  plan.seed(r);
  disseminate(plan, r, plan.seeds, plan.whole(store::output));
  return plan;
}

[[gnu::cold]] inline schedule dissemination_reduce_scatter(const role& r) {
  schedule plan{r.size()};
  plan.next_round();
  const region packed = plan.copy(plan.whole(store::input), plan.scratch(false, plan.whole(store::input)));
  disseminate(plan, r, {{{r.me, 1}, packed}}, {store::output, r.me, 1});
  return plan;
}

// The same rounds with nothing to carry but the signature.
[[gnu::cold]] inline schedule dissemination_barrier(const role& r) {
  schedule plan;
  for (int length = 1; length < r.size(); length *= 2) {
    plan.next_round();
    plan.send(r.behind(length), {store::output, 0, 0});
    plan.receive(r.ahead(length), {store::output, 0, 0});
  }
  return plan;
}

}  // namespace rondo::detail
