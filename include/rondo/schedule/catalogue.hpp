// Each collective's algorithms, with what they cost. A program compiles only the lists that it uses.
#pragma once

#include <algorithm>
#include <array>
#include <rondo/core/collective.hpp>
#include <rondo/schedule/broadcast.hpp>
#include <rondo/schedule/bruck.hpp>
#include <rondo/schedule/cost_model.hpp>
#include <rondo/schedule/direct.hpp>
#include <rondo/schedule/dissemination.hpp>
#include <rondo/schedule/halving_doubling.hpp>
#include <rondo/schedule/scan.hpp>

namespace rondo::detail {
namespace estimates {

// Each gives: hops, messages a segment, bytes sent, bytes folded or copied, and the bytes of a segment.

inline schedule_cost dissemination(const problem_size& s) {
  const std::uint64_t sent = s.aligned ? s.rounds : s.rounds * (s.depth + s.subtrees) / 2;
  const std::uint64_t held = s.aligned ? (2 * s.rounds) + 1 : (2 * s.depth * s.depth) + 2;
  return {s.rounds, s.rounds, s.seed + ((sent - 1) * s.wide), sent * s.wide, s.segment_for(1, held)};
}

// Each smaller group's slices cross to the group before it and back, one group after another.
inline schedule_cost halving_doubling(const problem_size& s) {
  const auto groups = static_cast<std::uint64_t>(std::popcount(s.n));
  const std::uint64_t hops = 2 * (static_cast<std::uint64_t>(std::bit_width(s.n)) + groups - 2);
  const auto one_way = [&](std::uint64_t bytes) {
    std::uint64_t total = s.all_but_one(bytes);
    for (std::uint64_t rest = s.n - std::bit_floor(s.n); rest != 0; rest &= rest - 1) total += bytes / (rest & -rest);
    return total;
  };
  const std::uint64_t inward = one_way(s.wide) - ((s.wide - s.seed) / 2);
  return {hops, hops, inward + one_way(s.bytes), inward, s.segment_for(std::bit_floor(s.n), 3 + s.seed_scratch)};
}

inline schedule_cost direct_reduce_scatter(const problem_size& s) {
  const std::uint64_t inward = s.subtrees * s.all_but_one(s.seed);
  return {1, s.n - 1, inward, inward, s.segment_for(s.n, s.seed_scratch == 0 ? 1 : (3 * s.subtrees) + 1)};
}

inline schedule_cost direct_allreduce(const problem_size& s) {
  const schedule_cost half = direct_reduce_scatter(s);
  return {2, 2 * half.messages, half.sent + s.all_but_one(s.bytes), half.folded, half.segment};
}

inline schedule_cost direct_reduce(const problem_size& s) {
  schedule_cost e = direct_allreduce(s);
  e.segment = std::min(e.segment, s.segment_for(s.n, 2));
  return e;
}

inline schedule_cost direct_scan(const problem_size& s) {
  return {2, 2 * (s.n - 1), 2 * s.all_but_one(s.bytes), s.rounds * s.wide, s.segment_for(s.n, 4)};
}

inline schedule_cost direct_move(const problem_size& s) {
  return {1, s.n - 1, s.all_but_one(s.bytes), 0, s.segment_for(s.n, 1)};
}
inline schedule_cost tree_of_shares(const problem_size& s) {
  return {s.rounds, s.rounds, s.all_but_one(s.bytes), s.bytes, s.segment_for(2, 1)};
}
inline schedule_cost bruck_alltoall(const problem_size& s) {
  return {s.rounds, s.rounds, s.rounds * s.bytes / 2, (s.rounds + 2) * s.bytes, s.segment_for(2, 2)};
}
inline schedule_cost tree_of_folds(const problem_size& s) {
  return {s.rounds, s.rounds, s.seed + ((s.rounds - 1) * s.wide), s.rounds * s.wide,
          s.segment_for(1, (3 * s.rounds) + 1)};
}
inline schedule_cost tree_of_copies(const problem_size& s) {
  return {s.rounds, s.rounds, s.rounds * s.bytes, 0, s.segment_for(1, 1)};
}
inline schedule_cost chain(const problem_size& s) {
  return {s.n - 1, 1, s.bytes + ((s.n - 2) * std::min(s.bytes, s.segment_for(1, 1))), 0, s.segment_for(1, 1)};
}
inline schedule_cost scatter_allgather(const problem_size& s) {
  return {2 * s.rounds, 2 * s.rounds, 2 * s.all_but_one(s.bytes), 0, s.segment_for(s.n, 1)};
}

}  // namespace estimates

// The first listed wins a tie.
template <collective Kind>
constexpr auto list_candidates() {
  using enum algorithm;
  using c = schedule_algorithm;
  if constexpr (Kind == collective::barrier) {
    return std::array{c{dissemination, dissemination_barrier, estimates::tree_of_copies, host_support::any_hosts}};
  } else if constexpr (Kind == collective::broadcast) {
    return std::array{
        c{binomial, binomial_broadcast, estimates::tree_of_copies, host_support::any_hosts},
        c{chain, pipelined_chain, estimates::chain, host_support::any_hosts},
        c{scatter_allgather, detail::scatter_allgather, estimates::scatter_allgather, host_support::any_hosts}};
  } else if constexpr (Kind == collective::allreduce) {
    return std::array{
        c{dissemination, dissemination_allreduce, estimates::dissemination, host_support::consecutive_hosts},
        c{halving_doubling, detail::halving_doubling, estimates::halving_doubling, host_support::regular_hosts},
        c{direct, direct_allreduce, estimates::direct_allreduce, host_support::any_hosts}};
  } else if constexpr (Kind == collective::reduce) {
    return std::array{c{binomial, binomial_reduce, estimates::tree_of_folds, host_support::regular_hosts},
                      c{direct, direct_reduce, estimates::direct_reduce, host_support::any_hosts}};
  } else if constexpr (Kind == collective::scan || Kind == collective::exscan) {
    return std::array{
        c{dissemination, [](const schedule_args& r) { return doubling_scan(r, Kind == collective::scan); },
          estimates::tree_of_folds},
        c{direct, [](const schedule_args& r) { return direct_scan(r, Kind == collective::scan); },
          estimates::direct_scan}};
  } else if constexpr (Kind == collective::reduce_scatter) {
    return std::array{c{direct, direct_reduce_scatter, estimates::direct_reduce_scatter, host_support::equal_hosts},
                      c{dissemination, dissemination_reduce_scatter, estimates::dissemination}};
  } else if constexpr (Kind == collective::allgather) {
    return std::array{c{direct, direct_allgather, estimates::direct_move, host_support::equal_hosts},
                      c{dissemination, bruck_allgather, estimates::tree_of_shares, host_support::equal_hosts}};
  } else if constexpr (Kind == collective::gather) {
    return std::array{c{direct, direct_gather, estimates::direct_move},
                      c{binomial, binomial_gather, estimates::tree_of_shares}};
  } else if constexpr (Kind == collective::scatter) {
    return std::array{c{direct, direct_scatter, estimates::direct_move},
                      c{binomial, binomial_scatter, estimates::tree_of_shares}};
  } else {
    static_assert(Kind == collective::alltoall);
    return std::array{c{direct, direct_alltoall, estimates::direct_move},
                      c{dissemination, bruck_alltoall, estimates::bruck_alltoall}};
  }
}

template <collective Kind>
constexpr auto checked_candidates() {
  constexpr auto all = list_candidates<Kind>();
  static_assert([&] {
    for (std::size_t each = 0; each < algorithm_names.size(); ++each) {
      const auto a = static_cast<algorithm>(each);
      if (is_schedule(a) && has_algorithm(Kind, a) != (std::ranges::count(all, a, &schedule_algorithm::name) == 1))
        return false;
    }
    return true;
  }());
  return all;
}

template <collective Kind>
inline constexpr auto schedules_for = checked_candidates<Kind>();

}  // namespace rondo::detail
