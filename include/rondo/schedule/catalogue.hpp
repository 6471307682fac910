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
namespace efforts {

// Each gives: hops, messages a segment, bytes sent, bytes folded or copied, and the bytes of a segment.

inline effort dissemination(const scale& s) {
  const std::uint64_t sent = s.aligned ? s.rounds : s.rounds * (s.depth + s.subtrees) / 2;
  const std::uint64_t held = s.aligned ? (2 * s.rounds) + 1 : (2 * s.depth * s.depth) + 2;
  return {s.rounds, s.rounds, s.seed + ((sent - 1) * s.wide), sent * s.wide, s.segment_for(1, held)};
}

// Each smaller group's slices cross to the group before it and back, one group after another.
inline effort halving_doubling(const scale& s) {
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

inline effort direct_reduce_scatter(const scale& s) {
  const std::uint64_t inward = s.subtrees * s.all_but_one(s.seed);
  return {1, s.n - 1, inward, inward, s.segment_for(s.n, s.seed_scratch == 0 ? 1 : (3 * s.subtrees) + 1)};
}

inline effort direct_allreduce(const scale& s) {
  const effort half = direct_reduce_scatter(s);
  return {2, 2 * half.messages, half.sent + s.all_but_one(s.bytes), half.folded, half.segment};
}

inline effort direct_reduce(const scale& s) {
  effort e = direct_allreduce(s);
  e.segment = std::min(e.segment, s.segment_for(s.n, 2));
  return e;
}

inline effort direct_scan(const scale& s) {
  return {2, 2 * (s.n - 1), 2 * s.all_but_one(s.bytes), s.rounds * s.wide, s.segment_for(s.n, 4)};
}

inline effort direct_move(const scale& s) { return {1, s.n - 1, s.all_but_one(s.bytes), 0, s.segment_for(s.n, 1)}; }
inline effort tree_of_shares(const scale& s) {
  return {s.rounds, s.rounds, s.all_but_one(s.bytes), s.bytes, s.segment_for(2, 1)};
}
inline effort bruck_alltoall(const scale& s) {
  return {s.rounds, s.rounds, s.rounds * s.bytes / 2, (s.rounds + 2) * s.bytes, s.segment_for(2, 2)};
}
inline effort tree_of_folds(const scale& s) {
  return {s.rounds, s.rounds, s.seed + ((s.rounds - 1) * s.wide), s.rounds * s.wide,
          s.segment_for(1, (3 * s.rounds) + 1)};
}
inline effort tree_of_copies(const scale& s) {
  return {s.rounds, s.rounds, s.rounds * s.bytes, 0, s.segment_for(1, 1)};
}
inline effort chain(const scale& s) {
  return {s.n - 1, 1, s.bytes + ((s.n - 2) * std::min(s.bytes, s.segment_for(1, 1))), 0, s.segment_for(1, 1)};
}
inline effort scatter_allgather(const scale& s) {
  return {2 * s.rounds, 2 * s.rounds, 2 * s.all_but_one(s.bytes), 0, s.segment_for(s.n, 1)};
}

}  // namespace efforts

// The first listed wins a tie.
template <collective Kind>
constexpr auto list_candidates() {
  using enum algorithm;
  using c = candidate;
  if constexpr (Kind == collective::barrier) {
    return std::array{c{dissemination, dissemination_barrier, efforts::tree_of_copies, between::any_hosts}};
  } else if constexpr (Kind == collective::broadcast) {
    return std::array{c{binomial, binomial_broadcast, efforts::tree_of_copies, between::any_hosts},
                      c{chain, pipelined_chain, efforts::chain, between::any_hosts},
                      c{scatter_allgather, detail::scatter_allgather, efforts::scatter_allgather, between::any_hosts}};
  } else if constexpr (Kind == collective::allreduce) {
    return std::array{c{dissemination, dissemination_allreduce, efforts::dissemination, between::consecutive_hosts},
                      c{halving_doubling, detail::halving_doubling, efforts::halving_doubling, between::regular_hosts},
                      c{direct, direct_allreduce, efforts::direct_allreduce, between::any_hosts}};
  } else if constexpr (Kind == collective::reduce) {
    return std::array{c{binomial, binomial_reduce, efforts::tree_of_folds, between::regular_hosts},
                      c{direct, direct_reduce, efforts::direct_reduce, between::any_hosts}};
  } else if constexpr (Kind == collective::scan || Kind == collective::exscan) {
    return std::array{
        c{dissemination, [](const role& r) { return doubling_scan(r, Kind == collective::scan); },
          efforts::tree_of_folds},
        c{direct, [](const role& r) { return direct_scan(r, Kind == collective::scan); }, efforts::direct_scan}};
  } else if constexpr (Kind == collective::reduce_scatter) {
    return std::array{c{direct, direct_reduce_scatter, efforts::direct_reduce_scatter, between::equal_hosts},
                      c{dissemination, dissemination_reduce_scatter, efforts::dissemination}};
  } else if constexpr (Kind == collective::allgather) {
    return std::array{c{direct, direct_allgather, efforts::direct_move, between::equal_hosts},
                      c{dissemination, bruck_allgather, efforts::tree_of_shares, between::equal_hosts}};
  } else if constexpr (Kind == collective::gather) {
    return std::array{c{direct, direct_gather, efforts::direct_move},
                      c{binomial, binomial_gather, efforts::tree_of_shares}};
  } else if constexpr (Kind == collective::scatter) {
    return std::array{c{direct, direct_scatter, efforts::direct_move},
                      c{binomial, binomial_scatter, efforts::tree_of_shares}};
  } else {
    static_assert(Kind == collective::alltoall);
    return std::array{c{direct, direct_alltoall, efforts::direct_move},
                      c{dissemination, bruck_alltoall, efforts::bruck_alltoall}};
  }
}

template <collective Kind>
constexpr auto checked_candidates() {
  constexpr auto all = list_candidates<Kind>();
  static_assert([&] {
    for (std::size_t each = 0; each < algorithm_names.size(); ++each) {
      const auto a = static_cast<algorithm>(each);
      if (is_schedule(a) && has_algorithm(Kind, a) != (std::ranges::count(all, a, &candidate::name) == 1)) return false;
    }
    return true;
  }());
  return all;
}

template <collective Kind>
inline constexpr auto candidates_for = checked_candidates<Kind>();

}  // namespace rondo::detail
