// Parses and resolves an address of the form host:port.
#pragma once

#include <algorithm>
#include <optional>
#include <rondo/config/settings.hpp>
#include <rondo/os/network_interfaces.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

struct host_port {
  static constexpr std::size_t max_host_length = 255;

  std::string host;
  int port = 0;

  // A scheme in front, as in tcp://node0:29400, is ignored.
  static host_port parse(const setting& source) {
    std::string_view rest = trimmed(source.value);
    for (const std::string_view scheme : {"tcp://", "grpc://"})
      if (rest.starts_with(scheme)) rest.remove_prefix(scheme.size());
    const std::size_t colon = rest.rfind(':');
    const std::string_view host = trimmed(rest.substr(0, colon));
    const int port = colon == std::string_view::npos ? 0 : parse_int(rest.substr(colon + 1), 1, 65535).value_or(0);
    if (port == 0 || (host.find(':') != std::string_view::npos && !host.starts_with('[')))
      source.refuse("expected host:port, as in node0:29400 or [fd00::1]:29400, with a port from 1 to 65535");
    return {.host = parse_host(host, source), .port = port};
  }

  // Accepts a name, or an IP address with or without brackets. Errors are reported against `source`.
  [[gnu::cold]] static std::string parse_host(std::string_view host, const setting& source) {
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    if (host.empty()) source.refuse("the host is missing");
    if (host.size() > max_host_length)
      source.refuse(text("a host's name has at most ", max_host_length, " characters"));
    const bool numeric = host.find(':') != std::string_view::npos;
    const std::string_view without_zone = numeric ? host.substr(0, host.find('%')) : host;
    for (const char c : without_zone)
      if (!is_host_name_character(c) && (!numeric || c != ':'))
        source.refuse(text("a host's name cannot hold ", in_quotes({&c, 1})));
    if (numeric && !os::address::parse(without_zone))
      source.refuse(text(in_quotes(host), " is neither a host's name nor an IPv6 address"));
    if (numeric && !os::address::parse(host))
      source.refuse("only a link-local address has a zone, which names an interface of this host: fe80::1%eth0");
    return std::string{host};
  }

  static bool is_host_name_character(char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '-' || c == '_' ||
           c == '.';
  }

  // The address, if the host is written as localhost or as a loopback address. Names are not resolved for this: a
  // host's own name may resolve to loopback on that host and to a real address everywhere else.
  [[nodiscard]] std::optional<os::address> loopback() const {
    const std::optional<os::address> ip = os::address::parse(keyword(host) == "localhost" ? "127.0.0.1" : host);
    return ip && ip->loopback() ? std::optional{ip->at(port)} : std::nullopt;
  }

  [[nodiscard]] std::vector<os::address> resolve() const {
    const std::optional<os::address> local = loopback();
    return local ? std::vector{*local} : os::with_zones(os::resolve(host, port), os::list_interfaces());
  }

  [[nodiscard]] std::string to_string() const {
    return host.find(':') == std::string::npos ? text(host, ":", port) : text("[", host, "]:", port);
  }
};

}  // namespace rondo::detail
