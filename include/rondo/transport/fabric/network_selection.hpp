// Offering a network to `automatic`, which takes it if every rank has hardware for it.
#pragma once

#include <memory>
#include <rondo/os/rdma_adapters.hpp>
#include <rondo/transport/fabric/memory_hooks.hpp>
#include <rondo/transport/network_registry.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

// For a rank's card: "ucx,ofi" or the like, best first. UCX is made for InfiniBand and RoCE, and libfabric drives all.
[[gnu::cold]] inline std::string list_candidate_networks() {
  bool for_ucx = false;
  bool for_libfabric = false;
  for (const os::rdma_adapter& a : os::list_rdma_adapters())
    (a.prefers_libfabric ? for_libfabric : for_ucx) |= a.limitation.empty();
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

// Collective. The first network that every rank finds promising and that works, or null.
[[gnu::cold]] inline std::unique_ptr<any_transport> select_network(transport::context& job) {
  const wire::peer_table& peers = context_access::control(job).ranks();
  std::vector<std::string_view> candidates = split(peers[0].networks, ',');
  for (int rank = 0; rank < job.size(); ++rank)
    if (std::erase_if(candidates, [&](auto name) { return peers[rank].networks.find(name) == std::string::npos; }) != 0)
      job.remark(text(peers.name(rank), " lacks a network that rank 0 has, or the adapter for it"));
  context_access::requires_hardware(job) = true;
  for (const std::string_view name : candidates) try {
      if (!name.empty()) return find_network(name).make.load()(job, true);
    } catch (const error& problem) {
      if (problem.code() != errc::transport && problem.code() != errc::mismatch) throw;
      job.remark(problem.message());
    }
  job.remark("RDMA adapters here: " + os::to_string(os::list_rdma_adapters()));
  return nullptr;
}

inline bool register_network(std::string_view name, network::maker make) noexcept {
  static constexpr network_selector by_adapters{list_candidate_networks, select_network};
  find_network(name).make = make;
  registered_selector = &by_adapters;
  return true;
}

}  // namespace rondo::detail
