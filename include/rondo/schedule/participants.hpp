// The participants of a schedule: single ranks, or hosts that have first reduced what they can in shared memory.
#pragma once

#include <algorithm>
#include <numeric>
#include <rondo/core/placement.hpp>
#include <rondo/core/reducer.hpp>
#include <vector>

namespace rondo::detail {

// The fold of ranks [first, first + ranks), as a node of the canonical order's tree.
struct subtree {
  int first, ranks;

  bool operator==(const subtree&) const = default;
  [[nodiscard]] subtree left() const { return {first, static_cast<int>(left_size(static_cast<unsigned>(ranks)))}; }
  [[nodiscard]] subtree right() const { return {first + left().ranks, ranks - left().ranks}; }
};

// A host may reduce only whole subtrees, so it contributes the largest that its ranks make up. With two hosts of six
// ranks, each contributes two:
//
//   [ (0 1 2 3) (4 5) ]   [ (6 7) (8 9 10 11) ]
class participant_list {
 public:
  struct participant {
    std::vector<int> members;
    std::vector<subtree> subtrees;
  };

  [[gnu::cold]] explicit participant_list(const placement& hosts)
      : participant_of_(static_cast<std::size_t>(hosts.size())) {
    std::vector<int> host_changes;  // how often the host changes from rank 0 up to each rank
    for (int rank = 0; rank < ranks(); ++rank) {
      const bool leads = hosts.leader(rank) == rank;
      participant_of_[static_cast<std::size_t>(rank)] = leads ? count() : of(hosts.leader(rank));
      if (leads) list_.emplace_back();
      list_[static_cast<std::size_t>(of(rank))].members.push_back(rank);
      host_changes.push_back(rank == 0 ? 0 : host_changes.back() + (hosts.same_host(rank - 1, rank) ? 0 : 1));
    }
    for (std::vector<subtree> pending{{0, ranks()}}; !pending.empty();) {
      const subtree tree = pending.back();
      pending.pop_back();
      if (host_changes[static_cast<std::size_t>(tree.first)] ==
          host_changes[static_cast<std::size_t>(tree.first + tree.ranks) - 1]) {
        list_[static_cast<std::size_t>(of(tree.first))].subtrees.push_back(tree);
      } else {
        pending.push_back(tree.right());
        pending.push_back(tree.left());
      }
    }
    consecutive = host_changes.back() == count() - 1;
    for (const participant& each : list_) {
      smallest = std::min(smallest, each.members.size());
      largest = std::max(largest, each.members.size());
      most_subtrees = std::max(most_subtrees, each.subtrees.size());
      any_folded |= each.subtrees.size() < each.members.size();
    }
    regular = most_subtrees == 1 && static_cast<std::size_t>(first_rank(count() - 1)) == (list_.size() - 1) * largest;
  }

  static participant_list single_ranks(int size) {
    std::vector<int> own_hosts(static_cast<std::size_t>(size));
    std::iota(own_hosts.begin(), own_hosts.end(), 0);
    return participant_list{placement{std::move(own_hosts)}};
  }

  [[nodiscard]] int count() const { return static_cast<int>(list_.size()); }
  [[nodiscard]] int ranks() const { return static_cast<int>(participant_of_.size()); }
  [[nodiscard]] int of(int rank) const { return participant_of_[static_cast<std::size_t>(rank)]; }
  [[nodiscard]] const participant& operator[](int index) const { return list_[static_cast<std::size_t>(index)]; }

  // Only if the participants are consecutive. For the index after the last, it returns the number of ranks.
  [[nodiscard]] int first_rank(int index) const { return index < count() ? (*this)[index].members.front() : ranks(); }

  // Whether `length` participants from `first` have more than one rank, so that their fold is a partial result.
  [[nodiscard]] bool several_ranks(int first, int length) const {
    return first_rank(first + length) - first_rank(first) > 1;
  }

  bool consecutive = true;                        // each participant has consecutive ranks
  bool regular = true;                            // the canonical order of the participants is that of their ranks
  bool any_folded = false;                        // some participant contributes a partial result
  std::size_t smallest = max_ranks, largest = 0;  // numbers of members
  std::size_t most_subtrees = 0;

 private:
  std::vector<int> participant_of_;
  std::vector<participant> list_;
};

}  // namespace rondo::detail
