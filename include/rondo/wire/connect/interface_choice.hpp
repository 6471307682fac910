// Decides which of this host's interfaces a rank offers to its peers and in what order, and over which of a peer's a
// long message may be striped.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <rondo/config/settings.hpp>
#include <rondo/os/socket.hpp>
#include <rondo/wire/contact_info.hpp>
#include <string>
#include <tuple>
#include <vector>

namespace rondo::detail::wire {

struct interface_hints {
  std::string nearest{};                                // the interface nearest to this rank's cores, if that is known
  std::function<std::vector<os::address>()> meeting{};  // resolves the address at which the job meets, if it has one
};

struct offered_interface {
  os::interface device;
  std::uint32_t megabits = 0;
};

// The interfaces, other than loopback, that the settings allow.
inline std::vector<os::interface> outward_interfaces(const settings& config) {
  std::vector<os::interface> found = os::choose_interfaces(os::list_interfaces(), config.interface);
  std::erase_if(found, [](const os::interface& each) { return each.ip.loopback(); });
  return found;
}

// This host's addresses on the network over which it reaches the job's meeting point.
inline std::vector<os::address> addresses_towards(const interface_hints& hints) {
  std::vector<os::address> sources;
  for (const os::address& meeting : hints.meeting ? hints.meeting() : std::vector<os::address>{})
    if (const std::optional<os::address> source = os::source_address_for(meeting)) sources.push_back(*source);
  return sources;
}

// Best first: in the order of RONDO_INTERFACE's rules, then by speed, then the nearest, then those on the network that
// leads to the meeting point. Those are taken to have 10 Gbit/s if their speed is unknown, since they are known to
// work. Every interface has a link-local address, so those count only if the job meets at one, or the host has nothing
// else.
[[gnu::cold]] inline std::vector<offered_interface> rank_interfaces(const settings& config,
                                                                    const interface_hints& hints) {
  constexpr std::size_t max_offered = 16;
  const std::vector<os::interface> outward = outward_interfaces(config);
  const auto is_routable = [](const os::interface& each) { return !each.ip.link_local(); };
  const bool has_routable = std::ranges::any_of(outward, is_routable);
  const std::vector<os::address> sources = outward.size() > 1 ? addresses_towards(hints) : std::vector<os::address>{};
  const auto leads_to_meeting = [&](const os::interface& each) {
    return std::ranges::any_of(outward, [&](const os::interface& source) {
      return std::ranges::count(sources, source.ip) != 0 && source.on_link(each.ip) && source.ip.zone == each.ip.zone;
    });
  };

  const auto order = [&](const offered_interface& each) {
    const bool named = leads_to_meeting(each.device);
    const std::int64_t speed = each.megabits == 0 && named ? 10'000 : each.megabits;
    return std::tuple{os::selecting_rule(each.device, config.interface), -speed, each.device.name != hints.nearest,
                      !named, each.device.is_tunnel};
  };
  std::vector<offered_interface> offered;
  for (const os::interface& each : outward) {
    if (!is_routable(each) && has_routable && !leads_to_meeting(each)) continue;
    const offered_interface next{each, os::link_speed(each.name)};
    offered.insert(std::ranges::upper_bound(offered, order(next), {}, order), next);
  }
  if (offered.size() <= max_offered) return offered;
  const auto named = std::ranges::find_if(offered, leads_to_meeting, &offered_interface::device);
  if (named - offered.begin() >= std::ptrdiff_t{max_offered} && named != offered.end())
    offered[max_offered - 1] = *named;
  offered.resize(max_offered);
  return offered;
}

// One address on each further interface of a peer that is already reached at `in_use`. Such an interface must be on a
// link that this host is on too, or be a card as fast as the one in use: an address that is merely routed might lead
// through the same wire, or over the internet. One that is known to be much slower would add nothing.
[[gnu::cold]] inline std::vector<os::address> further_routes(const contact_info& peer, const os::address& in_use,
                                                             const std::vector<os::interface>& own_interfaces) {
  const auto is_in_use = [&](const contact_address& each) { return each.at.same_ip(in_use); };
  const auto first = std::ranges::find_if(peer.addresses, is_in_use);
  if (first == peer.addresses.end() || first->interface == 0) return {};
  std::vector<int> interfaces{0, first->interface};
  std::vector<os::address> routes;
  for (const contact_address& each : peer.addresses) {
    const bool on_link =
        std::ranges::any_of(own_interfaces, [&](const os::interface& own) { return own.on_link(each.at); });
    const bool as_fast = each.megabits != 0 && each.megabits == first->megabits;
    const bool much_slower = each.megabits != 0 && each.megabits < first->megabits / 4;
    if ((!on_link && !as_fast) || much_slower || each.at.link_local() ||
        std::ranges::count(interfaces, each.interface) != 0 || os::find_interface(own_interfaces, each.at) != nullptr)
      continue;
    interfaces.push_back(each.interface);
    routes.push_back(each.at);
  }
  return routes;
}

}  // namespace rondo::detail::wire
