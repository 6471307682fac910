// What a communicator knows of the one that it was split, shrunk or grown from.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <rondo/control/comm_state.hpp>
#include <rondo/core/user_arguments.hpp>
#include <vector>

namespace rondo::detail {

struct parent_info {
  parent_info() = default;

  parent_info(const comm_state& child, const comm_state& parent, std::uint64_t common_call = 0)
      : last_common_call{common_call} {
    std::vector<int> in_parent(static_cast<std::size_t>(std::ranges::max(parent.members())) + 1);
    for (int rank = 0; rank < parent.size; ++rank) in_parent[static_cast<std::size_t>(parent.in_job(rank))] = rank;
    for (const int job_rank : child.members()) previous_ranks.push_back(in_parent[static_cast<std::size_t>(job_rank)]);
  }

  static parent_info after_growing(int members, int size) {
    parent_info info;
    info.previous_ranks.assign(static_cast<std::size_t>(size), no_rank);
    std::iota(info.previous_ranks.begin(), info.previous_ranks.begin() + members, 0);
    return info;
  }

  std::vector<int> previous_ranks;
  std::uint64_t last_common_call = 0;
  std::uint64_t place_of_error = 0;  // a hash of how far the parent had come when it was shrunk
  int futile_shrinks = 0;            // how many shrinks in a row have lost no rank and answered an error at that place
};

}  // namespace rondo::detail
