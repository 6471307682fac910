// Decides which of a host's RDMA adapters a rank uses: those that RONDO_INTERFACE allows, of those the fast ones, and
// of those its share of the nearest to its GPU, or else to its processors.
#pragma once

#include <algorithm>
#include <rondo/os/network_interfaces.hpp>
#include <rondo/os/rdma_adapters.hpp>
#include <rondo/transport/context.hpp>
#include <string>
#include <vector>

namespace rondo::detail {

// A rule applies to an adapter by its own name, or by the name or address of one of its interfaces. Rules that name no
// adapter at all are taken to be meant for TCP, as when start-up has a network of its own. Exclusions always hold.
[[gnu::cold]] inline std::vector<os::rdma_adapter> allowed_adapters(std::vector<os::rdma_adapter> adapters,
                                                                    const setting& rules,
                                                                    const std::vector<os::interface>& addresses) {
  if (rules.value.empty()) return adapters;
  const auto any_alias = [&](const os::rdma_adapter& adapter, auto holds) {
    std::vector<os::interface> aliases{{.name = adapter.name, .ip = {}}};
    for (const std::string& name : adapter.interfaces) aliases.push_back({.name = name, .ip = {}});
    for (const os::interface& each : addresses)
      if (std::ranges::count(adapter.interfaces, each.name) != 0) aliases.push_back(each);
    return std::ranges::any_of(aliases, holds);
  };
  const setting exclusions = os::exclusions_of(rules);
  std::erase_if(adapters, [&](const os::rdma_adapter& adapter) {
    return any_alias(adapter, [&](const os::interface& alias) { return !os::selecting_rule(alias, exclusions); });
  });
  const auto is_unnamed = [&](const os::rdma_adapter& adapter) {
    return !any_alias(adapter,
                      [&](const os::interface& alias) { return os::selecting_rule(alias, rules).has_value(); });
  };
  if (!std::ranges::all_of(adapters, is_unnamed)) std::erase_if(adapters, is_unnamed);
  return adapters;
}

// Where a rank's data lies.
struct rank_position {
  std::string affinity;  // a mask of its processors, or of those on its GPU's side of the machine
  std::string gpu_pci_path{};
};

inline rank_position position_of(const std::string& affinity, std::string_view gpu_bus,
                                 std::string_view sysfs = "/sys") {
  const std::string path = gpu_bus.empty() ? "" : os::pci_path(text(sysfs, "/bus/pci/devices/", keyword(gpu_bus)));
  if (path.empty()) return {affinity};
  return {os::parse_processor_mask(os::read_file(path + "/local_cpus")), path};
}

// The names of the adapters that share the most PCI bridges with the rank's GPU. Of those it takes the ones on the
// rank's side of the machine, or all if there is none.
inline std::vector<std::string> nearest_adapters(std::vector<os::rdma_adapter> adapters, const rank_position& rank) {
  const auto bridges = [&](const os::rdma_adapter& each) {
    return os::shared_pci_bridges(rank.gpu_pci_path, each.pci_path);
  };
  const int most = bridges(std::ranges::max(adapters, {}, bridges));
  std::erase_if(adapters, [&](const os::rdma_adapter& each) { return bridges(each) < most; });
  const std::string& affinity = rank.affinity;
  std::vector<std::string> all;
  std::vector<std::string> nearest;
  for (const os::rdma_adapter& adapter : adapters) {
    all.push_back(adapter.name);
    bool is_near = false;
    for (std::size_t i = 0; i < std::min(affinity.size(), adapter.local_processors.size()); ++i)
      is_near |= (affinity[i] & adapter.local_processors[i]) != 0;
    if (is_near) nearest.push_back(adapter.name);
  }
  return nearest.empty() ? all : nearest;
}

// The names of the adapters for the rank at `positions[own]`; the other positions are those of its
// host's other ranks. Adapters that are equally near are divided evenly among the ranks that they are near to.
[[gnu::cold]] inline std::vector<std::string> share_of_adapters(std::vector<os::rdma_adapter> adapters,
                                                                const std::vector<rank_position>& positions,
                                                                std::size_t own) {
  if (adapters.empty()) return {};
  const auto is_limited = [](const os::rdma_adapter& adapter) { return !adapter.limitation.empty(); };
  if (!std::ranges::all_of(adapters, is_limited)) std::erase_if(adapters, is_limited);
  // A fast adapter on the other socket is better than the storage network's on this one.
  const int fastest = std::ranges::max(adapters, {}, &os::rdma_adapter::gigabits).gigabits;
  std::erase_if(adapters, [&](const os::rdma_adapter& each) { return fastest != 0 && each.gigabits * 2 <= fastest; });

  const std::vector<std::string> nearest = nearest_adapters(adapters, positions[own]);
  const auto shares_them = [&](const rank_position& other) { return nearest_adapters(adapters, other) == nearest; };
  const std::ptrdiff_t place =
      std::count_if(positions.begin(), positions.begin() + static_cast<std::ptrdiff_t>(own), shares_them);
  const std::ptrdiff_t sharers = std::ranges::count_if(positions, shares_them);
  const std::ptrdiff_t first = place * std::ssize(nearest) / sharers;
  return {nearest.begin() + first, nearest.begin() + std::max(first + 1, (place + 1) * std::ssize(nearest) / sharers)};
}

// The names of this rank's adapters, among those that its library can drive.
[[gnu::cold]] inline std::vector<std::string> choose_adapters(const transport::context& job,
                                                              std::vector<os::rdma_adapter> drivable) {
  const transport_context& own = internals(job);
  std::vector<rank_position> positions;
  for (const int rank : own.hosts.host_ranks(job.rank()))
    positions.push_back(position_of(own.control.ranks()[rank].affinity, own.control.ranks()[rank].gpu_bus));
  return share_of_adapters(allowed_adapters(std::move(drivable), own.config.interface, os::list_interfaces()),
                           positions, static_cast<std::size_t>(own.hosts.local_rank(job.rank())));
}

}  // namespace rondo::detail
