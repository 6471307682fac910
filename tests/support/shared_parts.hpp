// Ways to share numbered parts among ranks, and seeded parts with the oracle's sum of them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <random>
#include <rondo/core/parts.hpp>
#include <span>
#include <vector>

#include "support/oracle.hpp"

namespace test {

using rondo::detail::part_range;

// The longer ranges are spread out, or with `longer_first` are those of the first ranks.
inline std::vector<part_range> even_ranges(int ranks, std::uint64_t total, bool longer_first = false) {
  const auto n = static_cast<std::uint64_t>(ranks);
  const auto start = [&](std::uint64_t r) {
    return longer_first ? (r * (total / n)) + std::min(r, total % n) : r * total / n;
  };
  std::vector<part_range> ranges;
  ranges.reserve(n);
  for (std::uint64_t r = 0; r < n; ++r) ranges.push_back({start(r), start(r + 1) - start(r)});
  return ranges;
}

// Some may be empty, and half the time they are not in the order of the ranks.
inline std::vector<part_range> random_ranges(int ranks, std::uint64_t total, std::mt19937_64& random) {
  std::vector<std::uint64_t> cuts{0, total};
  for (int r = 1; r < ranks; ++r) cuts.push_back(random() % (total + 1));
  std::ranges::sort(cuts);
  std::vector<part_range> ranges;
  for (std::size_t r = 1; r < cuts.size(); ++r) ranges.push_back({cuts[r - 1], cuts[r] - cuts[r - 1]});
  if (random() % 2 == 0) std::ranges::shuffle(ranges, random);
  return ranges;
}

struct parts_case {
  parts_case(oracle::type element, oracle::op operation, std::size_t length, std::vector<part_range> by_rank)
      : type{element}, op{operation}, count{length}, ranges{std::move(by_rank)} {
    for (const part_range& range : ranges) total += range.count;
    for (std::uint64_t part = 0; part < total; ++part)
      parts.push_back(oracle::random_elements(type, count, (total * 1000) + part));
    expected = oracle::reduce(type, op, parts);
  }

  [[nodiscard]] part_range range_of(int rank) const { return ranges.at(static_cast<std::size_t>(rank)); }
  [[nodiscard]] std::span<const oracle::bytes> parts_of(int rank) const {
    return std::span{parts}.subspan(range_of(rank).first, range_of(rank).count);
  }
  [[nodiscard]] bool is_result(std::span<const std::byte> out) const {
    return !oracle::first_difference(type, out, expected);
  }

  oracle::type type;
  oracle::op op;
  std::size_t count;
  std::vector<part_range> ranges;
  std::uint64_t total = 0;
  std::vector<oracle::bytes> parts;
  oracle::bytes expected;
};

// Every element type, with even and random ranges. One case is `long_count` elements long.
inline std::vector<parts_case> parts_cases(int ranks, std::size_t long_count) {
  std::mt19937_64 random{static_cast<std::uint64_t>(ranks)};
  std::vector<parts_case> cases;
  cases.emplace_back(oracle::type::f32, oracle::op::avg, 1001, even_ranges(ranks, 16));
  cases.emplace_back(oracle::type::bf16, oracle::op::avg, 333, even_ranges(ranks, 16));
  cases.emplace_back(oracle::type::f16, oracle::op::sum, 5, even_ranges(ranks, 1));
  cases.emplace_back(oracle::type::f64, oracle::op::sum, 0, even_ranges(ranks, 3));
  cases.emplace_back(oracle::type::f32, oracle::op::sum, long_count, even_ranges(ranks, 7));
  for (unsigned each = 0; each <= static_cast<unsigned>(oracle::type::e5m2); ++each) {
    const auto type = static_cast<oracle::type>(each);
    const oracle::op op = type >= oracle::type::f16 && random() % 2 == 0 ? oracle::op::avg : oracle::op::sum;
    const std::size_t count = 1 + (random() % 200);
    const std::uint64_t total = 1 + (random() % 40);
    cases.emplace_back(type, op, count, random_ranges(ranks, total, random));
  }
  return cases;
}

}  // namespace test
