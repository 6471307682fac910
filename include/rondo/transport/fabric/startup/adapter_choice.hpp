// Decides which of a host's RDMA adapters a rank uses: those that RONDO_INTERFACE allows, of those the fast ones, and
// of those its share of the nearest.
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

// The names of the adapters whose side of the machine the processors in `affinity` are on, or of all if there is none.
inline std::vector<std::string> nearest_adapters(const std::vector<os::rdma_adapter>& adapters,
                                                 const std::string& affinity) {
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

// The names of the adapters for the rank that has the affinity mask `affinities[own]`; the other masks are those of its
// host's other ranks. Adapters that are equally near are divided evenly among the ranks that they are near to.
[[gnu::cold]] inline std::vector<std::string> share_of_adapters(std::vector<os::rdma_adapter> adapters,
                                                                const std::vector<std::string>& affinities,
                                                                std::size_t own) {
  if (adapters.empty()) return {};
  const auto is_limited = [](const os::rdma_adapter& adapter) { return !adapter.limitation.empty(); };
  if (!std::ranges::all_of(adapters, is_limited)) std::erase_if(adapters, is_limited);
  // A fast adapter on the other socket is better than the storage network's on this one.
  const int fastest = std::ranges::max(adapters, {}, &os::rdma_adapter::gigabits).gigabits;
  std::erase_if(adapters, [&](const os::rdma_adapter& each) { return fastest != 0 && each.gigabits * 2 <= fastest; });

  const std::vector<std::string> nearest = nearest_adapters(adapters, affinities[own]);
  const auto shares_them = [&](const std::string& affinity) { return nearest_adapters(adapters, affinity) == nearest; };
  const std::ptrdiff_t place =
      std::count_if(affinities.begin(), affinities.begin() + static_cast<std::ptrdiff_t>(own), shares_them);
  const std::ptrdiff_t sharers = std::ranges::count_if(affinities, shares_them);
  const std::ptrdiff_t first = place * std::ssize(nearest) / sharers;
  return {nearest.begin() + first, nearest.begin() + std::max(first + 1, (place + 1) * std::ssize(nearest) / sharers)};
}

// The names of this rank's adapters, among those that its library can drive.
[[gnu::cold]] inline std::vector<std::string> choose_adapters(const transport::context& job,
                                                              std::vector<os::rdma_adapter> drivable) {
  const transport_context& own = internals(job);
  std::vector<std::string> affinities;
  for (const int rank : own.hosts.host_ranks(job.rank())) affinities.push_back(own.control.ranks()[rank].affinity);
  return share_of_adapters(allowed_adapters(std::move(drivable), own.config.interface, os::list_interfaces()),
                           affinities, static_cast<std::size_t>(own.hosts.local_rank(job.rank())));
}

}  // namespace rondo::detail
