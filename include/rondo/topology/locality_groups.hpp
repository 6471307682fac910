// Uses the NUMA and cache locality of a host's ranks to group them, and to place their shared memory. Without hwloc no
// locality is known, and neither happens.
#pragma once

#include <algorithm>
#include <array>
#include <rondo/core/locality.hpp>
#include <rondo/core/placement.hpp>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

struct locality_groups {
  placement together{};
  std::string_view level{};  // empty if the host is one flat group
};

// Finds groups of ranks that reduce among themselves first, so that each rank reads fewer remote cache lines. The extra
// steps pay off only on a large host. It takes the finest level that has several groups, each of at least four
// consecutive ranks.
[[gnu::cold]] inline locality_groups find_locality_groups(std::span<const locality> ranks) {
  constexpr std::size_t largest_flat_host = 16;
  constexpr std::array<std::pair<int locality::*, std::string_view>, 3> levels{
      {{&locality::l3, "L3 cache"}, {&locality::numa_node, "NUMA node"}, {&locality::package, "package"}}};
  if (ranks.size() <= largest_flat_host) return {};
  for (const auto& [field, name] : levels) {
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
  return {};
}

// The NUMA node for the shared-memory region that rank `owner` writes: the one that most of its readers are on, since a
// remote write is posted while a remote read stalls. Returns -1 if first-touch placement is as good.
inline int preferred_numa_node(std::span<const locality> ranks, std::size_t owner) {
  const int own = ranks[owner].numa_node;
  const auto readers_on = [&](int node) {
    return std::ranges::count(ranks, node, &locality::numa_node) - (node == own ? 1 : 0);
  };
  if (own < 0 || readers_on(own) == std::ssize(ranks) - 1) return -1;
  int best = own;
  for (const locality& l : ranks)
    if (l.numa_node >= 0 && readers_on(l.numa_node) > readers_on(best)) best = l.numa_node;
  return best;
}

}  // namespace rondo::detail
