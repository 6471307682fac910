// How a host's ranks lie among its packages, NUMA nodes and L3 caches. All of it is unknown without hwloc.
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

// Ranks that reduce among themselves first, so that each reads fewer lines from afar. That repays its extra steps only
// on a large host. The finest level is taken whose groups are consecutive ranks, and at least four of them.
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

// Where the pane of rank `owner` should lie: on the NUMA node of most of its readers, since a write to afar is posted
// and a read from afar is waited for. -1 if the first touch is as good.
[[gnu::cold]] inline int preferred_numa_node(std::span<const locality> ranks, std::size_t owner) {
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
