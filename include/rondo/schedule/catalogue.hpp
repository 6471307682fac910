// Each collective's schedule algorithms, with their cost estimates. A program compiles only the lists that it uses.
#pragma once

#include <algorithm>
#include <array>
#include <rondo/core/collective.hpp>
#include <rondo/schedule/broadcast.hpp>
#include <rondo/schedule/bruck.hpp>
#include <rondo/schedule/cost_model.hpp>
#include <rondo/schedule/direct.hpp>
#include <rondo/schedule/dissemination.hpp>
#include <rondo/schedule/estimates.hpp>
#include <rondo/schedule/halving_doubling.hpp>
#include <rondo/schedule/scan.hpp>

namespace rondo::detail {

// The order matters, since the selector takes the first listed in a tie.
template <collective Kind>
constexpr auto list_schedules() {
  using enum algorithm;
  using enum host_support;
  using entry = schedule_algorithm;
  if constexpr (Kind == collective::barrier) {
    return std::array{entry{dissemination, dissemination_barrier, estimates::tree_of_copies, any_hosts}};
  } else if constexpr (Kind == collective::broadcast) {
    return std::array{entry{binomial, binomial_broadcast, estimates::tree_of_copies, any_hosts},
                      entry{chain, pipelined_chain, estimates::chain, any_hosts},
                      entry{scatter_allgather, detail::scatter_allgather, estimates::scatter_allgather, any_hosts}};
  } else if constexpr (Kind == collective::allreduce) {
    return std::array{entry{dissemination, dissemination_allreduce, estimates::dissemination, consecutive_hosts},
                      entry{halving_doubling, detail::halving_doubling, estimates::halving_doubling, regular_hosts},
                      entry{direct, direct_allreduce, estimates::direct_allreduce, any_hosts}};
  } else if constexpr (Kind == collective::reduce) {
    return std::array{entry{binomial, binomial_reduce, estimates::tree_of_folds, regular_hosts},
                      entry{direct, direct_reduce, estimates::direct_reduce, any_hosts}};
  } else if constexpr (Kind == collective::scan || Kind == collective::exscan) {
    return std::array{
        entry{dissemination, [](const schedule_args& args) { return doubling_scan(args, Kind == collective::scan); },
              estimates::tree_of_folds},
        entry{direct, [](const schedule_args& args) { return direct_scan(args, Kind == collective::scan); },
              estimates::direct_scan}};
  } else if constexpr (Kind == collective::reduce_scatter) {
    return std::array{entry{direct, direct_reduce_scatter, estimates::direct_reduce_scatter, equal_hosts},
                      entry{dissemination, dissemination_reduce_scatter, estimates::dissemination_of_shares}};
  } else if constexpr (Kind == collective::allgather) {
    return std::array{entry{direct, direct_allgather, estimates::direct_move, equal_hosts},
                      entry{dissemination, bruck_allgather, estimates::tree_of_shares, equal_hosts}};
  } else if constexpr (Kind == collective::gather) {
    return std::array{entry{direct, direct_gather, estimates::direct_move},
                      entry{binomial, binomial_gather, estimates::tree_of_shares}};
  } else if constexpr (Kind == collective::scatter) {
    return std::array{entry{direct, direct_scatter, estimates::direct_move},
                      entry{binomial, binomial_scatter, estimates::tree_of_shares}};
  } else {
    static_assert(Kind == collective::alltoall);
    return std::array{entry{direct, direct_alltoall, estimates::direct_move},
                      entry{dissemination, bruck_alltoall, estimates::bruck_alltoall}};
  }
}

// The same list, after a check that `has_algorithm` agrees with it.
template <collective Kind>
constexpr auto checked_schedules() {
  constexpr auto all = list_schedules<Kind>();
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
inline constexpr auto schedules_for = checked_schedules<Kind>();

}  // namespace rondo::detail
