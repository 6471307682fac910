// Selects the libfabric provider and domain that a rank uses.
#pragma once

#include <algorithm>
#include <array>
#include <rondo/transport/context.hpp>
#include <rondo/transport/fabric/endpoint.hpp>
#include <rondo/transport/ofi/library.hpp>
#include <rondo/wire/connect/interface_choice.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail::ofi {

// The provider's name without utility providers: "verbs" for "verbs;ofi_rxm".
inline std::string_view core_provider(const fi_info& entry) { return split(entry.fabric_attr->prov_name, ';').front(); }

inline bool is_hardware(const fi_info& entry) {
  constexpr std::array<std::string_view, 7> names{"cxi", "efa", "gni", "opx", "psm2", "psm3", "verbs"};
  return std::ranges::count(names, core_provider(entry)) != 0;
}

inline bool is_local(const fi_info& entry) { return core_provider(entry) == "shm" || core_provider(entry) == "sm2"; }

// Lists the providers of reliable, ordered messages with these capabilities. The hints offer every mode that
// `endpoint` can comply with, and each provider reports which of them it requires.
[[gnu::cold]] inline info_list list_providers(const library& fi, std::uint64_t capabilities) {
  const info_list hints{fi.fi_dupinfo(nullptr), fi.fi_freeinfo};
  if (!hints) fi.check(-FI_ENOMEM, "list its providers");
  hints->caps = capabilities;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  hints->domain_attr->mr_mode =
      FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_HMEM | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  fi_info* found = nullptr;
  const int result = fi.fi_getinfo(std::min<std::uint32_t>(fi.fi_version(), FI_VERSION(1, 18)), nullptr, nullptr, 0,
                                   hints.get(), &found);
  if (result != -FI_ENODATA) fi.check(result, "list its providers");
  return {result == 0 ? found : nullptr, fi.fi_freeinfo};
}

// The penalties of an entry that is only a last resort, and of one that cannot work.
inline constexpr std::size_t poor = 1000, unusable = 3 * poor;

// Ranks an entry. Lower is better, and libfabric's own order breaks ties. A provider over IP has an entry for every
// interface, and between hosts only those in `outward`, which rondo's TCP would use, are acceptable.
[[gnu::cold]] inline std::size_t penalty(const fi_info& entry, bool one_host, bool as_threads,
                                         const std::vector<os::interface>& outward) {
  const std::uint64_t tags = entry.ep_attr->mem_tag_format;
  if (tags != 0 && tags >> (tag_bits - 1) == 0) return unusable;
  if (is_hardware(entry)) return 0;
  if (is_local(entry)) return one_host && !as_threads ? 1 : 2 * poor;
  const bool over_ip = entry.addr_format >= FI_SOCKADDR && entry.addr_format <= FI_SOCKADDR_IN6;
  const auto ip = os::address::from(over_ip ? static_cast<const sockaddr*>(entry.src_addr) : nullptr);
  if (!ip || ip->link_local()) return ip && !one_host ? unusable : poor;
  const auto known = std::ranges::find(outward, ip->at(0), &os::interface::ip);
  if (one_host && !ip->loopback()) return poor;
  if (one_host) return ip->family == os::address::ipv4 ? 2 : 3;
  return known == outward.end() ? unusable : 2 + static_cast<std::size_t>(known - outward.begin());
}

// Returns the entry with the lowest penalty, or null if none can work. If a host has several EFA or Slingshot adapters,
// its ranks are assigned to them round-robin.
[[gnu::cold]] inline const fi_info* best_provider(const fi_info* all, const transport::context& job) {
  const placement& hosts = internals(job).hosts;
  const std::vector<os::interface> outward = wire::outward_interfaces(internals(job).config);
  const bool as_threads = internals(job).control.ranks().shares_process();
  const auto penalty_of = [&](const fi_info* entry) { return penalty(*entry, hosts.one_host(), as_threads, outward); };
  const fi_info* best = all;
  for (const fi_info* entry = all; entry != nullptr; entry = entry->next)
    if (penalty_of(entry) < penalty_of(best)) best = entry;
  if (best == nullptr || penalty_of(best) == unusable) return nullptr;
  if (core_provider(*best) != "efa" && core_provider(*best) != "cxi") return best;

  std::vector<const fi_info*> adapters;
  const auto domain_of = [](const fi_info* entry) { return std::string_view{entry->domain_attr->name}; };
  for (const fi_info* entry = best; entry != nullptr; entry = entry->next)
    if (core_provider(*entry) == core_provider(*best) && std::ranges::count(adapters, domain_of(entry), domain_of) == 0)
      adapters.push_back(entry);
  return adapters[static_cast<std::size_t>(hosts.local_rank(job.rank())) % adapters.size()];
}

// The providers that libfabric was built with, for an error message.
inline std::string built_in_providers(const library& fi) {
  fi_info* found = nullptr;
  if (fi.fi_getinfo(fi.fi_version(), nullptr, nullptr, FI_PROV_ATTR_ONLY, nullptr, &found) != 0) return "none";
  const info_list all{found, fi.fi_freeinfo};
  std::string names;
  for (const fi_info* entry = found; entry != nullptr; entry = entry->next)
    if (!core_provider(*entry).starts_with("ofi_")) names += text(names.empty() ? "" : ", ", core_provider(*entry));
  return names.empty() ? "none" : names;
}

}  // namespace rondo::detail::ofi
