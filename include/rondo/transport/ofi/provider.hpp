// Selects the libfabric provider and domain that a rank uses.
#pragma once

#include <algorithm>
#include <rondo/transport/fabric/endpoint.hpp>
#include <rondo/transport/fabric/startup/adapter_choice.hpp>
#include <rondo/transport/ofi/library.hpp>
#include <rondo/wire/connect/interface_choice.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail::ofi {

// The provider's name without utility providers: "verbs" for "verbs;ofi_rxm".
inline std::string_view core_provider(const fi_info& entry) { return split(entry.fabric_attr->prov_name, ';').front(); }

inline bool is_local(const fi_info& entry) { return core_provider(entry) == "shm" || core_provider(entry) == "sm2"; }

// ofi_rxm builds reliable datagrams on the connections of verbs or tcp.
inline bool uses_rxm(const fi_info& entry) {
  return std::string_view{entry.fabric_attr->prov_name}.ends_with("ofi_rxm");
}

// Whether to ask for this provider again, without offering to register buffers. EFA takes up that offer although it has
// no need to, and then opens no registration cache. ofi_rxm caches either way, and would not release its own
// registrations if an endpoint were closed in mid-message.
inline bool may_register_by_itself(const fi_info& entry) {
  return (entry.domain_attr->mr_mode & FI_MR_LOCAL) != 0 && !uses_rxm(entry);
}

// Ends the error message if a domain or an endpoint does not open.
inline std::string_view advice_on_opening(const fi_info& entry) {
  if (core_provider(entry) == "cxi")
    return "\nSlingshot needs a VNI from the launcher: try srun --network=single_node_vni, or job_vni to span steps.";
  if (core_provider(entry) == "opx" || core_provider(entry) == "psm2")
    return "\nA rank takes at least two of the adapter's contexts: try fewer ranks on a host.";
  return "";
}

// Lists the providers of reliable, ordered messages with these capabilities. The hints offer every mode that
// `endpoint` can comply with, and each provider reports which of them it requires.
[[gnu::cold]] inline info_list list_providers(const library& fi, std::uint64_t capabilities, bool registers_buffers) {
  const info_list hints{fi.fi_dupinfo(nullptr), fi.fi_freeinfo};
  if (!hints) fi.check(-FI_ENOMEM, "list its providers");
  hints->caps = capabilities;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  hints->domain_attr->mr_mode = (registers_buffers ? FI_MR_LOCAL : 0) | FI_MR_ENDPOINT | FI_MR_HMEM | FI_MR_VIRT_ADDR |
                                FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  fi_info* found = nullptr;
  const int result = fi.fi_getinfo(std::min<std::uint32_t>(fi.fi_version(), FI_VERSION(1, 18)), nullptr, nullptr, 0,
                                   hints.get(), &found);
  if (result != -FI_ENODATA) fi.check(result, "list its providers");
  return {result == 0 ? found : nullptr, fi.fi_freeinfo};
}

class provider_chooser {
 public:
  [[gnu::cold]] explicit provider_chooser(const transport::context& job)
      : job_{job},
        outward_{wire::outward_interfaces(internals(job).config)},
        one_host_{internals(job).hosts.one_host()},
        as_threads_{internals(job).control.ranks().shares_process()} {}

  // psm3 also runs over plain sockets. Its domain then names no RDMA adapter.
  [[nodiscard]] bool is_hardware(const fi_info& entry) const {
    if (core_provider(entry) != "psm3") return is_one_of(core_provider(entry), "cxi efa gni opx psm2 verbs");
    return std::ranges::any_of(adapters_, [&](const os::rdma_adapter& adapter) {
      return std::string_view{entry.domain_attr->name}.find(adapter.name) != std::string_view::npos;
    });
  }

  [[nodiscard]] bool is_iwarp(const fi_info& entry) const {
    const auto adapter = std::ranges::find(adapters_, adapter_of(entry), &os::rdma_adapter::name);
    return adapter != adapters_.end() && adapter->iwarp;
  }

