// Uses the NUMA and cache locality of a host's ranks to group them, and to place their shared memory. Without hwloc no
// locality is known, and neither happens.
#pragma once

#include <algorithm>
#include <array>
#include <map>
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
