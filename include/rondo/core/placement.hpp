// Which ranks share a host.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

namespace rondo::detail {

inline constexpr int max_ranks = 1 << 20;

// A host is a set of ranks that can share memory. It is identified by its lowest rank, the leader.
class placement {
 public:
  placement() = default;

  // There is one label for each rank, and ranks with equal labels are on one host. No label may be negative.
  explicit placement(std::vector<int> labels) : leaders_{std::move(labels)} {
    std::vector<int> first_with(static_cast<std::size_t>(std::ranges::max(leaders_)) + 1, max_ranks);
    for (int rank = 0; int& label : leaders_) {
      int& first = first_with[static_cast<std::size_t>(label)];
      label = first = std::min(first, rank++);
    }
  }

  [[nodiscard]] int size() const { return static_cast<int>(leaders_.size()); }
  [[nodiscard]] int leader(int rank) const { return leaders_[static_cast<std::size_t>(rank)]; }
  [[nodiscard]] bool same_host(int a, int b) const { return leader(a) == leader(b); }
  [[nodiscard]] bool one_host() const { return std::ranges::max(leaders_) == 0; }

  // The ranks on that rank's host, in ascending order.
  [[nodiscard]] std::vector<int> host_ranks(int rank) const {
    std::vector<int> ranks;
    for (int other = 0; other < size(); ++other)
      if (same_host(rank, other)) ranks.push_back(other);
    return ranks;
  }

  // The placement of some of the ranks, which are numbered anew by their places in the list.
  [[nodiscard]] placement subset(std::vector<int> members) const {
    for (int& rank : members) rank = leader(rank);
    return placement{std::move(members)};
  }

  [[nodiscard]] int local_size(int rank) const { return count_on_host(rank, size()); }
  [[nodiscard]] int local_rank(int rank) const { return count_on_host(rank, rank); }

 private:
  [[nodiscard]] int count_on_host(int rank, int below) const {
    return static_cast<int>(std::count(leaders_.begin(), leaders_.begin() + below, leader(rank)));
  }

  std::vector<int> leaders_{0};
};

}  // namespace rondo::detail