  // Returns the entry with the lowest penalty, or null if none can work. libfabric's own order breaks ties.
  [[gnu::cold]] fi_info* best_of(fi_info* all) const {
    std::vector<os::rdma_adapter> drivable = adapters_;
    std::erase_if(drivable, [&](const os::rdma_adapter& adapter) {
      for (const fi_info* entry = all; entry != nullptr; entry = entry->next)
        if (is_hardware(*entry) && adapter_of(*entry) == adapter.name) return false;
      return true;
    });
    const std::vector<std::string> share = choose_adapters(job_, std::move(drivable));
    const std::string chosen = share.empty() ? "" : share.front();
    fi_info* best = all;
    for (fi_info* entry = all; entry != nullptr; entry = entry->next)
      if (penalty(*entry, chosen) < penalty(*best, chosen)) best = entry;
    return best == nullptr || penalty(*best, chosen) == unusable ? nullptr : best;
  }

 private:
  // The penalties of an entry in software, of one that is only a last resort, and of one that cannot work.
  static constexpr std::size_t software = 10, poor = 1000, unusable = 3 * poor;

  // A domain has its adapter's name, perhaps with a suffix such as "-rdm".
  static std::string_view adapter_of(const fi_info& entry) { return split(entry.domain_attr->name, '-').front(); }

  // A provider over IP has an entry for every address. Between hosts, one in software may take only those that rondo's
  // TCP would use.
  [[nodiscard]] std::size_t penalty(const fi_info& entry, std::string_view chosen_adapter) const {
    const std::uint64_t tags = entry.ep_attr->mem_tag_format;
    if (tags != 0 && tags >> (tag_bits - 1) == 0) return unusable;
    if (is_local(entry)) return one_host_ && !as_threads_ ? software : 2 * poor;
    const bool over_ip = entry.addr_format >= FI_SOCKADDR && entry.addr_format <= FI_SOCKADDR_IN6;
    const auto ip = os::address::from(over_ip ? static_cast<const sockaddr*>(entry.src_addr) : nullptr);
    const auto known = ip ? std::ranges::find(outward_, ip->at(0), &os::interface::ip) : outward_.end();
    if (is_hardware(entry)) {
      // A domain that is no one adapter's leaves the choice to its provider.
      if (std::ranges::count(adapters_, adapter_of(entry), &os::rdma_adapter::name) == 0) return 3;
      if (adapter_of(entry) != chosen_adapter) return unusable;
      if (ip && ip->link_local()) return 2;
      return ip && known == outward_.end() ? 1 : 0;
    }
    if (!ip || ip->link_local()) return ip && !one_host_ ? unusable : poor;
    if (one_host_ && !ip->loopback()) return poor;
    if (one_host_) return software + (ip->family == os::address::ipv4 ? 1 : 2);
    return known == outward_.end() ? unusable : software + 1 + static_cast<std::size_t>(known - outward_.begin());
  }

  const transport::context& job_;
  std::vector<os::rdma_adapter> adapters_ = os::list_rdma_adapters();
  std::vector<os::interface> outward_;
  bool one_host_, as_threads_;
};

// The providers that libfabric offers on this host, for an error message.
inline std::string offered_providers(const library& fi) {
  fi_info* found = nullptr;
  if (fi.fi_getinfo(fi.fi_version(), nullptr, nullptr, FI_PROV_ATTR_ONLY, nullptr, &found) != 0) return "none";
  const info_list all{found, fi.fi_freeinfo};
  std::string names;
  for (const fi_info* entry = found; entry != nullptr; entry = entry->next)
    if (!core_provider(*entry).starts_with("ofi_")) names += text(names.empty() ? "" : ", ", core_provider(*entry));
  return names.empty() ? "none" : names;
}

}  // namespace rondo::detail::ofi
