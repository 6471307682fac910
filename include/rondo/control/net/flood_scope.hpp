// Which ranks forward a communicator's gossip. Its members need not be neighbours in the mesh, so the scope is the
// members and the ranks on a few routes between them: about m log2 n ranks for m members, whatever the job's size n.
//
//   a ring, in the order of the job's ranks    no two of its routes share a rank, so losing one rank cuts nobody off
//   a binomial tree                            which keeps the number of hops logarithmic
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

namespace rondo::detail {

// Ranks of the job, in ascending order. It is empty, which stands for the whole job, if it would be half of that.
[[gnu::cold]] inline std::vector<int> flood_scope(std::vector<int> members, int job_size) {
  if (2 * std::ssize(members) >= job_size) return {};
  std::ranges::sort(members);
  std::vector<int> scope;
  const auto add_route = [&](int from, int to) {
    for (auto rest = static_cast<unsigned>((to - from + job_size) % job_size); rest != 0; rest -= std::bit_floor(rest))
      scope.push_back((to - static_cast<int>(rest) + job_size) % job_size);
  };
  for (std::size_t i = 0; i < members.size(); ++i) {
    add_route(members[i], members[(i + 1) % members.size()]);
    add_route(members[i & (i - 1)], members[i]);
  }
  std::ranges::sort(scope);
  // NOLINTNEXTLINE(modernize-use-ranges): Clang 15 cannot compile the subrange that it returns
  scope.erase(std::unique(scope.begin(), scope.end()), scope.end());
  return 2 * std::ssize(scope) >= job_size ? std::vector<int>{} : scope;
}

}  // namespace rondo::detail
