// What each schedule costs, worked out from the size of the problem without building the schedule.
//
// Each function returns: hops, messages for each segment, bytes sent, bytes folded or copied, the bytes of a segment,
// and the number of blocks if it is not 1.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <rondo/schedule/cost_model.hpp>

namespace rondo::detail::estimates {

inline schedule_cost dissemination(const problem_size& s) {
  const std::uint64_t sent = s.aligned ? s.rounds : s.rounds * (s.depth + s.subtrees) / 2;
  const std::uint64_t held = s.aligned ? (2 * s.rounds) + 1 : (2 * s.depth * s.depth) + 2;
  return {s.rounds, s.rounds, s.contribution_bytes + ((sent - 1) * s.partial_bytes), sent * s.partial_bytes,
          s.segment_for(1, held)};
}

inline schedule_cost dissemination_of_shares(const problem_size& s) {
  schedule_cost cost = dissemination(s);
  cost.blocks = s.n;
  return cost;
}

// If n is no power of two, each smaller group's slices cross to the group before it and back, one group after another.
inline schedule_cost halving_doubling(const problem_size& s) {
  const auto groups = static_cast<std::uint64_t>(std::popcount(s.n));
  const std::uint64_t blocks = std::bit_floor(s.n);
  const std::uint64_t hops = 2 * (static_cast<std::uint64_t>(std::bit_width(s.n)) + groups - 2);
  const auto one_way = [&](std::uint64_t bytes) {
    std::uint64_t total = s.all_but_one(bytes);
    for (std::uint64_t rest = s.n - blocks; rest != 0; rest &= rest - 1) total += bytes / (rest & -rest);
    return total;
  };
  const std::uint64_t halving = one_way(s.partial_bytes) - ((s.partial_bytes - s.contribution_bytes) / 2);
  return {hops, hops, halving + one_way(s.bytes), halving, s.segment_for(blocks, 3 + s.subtrees_in_scratch), blocks};
}

inline schedule_cost direct_reduce_scatter(const problem_size& s) {
  const std::uint64_t sent = s.subtrees * s.all_but_one(s.contribution_bytes);
  const std::uint64_t segment = s.segment_for(s.n, s.subtrees_in_scratch == 0 ? 1 : (3 * s.subtrees) + 1);
  // More sources than one fold takes are folded in a tree, whose inner nodes need a block of scratch each.
  const std::uint64_t inner_nodes = 2 * (divide_up(s.n, max_fold_sources) - 1);
  return {1, s.n - 1, sent, sent, segment * s.n / (s.n + inner_nodes), s.n};
}

inline schedule_cost direct_allreduce(const problem_size& s) {
  const schedule_cost half = direct_reduce_scatter(s);
  return {2, 2 * half.messages, half.sent_bytes + s.all_but_one(s.bytes), half.folded_bytes, half.segment_bytes, s.n};
}

inline schedule_cost direct_reduce(const problem_size& s) {
  schedule_cost cost = direct_allreduce(s);
  cost.segment_bytes = std::min(cost.segment_bytes, s.segment_for(s.n, 2));
  return cost;
}

inline schedule_cost direct_scan(const problem_size& s) {
  return {2, 2 * (s.n - 1), 2 * s.all_but_one(s.bytes), s.rounds * s.partial_bytes, s.segment_for(s.n, 4), s.n};
}

inline schedule_cost direct_move(const problem_size& s) {
  return {1, s.n - 1, s.all_but_one(s.bytes), 0, s.segment_for(s.n, 1), s.n};
}

inline schedule_cost tree_of_shares(const problem_size& s) {
  return {s.rounds, s.rounds, s.all_but_one(s.bytes), s.bytes, s.segment_for(2, 1), s.n};
}

inline schedule_cost bruck_alltoall(const problem_size& s) {
  return {s.rounds, s.rounds, s.rounds * s.bytes / 2, (s.rounds + 2) * s.bytes, s.segment_for(2, 2), s.n};
}

inline schedule_cost tree_of_folds(const problem_size& s) {
  return {s.rounds, s.rounds, s.contribution_bytes + ((s.rounds - 1) * s.partial_bytes), s.rounds * s.partial_bytes,
          s.segment_for(1, (3 * s.rounds) + 1)};
}

inline schedule_cost tree_of_copies(const problem_size& s) {
  return {s.rounds, s.rounds, s.rounds * s.bytes, 0, s.segment_for(1, 1)};
}

inline schedule_cost chain(const problem_size& s) {
  return {s.n - 1, 1, s.bytes + ((s.n - 2) * std::min(s.bytes, s.segment_for(1, 1))), 0, s.segment_for(1, 1)};
}

inline schedule_cost scatter_allgather(const problem_size& s) {
  return {2 * s.rounds, 2 * s.rounds, 2 * s.all_but_one(s.bytes), 0, s.segment_for(s.n, 1), s.n};
}

}  // namespace rondo::detail::estimates
