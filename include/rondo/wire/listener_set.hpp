// A process's listening sockets: always a Unix socket, and TCP on loopback or towards other hosts where the job needs
// it. This is where RONDO_INTERFACE, RONDO_ADVERTISE and RONDO_PORTS take effect.
#pragma once

#include <algorithm>
#include <iterator>
#include <rondo/config/settings.hpp>
#include <rondo/os/host.hpp>
#include <rondo/os/network_interfaces.hpp>
#include <rondo/os/socket.hpp>
#include <rondo/wire/contact_info.hpp>
#include <rondo/wire/listen.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail::wire {

struct listener_set {
  contact_info contact{.network = os::network_identity(), .addresses = {}};
  std::vector<os::descriptor> sockets;
  std::vector<os::address> bound;  // the addresses that the sockets for other hosts are bound to; empty means all

  // Listens on a randomly named Unix socket, which is reachable only within this network namespace.
  listener_set() {
    os::address name;
    os::random_bytes(name.bytes.size()).copy(reinterpret_cast<char*>(name.bytes.data()), name.bytes.size());
    add(os::listen_at(name), "listen on a Unix socket");
    contact.addresses.push_back(name);
  }

  // Listens again at the addresses of an earlier set, whose contact information has been handed out.
  listener_set(contact_info again, std::vector<os::address> bound_before)
      : contact{std::move(again)}, bound{std::move(bound_before)} {
    add(os::listen_at(contact.addresses.front()), "listen on a Unix socket");
    if (contact.addresses.size() > 1)
      add(listen_on(bound, contact.addresses.back().port), "listen on the id's port again");
  }

  // Listens for TCP between the ranks of one host. It does nothing if the loopback interface is down.
  void open_loopback(const settings& config) {
    std::vector<os::address> candidates = usable_addresses(config);
    for (const os::interface& i : os::list_interfaces()) candidates.push_back(i.ip);
    const auto found = std::ranges::find_if(candidates, &os::address::loopback);
    if (found == candidates.end()) return;
    const int port = add(os::listen_at(*found), "listen on loopback");
    contact.addresses.push_back(found->at(port));
  }

  // The interfaces, other than loopback, that the settings allow.
  static std::vector<os::interface> outward_interfaces(const settings& config) {
    const std::vector<os::address> usable = usable_addresses(config);
    std::vector<os::interface> found = os::list_interfaces();
    std::erase_if(found,
                  [&](const os::interface& i) { return i.ip.loopback() || std::ranges::count(usable, i.ip) == 0; });
    return found;
  }

  // Listens for other hosts, avoiding `spared_port` in the allowed range. Peers try the addresses in order, so an
  // advertised one comes first, and then those of the interface `nearest`.
  [[gnu::cold]] void open_to_other_hosts(const settings& config, std::string_view nearest = {}, int spared_port = 0) {
    std::vector<os::address> offered = advertised(config);
    const std::vector<os::interface> outward = outward_interfaces(config);
    for (const bool first : {true, false})
      for (const os::interface& i : outward)
        if ((i.name == nearest) == first) offered.push_back(i.ip);
    if (offered.empty()) return;
    bound = addresses_to_bind(config, offered);
    listen_result result;
    for (const port_range range : config.ports)
      for (int port = range.first; port <= range.last && result.sockets.empty(); ++port)
        if (port != spared_port) result = listen_on(bound, port);
    if (config.ports.empty()) result = listen_on(bound, 0);
    const int port =
        add(std::move(result), config.ports.empty() ? "listen" : "listen on any port that RONDO_PORTS allows");
    for (const os::address& a : offered) contact.addresses.push_back(a.at(port));
  }

  // The addresses to bind so that other hosts can connect at one of `reached_at`, while no other interface that the
  // user has excluded is open. An empty result means all addresses. That is needed if the address that peers use is
  // translated on the way (NAT), or is not one of this host's.
  [[gnu::cold]] static std::vector<os::address> addresses_to_bind(const settings& config,
                                                                  const std::vector<os::address>& reached_at) {
    if (config.interface.value.empty()) return {};
    const std::vector<os::interface> all = os::list_interfaces();
    const auto is_here = [&](const os::address& a) {
      return std::ranges::count(all, a.at(0), &os::interface::ip) != 0;
    };
    const std::vector<os::address> outside = advertised(config);
    if (!std::ranges::all_of(outside, is_here)) return {};
    std::vector<os::address> found = usable_addresses(config);
    bool reachable = outside.empty() && std::ranges::all_of(found, &os::address::loopback);
    for (const os::address& a : reached_at) {
      if (!a.loopback() && !is_here(a)) continue;
      reachable |= !a.loopback();
      if (std::ranges::count(found, a.at(0)) == 0) found.push_back(a.at(0));
    }
    if (!reachable) found.clear();
    return found;
  }

  // Rejects bad settings even in a job that does not use them, so that the error does not first appear on a cluster.
  static void check(const settings& config) {
    if (!config.interface.value.empty()) usable_addresses(config);
    advertised(config);
  }

 private:
  static std::vector<os::address> usable_addresses(const settings& config) {
    const std::vector<os::interface> all = os::list_interfaces();
    if (!config.interface.value.empty()) return os::choose_addresses(all, config.interface);
    std::vector<os::address> every(all.size());
    std::ranges::transform(all, every.begin(), &os::interface::ip);
    return every;
  }

  static std::vector<os::address> advertised(const settings& config) {
    if (config.advertise.value.empty()) return {};
    std::vector<os::address> found = os::resolve(config.advertise.value, 0);
    if (found.empty()) config.advertise.refuse("expected an IP address, or a name that resolves, with no port");
    return found;
  }

  // Both keep the new sockets and return their port, or throw if there are none.
  int add(os::socket_result result, std::string_view action) {
    if (!result.socket) os::fail_to(action, result.problem);
    sockets.push_back(std::move(result.socket));
    return os::bound_port(sockets.back());
  }

  int add(listen_result result, std::string_view action) {
    if (result.sockets.empty()) os::fail_to(action, result.problem);
    std::ranges::move(result.sockets, std::back_inserter(sockets));
    return os::bound_port(sockets.back());
  }
};

}  // namespace rondo::detail::wire
