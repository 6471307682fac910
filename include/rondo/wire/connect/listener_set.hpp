// The listeners of one rank or rendezvous server, and the contact information that leads to them. There is always a
// Unix socket, and TCP where the job needs it. This is where RONDO_ADVERTISE and RONDO_PORTS take effect.
#pragma once

#include <algorithm>
#include <rondo/config/settings.hpp>
#include <rondo/wire/connect/interface_choice.hpp>
#include <rondo/wire/connect/listener_registry.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail::wire {

struct tcp_request {
  bool loopback = false;     // for TCP between the ranks of one host; it has no effect if that interface is down
  bool other_hosts = false;  // at the advertised address and on the chosen interfaces
  interface_hints hints{};
  int spared_port = 0;  // is not taken, even if RONDO_PORTS allows it
};

struct listener_set {
  contact_info contact{.network = os::network_identity(), .addresses = {}};
  listeners sockets;

  // Listens on a randomly named Unix socket, which is reachable only within this network namespace.
  listener_set() {
    os::address name;
    os::random_bytes(name.bytes.size()).copy(reinterpret_cast<char*>(name.bytes.data()), name.bytes.size());
    add(listen_on({name}, 0, sharing::shared), "listen on a Unix socket");
    contact.addresses.push_back({name});
  }

  // Listens again at the addresses of an earlier set, whose contact information has been handed out.
  explicit listener_set(contact_info again) : contact{std::move(again)} {
    for (const contact_address& each : contact.addresses)
      add(listen_on({each.at}, each.at.port, sharing::shared), "listen on the id's port again");
  }

  // All TCP addresses get one port. It is one that the process already has, if the settings allow that.
  [[gnu::cold]] void open_tcp(const settings& config, const tcp_request& wanted) {
    std::vector<contact_address> offered = wanted.loopback ? loopback(config) : std::vector<contact_address>{};
    const std::size_t on_host = offered.size();
    if (wanted.other_hosts) add_outward(offered, config, wanted.hints);
    if (offered.empty()) return;
    std::vector<os::address> addresses(offered.size());
    std::ranges::transform(offered, addresses.begin(), &contact_address::at);

    const bool restricted = !config.ports.empty() && offered.size() > on_host;
    const std::vector<port_range> allowed = restricted ? config.ports : std::vector<port_range>{{0, 65535}};
    listen_result result;
    const auto try_port = [&](int port) {
      const auto holds_it = [&](port_range range) { return port >= range.first && port <= range.last; };
      if (result.opened.empty() && (port == 0 || port != wanted.spared_port) && std::ranges::any_of(allowed, holds_it))
        result = listen_on(addresses, port, sharing::shared);
    };
    for (const int port : listener_registry::get().ports()) try_port(port);
    for (const port_range range : allowed)
      for (int port = range.first; port <= (restricted ? range.last : 0); ++port) try_port(port);

    add(result, restricted ? "listen on any port that RONDO_PORTS allows" : "listen");
    for (contact_address& each : offered) {
      each.at = each.at.at(sockets.back()->address.port);
      contact.addresses.push_back(each);
    }
  }

  // The addresses to bind so that other hosts can connect at one of `reached_at`, while no other interface that the
  // user has excluded is open. An empty result means all addresses. That is needed if the address that peers use is
  // translated on the way (NAT), or is not known here.
  [[gnu::cold]] static std::vector<os::address> addresses_to_bind(const settings& config,
                                                                  const std::vector<os::address>& reached_at) {
    const std::vector<os::interface> all = os::list_interfaces();
    std::vector<os::address> found;
    for (const os::interface& each : os::choose_interfaces(all, config.interface))
      if (!each.ip.link_local()) found.push_back(each.ip);
    bool reachable = std::ranges::all_of(found, &os::address::loopback) && config.advertise.value.empty();
    for (const os::address& a : reached_at) {
      const os::interface* const own = os::find_interface(all, a);
      if (!a.loopback() && own == nullptr) continue;
      reachable |= !a.loopback();
      const os::address ip = own != nullptr ? own->ip : a.at(0);
      if (std::ranges::count(found, ip) == 0) found.push_back(ip);
    }
    if (!reachable) found.clear();
    return found;
  }

  // Rejects bad settings even in a job that does not use them, so that the error does not first appear on a cluster.
  static void check(const settings& config) {
    if (!config.interface.value.empty()) outward_interfaces(config);
    advertised(config);
  }

 private:
  static std::vector<contact_address> loopback(const settings& config) {
    const std::vector<os::interface> all = os::list_interfaces();
    for (const std::vector<os::interface>& candidates : {os::choose_interfaces(all, config.interface), all})
      for (const os::interface& each : candidates)
        if (each.ip.loopback()) return {{each.ip}};
    return {};
  }

  // Peers try the addresses in order, so an advertised one comes first.
  static void add_outward(std::vector<contact_address>& offered, const settings& config, const interface_hints& hints) {
    const auto offer = [&](const contact_address& next) {
      if (std::ranges::count(offered, next.at, &contact_address::at) == 0) offered.push_back(next);
    };
    for (const os::address& a : advertised(config)) offer({a});
    std::vector<std::string> names;
    for (const auto& [device, megabits] : rank_interfaces(config, hints)) {
      if (std::ranges::count(names, device.name) == 0) names.push_back(device.name);
      const auto number = static_cast<int>(std::ranges::find(names, device.name) - names.begin()) + 1;
      offer({device.ip, device.is_tunnel ? 0 : number, megabits});
    }
  }

  static std::vector<os::address> advertised(const settings& config) {
    if (config.advertise.value.empty()) return {};
    std::vector<os::address> found = os::resolve(config.advertise.value, 0);
    if (found.empty()) config.advertise.refuse("expected an IP address, or a name that resolves, with no port");
    return found;
  }

  void add(const listen_result& result, std::string_view action) {
    if (result.opened.empty()) os::fail_to(action, result.problem != 0 ? result.problem : EADDRINUSE);
    sockets.insert(sockets.end(), result.opened.begin(), result.opened.end());
  }
};

}  // namespace rondo::detail::wire
