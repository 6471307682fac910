// The canonical order's tree over an accumulator's parts, in which a `subtree` counts parts in place of ranks.
//
//   16 parts on 3 ranks   [ (0 1 2 3) 4 ]   [ 5 (6 7) (8 9) ]   [ (10 11) (12 13 14 15) ]
#pragma once

#include <algorithm>
#include <bit>
#include <rondo/core/parts.hpp>
#include <rondo/schedule/participants.hpp>
#include <vector>

namespace rondo::detail {

// Whether two subtrees are the children of one node. A right child is the shorter only at the end of the whole tree.
constexpr bool are_siblings(subtree left, subtree right, int total) {
  const bool is_left_child = std::has_single_bit(static_cast<unsigned>(left.ranks)) && (left.first & left.ranks) == 0;
  const bool fits = right.ranks == left.ranks || (right.ranks < left.ranks && right.first + right.ranks == total);
  return is_left_child && fits && right.first == left.first + left.ranks;
}

constexpr subtree parent_of(subtree left, subtree right) { return {left.first, left.ranks + right.ranks}; }

// The largest subtrees that make up a range of parts. There are at most 2 log2(total).
inline std::vector<subtree> subtrees_of(part_range range, int total) {
  std::vector<subtree> found;
  const auto end = static_cast<int>(range.end());
  for (auto at = static_cast<int>(range.first); range.count != 0 && at < end; at += found.back().ranks) {
    const int largest = at == 0 ? total : std::min(at & -at, total - at);
    found.push_back(
        {at, largest <= end - at ? largest : static_cast<int>(std::bit_floor(static_cast<unsigned>(end - at)))});
  }
  return found;
}

}  // namespace rondo::detail
