// The addresses at which a process listens, and which of a peer's addresses are worth trying from here.
#pragma once

#include <algorithm>
#include <cstdint>
#include <rondo/os/network_interfaces.hpp>
#include <rondo/os/socket_address.hpp>
#include <rondo/wire/codec.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail::wire {

struct contact_address {
  os::address at;
  int interface = 0;           // addresses of one interface have the same number; 0 if it is to carry no stripes
  std::uint32_t megabits = 0;  // the link's speed, or 0 if that is unknown
};

struct contact_info {
  std::string network;                     // identifies the kernel and the network namespace
  std::vector<contact_address> addresses;  // a Unix name, then loopback, then those for other hosts, best first

  [[nodiscard]] std::string_view kernel() const { return std::string_view{network}.substr(0, network.find('/')); }
  [[nodiscard]] const os::address& unix_name() const { return addresses.front().at; }

  [[nodiscard]] std::string pack() const {
    std::string out = wire::pack(network, addresses.size());
    for (const auto& [at, interface, megabits] : addresses) {
      const std::string_view bytes{reinterpret_cast<const char*>(at.bytes.data()), at.bytes.size()};
      out +=
          wire::pack(at.family, at.port, bytes.substr(0, at.family == os::address::ipv4 ? 4 : 16), interface, megabits);
    }
    return out;
  }

  static contact_info read(reader& in) {
    contact_info result{.network = in.bytes(), .addresses = std::vector<contact_address>(in.count())};
    for (auto& [at, interface, megabits] : result.addresses) {
      at.family = in.choice(os::address::ipv6);
      at.port = static_cast<std::uint16_t>(in.number(65535));
      in.view().copy(reinterpret_cast<char*>(at.bytes.data()), at.bytes.size());
      interface = in.index();
      megabits = static_cast<std::uint32_t>(in.number(1U << 31));
    }
    if (result.addresses.empty()) reader::malformed();
    return result;
  }
};

inline bool stays_on_host(const os::address& a) { return a.family == os::address::local || a.loopback(); }

// The peer's addresses that could lead to it, best first. Unix and loopback ones need the same network namespace. An
// address that this host has too, such as that of a container bridge, cannot lead to another host.
inline std::vector<os::address> routes_to(const contact_info& peer, const std::string& own_network,
                                          const std::vector<os::interface>& own_interfaces) {
  std::vector<os::address> routes;
  for (const contact_address& each : peer.addresses) {
    const bool usable =
        stays_on_host(each.at) ? peer.network == own_network : os::find_interface(own_interfaces, each.at) == nullptr;
    if (usable) routes.push_back(each.at);
  }
  return os::with_zones(routes, own_interfaces);
}

}  // namespace rondo::detail::wire
