// Lists this host's network interfaces, and selects among them as RONDO_INTERFACE says.
#pragma once

#include <ifaddrs.h>
#include <net/if.h>

#include <memory>
#include <rondo/config/settings.hpp>
#include <rondo/os/socket_address.hpp>
#include <rondo/os/syscall_error.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail::os {

struct interface {
  std::string name;
  address ip;
};

// One entry for each address of each interface that is up, IPv4 first. Link-local IPv6 addresses are left out.
[[gnu::cold]] inline std::vector<interface> list_interfaces() {
  ifaddrs* first = nullptr;
  check(::getifaddrs(&first), "list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner{first, ::freeifaddrs};
  std::vector<interface> found;
  for (const address::kind family : {address::ipv4, address::ipv6})
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      const std::optional<address> ip = address::from(entry->ifa_addr);
      if (ip && ip->family == family && !ip->needs_scope() && (entry->ifa_flags & IFF_UP) != 0)
        found.push_back({.name = entry->ifa_name, .ip = *ip});
    }
  return found;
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
// interfaces are selected. Throws if none is.
[[gnu::cold]] inline std::vector<address> choose_addresses(const std::vector<interface>& all, const setting& rules) {
  std::vector<address> selected;
  std::string existing;
  for (const interface& candidate : all) {
    bool any_inclusion = false;
    bool included = false;
    bool excluded = false;
    for (const std::string_view rule : split(rules.value, ',')) {
      if (rule.starts_with('^')) {
        excluded |= matches(candidate, trimmed(rule.substr(1)), rules);
      } else {
        any_inclusion = true;
        included |= matches(candidate, rule, rules);
      }
    }
    if ((included || !any_inclusion) && !excluded) selected.push_back(candidate.ip);
    existing += text(existing.empty() ? "" : ", ", candidate.name, " ", candidate.ip.to_string());
  }
  if (selected.empty()) rules.refuse(text("no interface matches; this host has ", all.empty() ? "none" : existing));
  return selected;
}

}  // namespace rondo::detail::os
