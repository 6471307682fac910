// Who takes part in a schedule: single ranks, or hosts that have first reduced what they can.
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

// A host may reduce only whole subtrees, so it brings the largest that its ranks make up. Two hosts of six ranks:
//
//   [ (0 1 2 3) (4 5) ]   [ (6 7) (8 9 10 11) ]
class participant_list {
 public:
  struct participant {
    std::vector<int> members;
    std::vector<subtree> subtrees;
  };

  [[gnu::cold]] explicit participant_list(const placement& hosts) : party_of_(static_cast<std::size_t>(hosts.size())) {
    std::vector<int> changes;  // of host, from rank 0 up to each rank
    for (int rank = 0; rank < ranks(); ++rank) {
      const bool leads = hosts.leader(rank) == rank;
      party_of_[static_cast<std::size_t>(rank)] = leads ? count() : of(hosts.leader(rank));
      if (leads) all_.emplace_back();
      all_[static_cast<std::size_t>(of(rank))].members.push_back(rank);
      changes.push_back(rank == 0 ? 0 : changes.back() + (hosts.same_host(rank - 1, rank) ? 0 : 1));
    }
    for (std::vector<subtree> open{{0, ranks()}}; !open.empty();) {
      const subtree tree = open.back();
      open.pop_back();
      if (changes[static_cast<std::size_t>(tree.first)] ==
          changes[static_cast<std::size_t>(tree.first + tree.ranks) - 1]) {
        all_[static_cast<std::size_t>(of(tree.first))].subtrees.push_back(tree);
      } else {
        open.push_back(tree.right());
        open.push_back(tree.left());
      }
    }
    consecutive = changes.back() == count() - 1;
    for (const participant& p : all_) {
      smallest = std::min(smallest, p.members.size());
      largest = std::max(largest, p.members.size());
      most_subtrees = std::max(most_subtrees, p.subtrees.size());
      any_folded |= p.subtrees.size() < p.members.size();
    }
    regular = most_subtrees == 1 && static_cast<std::size_t>(first_rank(count() - 1)) == (all_.size() - 1) * largest;
  }

  [[gnu::cold]] static participant_list single_ranks(int size) {
    std::vector<int> apart(static_cast<std::size_t>(size));
    std::iota(apart.begin(), apart.end(), 0);
    return participant_list{placement{std::move(apart)}};
  }

  [[nodiscard]] int count() const { return static_cast<int>(all_.size()); }
  [[nodiscard]] int ranks() const { return static_cast<int>(party_of_.size()); }
  [[nodiscard]] int of(int rank) const { return party_of_[static_cast<std::size_t>(rank)]; }
  [[nodiscard]] const participant& operator[](int index) const { return all_[static_cast<std::size_t>(index)]; }

  // For consecutive parties. Past the last there is the number of ranks.
  [[nodiscard]] int first_rank(int index) const { return index < count() ? (*this)[index].members.front() : ranks(); }

  // Whether the fold of `length` parties from `first` has been through the operator.
  [[nodiscard]] bool several_ranks(int first, int length) const {
    return first_rank(first + length) - first_rank(first) > 1;
  }

  bool consecutive = true;
  bool regular = true;  // the canonical order of the parties is that of their ranks
  bool any_folded = false;
  std::size_t smallest = max_ranks, largest = 0, most_subtrees = 0;

 private:
  std::vector<int> party_of_;
  std::vector<participant> all_;
};

}  // namespace rondo::detail
