// How `automatic` chooses among UCX, libfabric and TCP. It takes a library only if every rank has hardware for it.
#pragma once

#include <memory>
#include <rondo/os/rdma_adapters.hpp>
#include <rondo/transport/fabric/startup/memory_hooks.hpp>
#include <rondo/transport/network_registry.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

// The registered networks that suit this host's adapters, best first, such as "ucx,ofi". Each rank publishes this at
// start-up. UCX is made for InfiniBand and RoCE, and libfabric drives every kind of adapter.
[[gnu::cold]] inline std::string list_candidate_networks() {
  bool for_ucx = false;
  bool for_libfabric = false;
  for (const os::rdma_adapter& adapter : os::list_rdma_adapters()) {
    if (!adapter.limitation.empty()) continue;
    for_libfabric |= adapter.prefers_libfabric;
    for_ucx |= !adapter.prefers_libfabric;
  }
  std::string list;
  const auto add = [&](bool suits, std::string_view name) {
    if (suits && find_network(name).make != nullptr) list += text(list.empty() ? "" : ",", name);
  };
  // Beside a libfabric that the program has loaded, UCX would have to do without its registration cache.
  const bool libfabric_first = for_libfabric || (os::library::loaded(libfabric_file) && !os::library::loaded(ucx_file));
  add(libfabric_first && (for_libfabric || for_ucx), "ofi");
  add(for_ucx, "ucx");
  add(for_ucx && !libfabric_first, "ofi");
  return list;
}

// Collective. Opens the first network that is a candidate on every rank and works, or returns null. The reason for
// each rejection goes to `describe`, and to a warning if every candidate fails.
[[gnu::cold]] inline std::unique_ptr<any_transport> select_network(transport::context& job) {
  const wire::peer_table& peers = internals(job).control.ranks();
  std::vector<std::string_view> candidates = split(peers[0].networks, ',');
  for (int rank = 0; rank < job.size(); ++rank) {
    const auto is_missing = [&](std::string_view name) { return peers[rank].networks.find(name) == std::string::npos; };
    const std::size_t dropped = std::erase_if(candidates, is_missing);
    if (dropped != 0) job.remark(text(peers.name(rank), " lacks a network that rank 0 has, or the adapter for it"));
  }
  internals(job).requires_hardware = true;
  std::string problems;
  for (const std::string_view name : candidates) {
    if (name.empty()) continue;
    try {
      return find_network(name).make.load()(job, true);
    } catch (const error& problem) {
      if (problem.code() != errc::transport && problem.code() != errc::mismatch) throw;
      job.remark(problem.message());
      problems += text("\n", problem.message());
    }
  }
  if (!problems.empty() && job.rank() == 0)
    internals(job).config.log(log_level::warning,
                              "this job uses TCP, although its hosts have RDMA adapters" + problems);
  job.remark("RDMA adapters here: " + os::to_string(os::list_rdma_adapters()));
  return nullptr;
}

// Makes a network available to `automatic`. It returns a value so that a header can call it to initialise a variable.
inline bool register_network(std::string_view name, network::maker make) noexcept {
  static constexpr network_selector by_adapters{list_candidate_networks, select_network};
  find_network(name).make = make;
  registered_selector = &by_adapters;
  return true;
}

}  // namespace rondo::detail
