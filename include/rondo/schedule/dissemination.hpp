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
  [[gnu::cold]] stretch(const participant_list& participants, int participant, int length)
      : size_{participants.ranks()}, length_{size_} {
    const int first =
        std::has_single_bit(static_cast<unsigned>(participants.count())) ? participant & -length : participant;
    first_ = participants.first_rank(first);
    if (length < participants.count())
      length_ = offset(participants.first_rank((first + length) % participants.count()));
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
  schedule& sched;
  std::vector<placed_subtree> held;

  // Folds it from smaller ones if need be.
  // NOLINTNEXTLINE(misc-no-recursion): to the depth of the tree
  [[gnu::cold]] block_range get(subtree tree) {
    for (const auto& [have, place] : held)
      if (have == tree) return place;
    const block_range lower = get(tree.left());
    held.push_back({tree, sched.combine(lower, get(tree.right()), false)});
    return held.back().place;
  }
};

// Of the whole tree, only the blocks of `result` are worked out.
[[gnu::cold]] inline void disseminate(schedule& sched, const schedule_args& r, std::vector<placed_subtree> own,
                                      block_range result) {
  const bool aligned = std::has_single_bit(static_cast<unsigned>(r.size()));
  subtree_shelf shelf{sched, std::move(own)};
  for (int length = 1; length < r.size(); length *= 2) {
    const int to = aligned ? r.me ^ length : r.behind(length);
    const int from = aligned ? r.me ^ length : r.ahead(length);
    const stretch mine{r.participants, r.me, length};
    for (const subtree tree : mine.largest_subtrees()) shelf.get(tree);
    sched.next_round();
    for (const subtree tree : mine.largest_subtrees())
      if (!stretch{r.participants, to, length}.holds(tree)) sched.send(to, shelf.get(tree));
    for (const subtree tree : stretch{r.participants, from, length}.largest_subtrees())
      if (!mine.holds(tree))
        shelf.held.push_back(
            {tree, sched.receive(from, sched.new_scratch(tree.ranks > 1, sched.whole(buffer_kind::input)))});
  }
  const subtree all{0, r.participants.ranks()};
  const block_range lower = shelf.get(all.left()).part(result.first, result.blocks);
  sched.fold({lower, shelf.get(all.right()).part(result.first, result.blocks)}, result);
}

[[gnu::cold]] inline schedule dissemination_allreduce(const schedule_args& r) {
  schedule sched;
  sched.place_contributions(r);
  disseminate(sched, r, sched.contributions, sched.whole(buffer_kind::output));
  return sched;
}

[[gnu::cold]] inline schedule dissemination_reduce_scatter(const schedule_args& r) {
  schedule sched{r.size()};
  sched.next_round();
  const block_range packed =
      sched.copy(sched.whole(buffer_kind::input), sched.new_scratch(false, sched.whole(buffer_kind::input)));
  disseminate(sched, r, {{{r.me, 1}, packed}}, {buffer_kind::output, r.me, 1});
  return sched;
}

// The same rounds with nothing to carry but the signature.
[[gnu::cold]] inline schedule dissemination_barrier(const schedule_args& r) {
  schedule sched;
  for (int length = 1; length < r.size(); length *= 2) {
    sched.next_round();
    sched.send(r.behind(length), {buffer_kind::output, 0, 0});
    sched.receive(r.ahead(length), {buffer_kind::output, 0, 0});
  }
  return sched;
}

}  // namespace rondo::detail
