// A machine's packages, NUMA nodes, caches and devices, read through hwloc. Including this header anywhere in a program
// lets all its communicators use that information. Where hwloc is not installed, they work without it.
#pragma once

#include <algorithm>
#include <rondo/os/host.hpp>
#include <rondo/topology/hwloc_reader.hpp>
#include <span>
#include <string>
#include <vector>

namespace rondo {

// This machine, or the one that HWLOC_XMLFILE describes. Processors go by the kernel's numbers.
class machine {
 public:
  // Throws if hwloc is not installed.
  machine() : layout_{detail::hwloc_reader{}.read()} {}

  // The processors of each core, cache, node or package, with neighbours side by side.
  [[nodiscard]] std::vector<std::vector<int>> parts(machine_level level) const {
    std::vector<std::vector<int>> all;
    for (const detail::machine_layout::part& p : layout_.parts)
      if (p.level == level && !p.members.empty() && std::ranges::count(all, p.members) == 0) all.push_back(p.members);
    return all;
  }

  // The package, NUMA node, L3 cache, NIC and GPU that are nearest to a rank that is bound to `processors`.
  [[nodiscard]] locality locate(std::span<const int> processors) const { return layout_.locate(processors, nullptr); }

 private:
  detail::machine_layout layout_;
};

namespace detail {

inline locality locate_with_hwloc(const std::vector<std::string>& interfaces) {
  hwloc_reader reader;
  if (!reader.installed()) return {};
  const std::string mask = os::affinity_mask();
  std::vector<int> mine;
  for (std::size_t bit = 0; bit < 8 * mask.size(); ++bit)
    if (((mask[bit / 8] >> (bit % 8)) & 1) != 0) mine.push_back(static_cast<int>(bit));
  return reader.read().locate(mine, &interfaces);
}

inline const bool hwloc_offered = (locator = locate_with_hwloc) != nullptr;

}  // namespace detail
}  // namespace rondo
