// Uses the NUMA and cache locality of a host's ranks to group them, to shape their tree, and to place their shared
// memory. Without hwloc no locality is known, and only the ranks' numbers count.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <rondo/core/locality.hpp>
#include <rondo/core/placement.hpp>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

// Up to this many ranks, each reads from all the others.
inline constexpr int largest_flat_host = 16;

inline constexpr int max_tree_fan_in = 8;

inline constexpr std::array<std::pair<int locality::*, std::string_view>, 3> locality_levels{
    {{&locality::l3, "L3 cache"}, {&locality::numa_node, "NUMA node"}, {&locality::package, "package"}}};

struct locality_groups {
  placement together{};
  std::string_view level{};  // empty if the host is one flat group
};

// Finds groups of ranks that reduce among themselves first, so that each rank reads fewer remote cache lines. The extra
// steps pay off only on a large host. It takes the finest level that has several groups, each of at least four
// consecutive ranks. If there is none, a very large host is cut by number, and the last group takes the remainder.
[[gnu::cold]] inline locality_groups find_locality_groups(std::span<const locality> ranks) {
  if (std::ssize(ranks) <= largest_flat_host) return {};
  for (const auto& [field, name] : locality_levels) {
    std::vector<int> labels;
    for (const locality& l : ranks) labels.push_back(l.*field);
    bool fit = std::ranges::min(labels) >= 0;
    for (auto first = labels.begin(); fit && first != labels.end();) {
      const std::ptrdiff_t members = std::ranges::count(labels, *first);
      fit = members >= 4 && members < std::ssize(labels) && std::count(first, first + members, *first) == members;
      first += members;
    }
    if (fit) return {placement{std::move(labels)}, name};
  }
  const auto size = static_cast<int>(ranks.size());
  if (size <= 2 * largest_flat_host) return {};
  const int each = size % largest_flat_host == largest_flat_host / 2 ? largest_flat_host / 2 : largest_flat_host;
  std::vector<int> labels(ranks.size());
  for (int rank = 0; int& label : labels) label = std::min(rank++ / each, (size / each) - 1);
  return {placement{std::move(labels)}, "number"};
}

// The lengths of the blocks of ranks at each level of a large host's tree, from 1 to one that covers all. Each is a
// power of two, as the canonical order demands, and has at most eight of the level below. Where ranks share a cache, a
// NUMA node or a package in aligned blocks, a level ends there, so that only one result of a block leaves it.
[[gnu::cold]] inline std::vector<int> tree_spans(std::span<const locality> ranks) {
  const auto size = static_cast<int>(ranks.size());
  if (size <= largest_flat_host) return {};
  std::vector<int> spans{1};
  const auto extend_to = [&](int span) {
    while (spans.back() < span) spans.push_back(std::min(span, max_tree_fan_in * spans.back()));
  };
  for (const auto& [field, name] : locality_levels) {
    unsigned boundaries = 0;
    for (unsigned rank = 1; rank < ranks.size(); ++rank)
      if (ranks[rank].*field != ranks[rank - 1].*field) boundaries |= rank;
    if (const auto aligned = static_cast<int>(boundaries & -boundaries); aligned >= 4) extend_to(aligned);
  }
  extend_to(static_cast<int>(std::bit_ceil(ranks.size())));
  return spans;
}

// The NUMA node for the shared-memory region that each rank writes: the one that most of its readers are on, since a
// remote write is posted while a remote read stalls. It is -1 where first-touch placement is as good.
[[gnu::cold]] inline std::vector<int> preferred_numa_nodes(std::span<const locality> ranks) {
  std::map<int, std::size_t> ranks_on;
  for (const locality& l : ranks)
    if (l.numa_node >= 0) ++ranks_on[l.numa_node];
  std::vector<int> preferred;
  for (const locality& owner : ranks) {
    int best = owner.numa_node;
    if (best < 0 || ranks_on[best] == ranks.size()) {
      best = -1;
    } else {
      std::size_t most_readers = ranks_on[best] - 1;
      for (const auto& [node, readers] : ranks_on) {
        if (node == owner.numa_node || readers <= most_readers) continue;
        best = node;
        most_readers = readers;
      }
    }
    preferred.push_back(best);
  }
  return preferred;
}

}  // namespace rondo::detail
