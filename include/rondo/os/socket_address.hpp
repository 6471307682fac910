// Socket addresses: IPv4, IPv6 and abstract Unix names. An abstract name leaves no file behind, and is visible only
// within one network namespace.
#pragma once

#include <arpa/inet.h>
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

  bool operator==(const address&) const = default;

  static std::optional<address> parse(std::string_view numeric) {
    const std::string terminated{numeric};
    address result;
    result.family = terminated.find(':') == std::string::npos ? ipv4 : ipv6;
    if (::inet_pton(result.domain(), terminated.c_str(), result.bytes.data()) != 1) return std::nullopt;
    return result;
  }

  [[gnu::cold]] static std::optional<address> from(const sockaddr* raw) {
    address result;
    if (raw != nullptr && raw->sa_family == AF_INET) {
      const auto* v4 = reinterpret_cast<const sockaddr_in*>(raw);
      result = {.family = ipv4, .port = ntohs(v4->sin_port)};
      std::memcpy(result.bytes.data(), &v4->sin_addr, 4);
    } else if (raw != nullptr && raw->sa_family == AF_INET6) {
      const auto* v6 = reinterpret_cast<const sockaddr_in6*>(raw);
      result = {.family = ipv6, .port = ntohs(v6->sin6_port)};
      std::memcpy(result.bytes.data(), &v6->sin6_addr, 16);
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
      std::memcpy(&v6.sin6_addr, bytes.data(), 16);
      return sizeof v6;
    }
    const std::string name = to_string();
    name.copy(&reinterpret_cast<sockaddr_un&>(raw).sun_path[1], name.size() - 1, 1);
    return static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  }

  [[nodiscard]] int domain() const { return std::array{AF_UNIX, AF_INET, AF_INET6}.at(family); }
  // The same address with another port.
  [[nodiscard]] address at(int new_port) const { return {family, bytes, static_cast<std::uint16_t>(new_port)}; }

  [[nodiscard]] bool loopback() const {
    return family == ipv4 ? bytes[0] == 127
                          : family == ipv6 && bytes == decltype(bytes){0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
  }

  // A link-local IPv6 address is usable only with an interface number, which differs from host to host.
  [[nodiscard]] bool needs_scope() const { return family == ipv6 && bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80; }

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
    if (port == 0) return numeric.data();
    return family == ipv6 ? text("[", numeric.data(), "]:", port) : text(numeric.data(), ":", port);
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
