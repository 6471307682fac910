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

struct contact_info {
  std::string network;                 // identifies the kernel and the network namespace
  std::vector<os::address> addresses;  // a Unix name, then loopback, then those for other hosts; all numeric

  [[nodiscard]] std::string pack() const {
    std::string out = wire::pack(network, addresses.size());
    for (const os::address& a : addresses)
      out +=
          wire::pack(a.family, a.port, std::string_view{reinterpret_cast<const char*>(a.bytes.data()), a.bytes.size()});
    return out;
  }

  static contact_info read(reader& in) {
    contact_info result{.network = in.bytes(), .addresses = std::vector<os::address>(in.count())};
    for (os::address& a : result.addresses) {
      a.family = in.choice(os::address::ipv6);
      a.port = static_cast<std::uint16_t>(in.number(65535));
      in.view().copy(reinterpret_cast<char*>(a.bytes.data()), a.bytes.size());
    }
    if (result.addresses.empty()) reader::malformed();
    return result;
  }
};

inline bool stays_on_host(const os::address& a) { return a.family == os::address::local || a.loopback(); }

// The peer's addresses that could lead to it. Unix and loopback ones need the same network namespace. An address that
// this host has too, such as that of a container bridge, cannot lead to another host.
inline std::vector<os::address> routes_to(const contact_info& peer, const std::string& own_network,
                                          const std::vector<os::interface>& own_interfaces) {
  std::vector<os::address> routes;
  for (const os::address& a : peer.addresses) {
    const bool is_also_ours = std::ranges::count(own_interfaces, a.at(0), &os::interface::ip) != 0;
    const bool usable = stays_on_host(a) ? peer.network == own_network : !is_also_ours;
    if (usable) routes.push_back(a);
  }
  return routes;
}

}  // namespace rondo::detail::wire
