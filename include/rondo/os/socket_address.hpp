// Socket addresses: IPv4, IPv6 and abstract Unix names. An abstract name leaves no file behind, and is visible only
// within one network namespace.
#pragma once

#include <arpa/inet.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <rondo/util/text.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail::os {

struct address {
  enum kind : std::uint8_t { local, ipv4, ipv6 };

  kind family = local;
  std::array<std::uint8_t, 16> bytes{};  // an IP address in network order, or the random part of a Unix name
  std::uint16_t port = 0;
  std::uint32_t zone = 0;  // for a link-local address, the index of this host's interface that leads there

  bool operator==(const address&) const = default;

  // A link-local address may have a zone, which is the name or index of an interface: fe80::1%eth0.
  static std::optional<address> parse(std::string_view numeric) {
    const std::size_t percent = numeric.find('%');
    const std::string terminated{numeric.substr(0, percent)};
    address result;
    result.family = terminated.find(':') == std::string::npos ? ipv4 : ipv6;
    if (::inet_pton(result.domain(), terminated.c_str(), result.bytes.data()) != 1) return std::nullopt;
    if (percent == std::string_view::npos) return result;
    const std::string zone_name{numeric.substr(percent + 1)};
    result.zone = ::if_nametoindex(zone_name.c_str());
    if (result.zone == 0) result.zone = static_cast<std::uint32_t>(parse_int(zone_name, 1, 1 << 30).value_or(0));
    return result.link_local() && result.zone != 0 ? std::optional{result} : std::nullopt;
  }

  [[gnu::cold]] static std::optional<address> from(const sockaddr* raw) {
    address result;
    if (raw != nullptr && raw->sa_family == AF_INET) {
      const auto* v4 = reinterpret_cast<const sockaddr_in*>(raw);
      result = {.family = ipv4, .port = ntohs(v4->sin_port)};
      std::memcpy(result.bytes.data(), &v4->sin_addr, 4);
    } else if (raw != nullptr && raw->sa_family == AF_INET6) {
      const auto* v6 = reinterpret_cast<const sockaddr_in6*>(raw);
      const bool mapped = IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr);  // an IPv4 peer of a listener on all addresses
      result = {.family = mapped ? ipv4 : ipv6, .port = ntohs(v6->sin6_port), .zone = v6->sin6_scope_id};
      std::memcpy(result.bytes.data(), &v6->sin6_addr.s6_addr[mapped ? 12 : 0], mapped ? 4 : 16);
    }
    return result.family == local ? std::nullopt : std::optional{result};
  }

  // Fills `raw`, and returns the length to pass with it.
  [[gnu::cold]] socklen_t to(sockaddr_storage& raw) const {
    raw = {};
    raw.ss_family = static_cast<sa_family_t>(domain());
    if (family == ipv4) {
      auto& v4 = reinterpret_cast<sockaddr_in&>(raw);
      v4.sin_port = htons(port);
      std::memcpy(&v4.sin_addr, bytes.data(), 4);
      return sizeof v4;
    }
    if (family == ipv6) {
      auto& v6 = reinterpret_cast<sockaddr_in6&>(raw);
      v6.sin6_port = htons(port);
      v6.sin6_scope_id = zone;
      std::memcpy(&v6.sin6_addr, bytes.data(), 16);
      return sizeof v6;
    }
    const std::string name = to_string();
    name.copy(&reinterpret_cast<sockaddr_un&>(raw).sun_path[1], name.size() - 1, 1);
    return static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  }

  [[nodiscard]] int domain() const { return std::array{AF_UNIX, AF_INET, AF_INET6}.at(family); }
  // The same address with another port.
  [[nodiscard]] address at(int new_port) const { return {family, bytes, static_cast<std::uint16_t>(new_port), zone}; }
  [[nodiscard]] bool same_ip(const address& other) const { return family == other.family && bytes == other.bytes; }

  [[nodiscard]] bool loopback() const {
    return family == ipv4 ? bytes[0] == 127
                          : family == ipv6 && bytes == decltype(bytes){0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
  }

  // Such an IPv6 address is usable only with a zone, which differs from host to host.
  [[nodiscard]] bool link_local() const { return family == ipv6 && bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }

  // Whether this address lies in the CIDR block network/prefix_bits.
  [[nodiscard]] bool within(const address& network, int prefix_bits) const {
    for (int bit = 0; bit < prefix_bits; ++bit) {
      const auto byte = static_cast<std::size_t>(bit / 8);
      if (((bytes.at(byte) ^ network.bytes.at(byte)) & (0x80 >> (bit % 8))) != 0) return false;
    }
    return family == network.family;
  }

  [[nodiscard]] std::string to_string() const {
    if (family == local) return text("@rondo-", hex({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
    std::array<char, INET6_ADDRSTRLEN> numeric{};
    ::inet_ntop(domain(), bytes.data(), numeric.data(), numeric.size());
    std::string host = numeric.data();
    if (std::array<char, IF_NAMESIZE> name{}; zone != 0 && ::if_indextoname(zone, name.data()) != nullptr)
      host += text("%", name.data());
    if (port == 0) return host;
    return family == ipv6 ? text("[", host, "]:", port) : text(host, ":", port);
  }
};

// Empty if the name does not resolve, which may be temporary. A numeric address is parsed without calling the resolver.
inline std::vector<address> resolve(const std::string& host, int port) {
  if (const std::optional<address> numeric = address::parse(host)) return {numeric->at(port)};
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (::getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner{first, ::freeaddrinfo};
  std::vector<address> found;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next)
    if (const std::optional<address> one = address::from(entry->ai_addr)) found.push_back(one->at(port));
  return found;
}

}  // namespace rondo::detail::os
