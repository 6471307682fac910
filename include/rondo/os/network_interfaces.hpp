// Lists this host's network interfaces with their speeds, and selects among them as RONDO_INTERFACE says.
#pragma once

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <rondo/config/settings.hpp>
#include <rondo/os/descriptor.hpp>
#include <rondo/os/rdma_adapters.hpp>
#include <rondo/os/socket_address.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail::os {

struct interface {
  std::string name;
  address ip;
  int prefix_bits = 0;
  bool is_tunnel = false;  // a point-to-point device, such as a VPN's

  [[nodiscard]] bool on_link(const address& other) const { return other.within(ip, prefix_bits); }
};

// One entry for each address of each interface that is up, IPv4 first.
[[gnu::cold]] inline std::vector<interface> list_interfaces() {
  ifaddrs* first = nullptr;
  check(::getifaddrs(&first), "list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner{first, ::freeifaddrs};
  std::vector<interface> found;
  for (const address::kind family : {address::ipv4, address::ipv6})
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      const std::optional<address> ip = address::from(entry->ifa_addr);
      if (!ip || ip->family != family || (entry->ifa_flags & IFF_UP) == 0) continue;
      interface& added = found.emplace_back(
          interface{.name = entry->ifa_name, .ip = *ip, .is_tunnel = (entry->ifa_flags & IFF_POINTOPOINT) != 0});
      for (const std::uint8_t byte : address::from(entry->ifa_netmask).value_or(address{}).bytes)
        added.prefix_bits += std::popcount(byte);
    }
  return found;
}

// Null unless one of `all` has that address.
inline const interface* find_interface(const std::vector<interface>& all, const address& ip) {
  const auto found = std::ranges::find_if(all, [&](const interface& each) { return each.ip.same_ip(ip); });
  return found == all.end() ? nullptr : &*found;
}

// Gives a link-local address that has no zone one copy for each interface by which it might be reached.
inline std::vector<address> with_zones(const std::vector<address>& addresses, const std::vector<interface>& all) {
  std::vector<address> usable;
  for (address each : addresses) {
    if (!each.link_local() || each.zone != 0) {
      usable.push_back(each);
      continue;
    }
    for (const interface& own : all) {
      each.zone = own.ip.zone;
      if (own.ip.link_local() && std::ranges::count(usable, each) == 0) usable.push_back(each);
    }
  }
  return usable;
}

// A link's speed in Mbit/s, or 0 if it is unknown. The number that a veth, a bridge or a tunnel reports says nothing
// about any wire, so only cards count, and the bonds and VLANs that are made of them.
[[gnu::cold]] inline std::uint32_t link_speed(const std::string& name) {
  const auto socket = descriptor::from([] { return ::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  const auto ask = [&](void* command) {
    ifreq request{};
    name.copy(static_cast<char*>(request.ifr_name), IFNAMSIZ - 1);
    request.ifr_data = static_cast<char*>(command);
    return ::ioctl(socket.get(), SIOCETHTOOL, &request) == 0;
  };
  ethtool_drvinfo device{};
  device.cmd = ETHTOOL_GDRVINFO;
  ethtool_cmd link{};
  link.cmd = ETHTOOL_GSET;
  if (!ask(&device) || !ask(&link)) return 0;
  const std::string_view driver = static_cast<const char*>(device.driver);
  const std::string_view bus = static_cast<const char*>(device.bus_info);
  const bool made_of_cards = is_one_of(driver, "bonding team macvlan ipvlan") || driver.starts_with("802.1Q");
  const bool is_card = !bus.empty() && !is_one_of(bus, "N/A tun tap");
  const std::uint32_t speed = ethtool_cmd_speed(&link);
  constexpr std::uint32_t unknown = ~0U;
  return (is_card || made_of_cards) && speed != unknown ? speed : 0;
}

// `rule` is an interface's name, a prefix followed by '*', an address, or a CIDR block. Errors are reported against
// `source`.
inline bool matches(const interface& candidate, std::string_view rule, const setting& source) {
  const std::vector<std::string_view> parts = split(rule, '/');
  const std::optional<address> network = address::parse(parts.front());
  if (rule.empty()) source.refuse("it has an empty entry");
  if (!network && parts.size() == 1)
    return rule.ends_with('*') ? candidate.name.starts_with(rule.substr(0, rule.size() - 1)) : candidate.name == rule;
  const int width = network && network->family == address::ipv4 ? 32 : 128;
  const std::optional<int> bits = parts.size() == 1 ? width : parse_int(parts.back(), 0, width);
  if (!network || !bits || parts.size() > 2)
    source.refuse(text(in_quotes(rule), " is no CIDR like 10.0.0.0/8 or fd00::/64"));
  return candidate.ip.within(*network, *bits);
}

// Applies a list of rules such as "ib*,10.0.0.0/8,^docker0", where ^ excludes. If there are only exclusions, all other
// interfaces are selected. Returns the position of the first rule that selects `candidate`, or nothing.
inline std::optional<int> selecting_rule(const interface& candidate, const setting& rules) {
  if (rules.value.empty()) return 0;
  int inclusions = 0;
  std::optional<int> first;
  bool excluded = false;
  for (const std::string_view rule : split(rules.value, ',')) {
    if (rule.starts_with('^')) {
      excluded |= matches(candidate, trimmed(rule.substr(1)), rules);
      continue;
    }
    if (matches(candidate, rule, rules) && !first) first = inclusions;
    ++inclusions;
  }
  if (excluded) return std::nullopt;
  return inclusions == 0 ? 0 : first;
}

// The same rules with no effect but that of their exclusions.
inline setting exclusions_of(setting rules) {
  rules.value += ",*";
  return rules;
}

// The interfaces that the rules select. If they select none, but name RDMA adapters, then those adapters' interfaces.
[[gnu::cold]] inline std::vector<interface> allowed_interfaces(const std::vector<interface>& all,
                                                               const setting& rules) {
  std::vector<interface> selected;
  for (const interface& candidate : all)
    if (selecting_rule(candidate, rules)) selected.push_back(candidate);
  if (!selected.empty() || rules.value.empty()) return selected;
  std::vector<std::string> of_adapters;
  for (const rdma_adapter& adapter : list_rdma_adapters())
    if (selecting_rule({.name = adapter.name, .ip = {}}, rules))
      of_adapters.insert(of_adapters.end(), adapter.interfaces.begin(), adapter.interfaces.end());
  for (const interface& candidate : all)
    if (std::ranges::count(of_adapters, candidate.name) != 0 && selecting_rule(candidate, exclusions_of(rules)))
      selected.push_back(candidate);
  return selected;
}

// The same, but it throws if there are rules, and they select nothing.
[[gnu::cold]] inline std::vector<interface> choose_interfaces(const std::vector<interface>& all, const setting& rules) {
  std::vector<interface> selected = allowed_interfaces(all, rules);
  if (!selected.empty() || rules.value.empty()) return selected;
  std::string existing;
  for (const interface& each : all) existing += text(existing.empty() ? "" : ", ", each.name, " ", each.ip.to_string());
  for (const rdma_adapter& adapter : list_rdma_adapters()) {
    const bool has_address = std::ranges::any_of(
        all, [&](const interface& each) { return std::ranges::count(adapter.interfaces, each.name) != 0; });
    existing += text(existing.empty() ? "" : ", ", "the RDMA adapter ", adapter.name,
                     has_address ? "" : " (it has no IP address, so name an interface too)");
  }
  rules.refuse(text("no interface matches; this host has ", existing.empty() ? "none" : existing));
}

}  // namespace rondo::detail::os
