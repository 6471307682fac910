// Checks that the ranks hold each part of an accumulator, or each element of a distributed array, exactly once.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <rondo/control/comm_state.hpp>
#include <rondo/core/parts.hpp>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

// The ranks that hold anything, in the order of their parts.
inline std::vector<int> holders_in_order(std::span<const part_range> ranges) {
  std::vector<int> holders;
  for (std::size_t rank = 0; rank < ranges.size(); ++rank)
    if (ranges[rank].count != 0) holders.push_back(static_cast<int>(rank));
  std::ranges::sort(holders, {},
                    [&](int rank) { return std::pair{ranges[static_cast<std::size_t>(rank)].first, rank}; });
  return holders;
}

class parts_check {
 public:
  // `ranges` has an entry for each rank. `noun` is "part" or "element".
  [[gnu::cold]] parts_check(const comm_state& comm, std::span<const part_range> ranges, std::uint64_t total,
                            std::string_view noun)
      : comm_{comm}, ranges_{ranges}, total_{total}, noun_{noun} {
    std::uint64_t covered = 0;
    int furthest = nobody;
    for (const int rank : holders_in_order(ranges)) {
      const part_range held = ranges[static_cast<std::size_t>(rank)];
      if (held.first > covered) note("no rank has", covered, held.first, furthest, rank);
      if (held.first < covered) note("two ranks have", held.first, std::min(covered, held.end()), furthest, rank);
      if (held.end() > covered) furthest = rank;
      covered = std::max(covered, held.end());
    }
    if (covered < total) note("no rank has", covered, total, furthest, nobody);
  }

  [[nodiscard]] bool passed() const { return faults_ == 0; }

  // It blames the ranks on both sides of each fault, or all ranks if none holds anything.
  [[nodiscard, gnu::cold]] error mismatch(std::string_view call) const {
    std::vector<int> blamed{ranks_.begin(), ranks_.end()};
    for (int rank = 0; ranks_.empty() && rank < comm_.size; ++rank) blamed.push_back(rank);
    return {errc::mismatch,
            text("ranks disagree on their ", noun_, "s in ", call, lines_,
                 faults_ > max_lines ? text("\n  and ", faults_ - max_lines, " more") : "", "\nEach of the ", total_,
                 " ", noun_, "s must be on exactly one rank."),
            std::move(blamed)};
  }

 private:
  static constexpr int nobody = -1;
  static constexpr std::size_t max_lines = 8;

  // "part 4" or "parts 4 to 6"
  [[nodiscard]] std::string listed(std::uint64_t first, std::uint64_t end) const {
    return end - first == 1 ? text(noun_, " ", first) : text(noun_, "s ", first, " to ", end - 1);
  }

  void note(std::string_view fault, std::uint64_t first, std::uint64_t end, int before, int after) {
    std::string line = text("\n  ", fault, " ", listed(first, end));
    for (const int rank : {before, after}) {
      if (rank == nobody) continue;
      const part_range held = ranges_[static_cast<std::size_t>(rank)];
      line += text("; ", comm_.name(rank), " has ", listed(held.first, held.end()));
      ranks_.insert(rank);
    }
    if (++faults_ <= max_lines) lines_ += line;
  }

  const comm_state& comm_;
  std::span<const part_range> ranges_;
  std::uint64_t total_;
  std::string_view noun_;
  std::size_t faults_ = 0;
  std::string lines_;
  std::set<int> ranks_;
};

}  // namespace rondo::detail
