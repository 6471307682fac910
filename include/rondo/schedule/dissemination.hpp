// Dissemination: ceil(log2 n) rounds, the fewest possible, each carrying whole vectors. For small reductions.
//
// A participant has the inputs of an interval of the ring of ranks, and doubles it in each round by receiving from the
// participant at its far end. It holds the interval as the largest subtrees of the canonical order that fit, and only
// those are sent. Rank 1 of 7:
//
//   start      x1
//   round 1    x1  x2                  from rank 2
//   round 2    x1 (x2+x3) x4           from rank 3
//   round 3    the whole tree          from rank 5, which sends x5, x6 and x0
//
// When n is a power of two the intervals are aligned instead, which is recursive doubling: one subtree a round.
#pragma once

#include <algorithm>
#include <bit>
#include <rondo/schedule/schedule.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

// The ranks whose inputs a participant has, once it has those of `length` consecutive participants.
class rank_interval {
 public:
  rank_interval(const participant_list& participants, int participant, int length)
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
    for (std::vector<subtree> pending{{0, size_}}; !pending.empty();) {
      const subtree tree = pending.back();
      pending.pop_back();
      if (holds(tree)) {
        found.push_back(tree);
      } else if (offset(tree.first) < length_ || offset(tree.first) + tree.ranks > size_) {
        pending.push_back(tree.right());
        pending.push_back(tree.left());
      }
    }
    return found;
  }

 private:
  [[nodiscard]] int offset(int rank) const { return (rank - first_ + size_) % size_; }

  int size_, length_, first_ = 0;
};

// The subtrees whose folds a participant has, and where they lie.
struct subtree_table {
  schedule& sched;
  std::vector<placed_subtree> held;

  // Adds the steps that fold the subtree from smaller ones, if it is not yet held.
  // NOLINTNEXTLINE(misc-no-recursion): to the depth of the tree
  block_range get(subtree tree) {
    for (const auto& [have, place] : held)
      if (have == tree) return place;
    const block_range lower = get(tree.left());
    held.push_back({tree, sched.combine(lower, get(tree.right()), false)});
    return held.back().place;
  }
};

// Adds the rounds, starting from the subtrees in `own`. The last fold covers only the blocks of `result`.
[[gnu::cold]] inline void disseminate(schedule& sched, const schedule_args& args, std::vector<placed_subtree> own,
                                      block_range result) {
  const bool aligned = std::has_single_bit(static_cast<unsigned>(args.size()));
  subtree_table table{sched, std::move(own)};
  for (int length = 1; length < args.size(); length *= 2) {
    const int to = aligned ? args.me ^ length : args.behind(length);
    const int from = aligned ? args.me ^ length : args.ahead(length);
    const rank_interval mine{args.participants, args.me, length};
    for (const subtree tree : mine.largest_subtrees()) table.get(tree);
    sched.next_round();
    for (const subtree tree : mine.largest_subtrees())
      if (!rank_interval{args.participants, to, length}.holds(tree)) sched.send(to, table.get(tree));
    for (const subtree tree : rank_interval{args.participants, from, length}.largest_subtrees())
      if (!mine.holds(tree))
        table.held.push_back(
            {tree, sched.receive(from, sched.new_scratch(tree.ranks > 1, sched.whole(buffer_kind::input)))});
  }
  const subtree all{0, args.participants.ranks()};
  const block_range lower = table.get(all.left()).part(result.first, result.blocks);
  sched.fold({lower, table.get(all.right()).part(result.first, result.blocks)}, result);
}

inline schedule dissemination_allreduce(const schedule_args& args) {
  schedule sched;
  sched.place_contributions(args);
  disseminate(sched, args, sched.contributions, sched.whole(buffer_kind::output));
  return sched;
}

inline schedule dissemination_reduce_scatter(const schedule_args& args) {
  schedule sched{args.size()};
  sched.next_round();
  const block_range packed =
      sched.copy(sched.whole(buffer_kind::input), sched.new_scratch(false, sched.whole(buffer_kind::input)));
  disseminate(sched, args, {{{args.me, 1}, packed}}, {buffer_kind::output, args.me, 1});
  return sched;
}

// The barrier has the same rounds, and its messages carry nothing but the call's signature.
inline schedule dissemination_barrier(const schedule_args& args) {
  schedule sched;
  for (int length = 1; length < args.size(); length *= 2) {
    sched.next_round();
    sched.send(args.behind(length), {buffer_kind::output, 0, 0});
    sched.receive(args.ahead(length), {buffer_kind::output, 0, 0});
  }
  return sched;
}

}  // namespace rondo::detail
