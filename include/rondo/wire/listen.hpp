// Listening at one port, on all of this host's addresses or on some.
#pragma once

#include <cerrno>
#include <rondo/os/socket.hpp>
#include <utility>
#include <vector>

namespace rondo::detail::wire {

// Sockets, or why there are none.
struct listen_result {
  std::vector<os::descriptor> sockets;
  int problem = 0;
};

// With no `addresses`, it takes IPv4 and, unless this host has it switched off, IPv6. Port 0 stands for any.
[[gnu::cold]] inline listen_result listen_on(const std::vector<os::address>& addresses, int port) {
  const bool everywhere = addresses.empty();
  const std::vector<os::address> wildcards{{.family = os::address::ipv6}, {.family = os::address::ipv4}};
  listen_result result;
  std::vector<os::descriptor> unsuitable;  // stay open meanwhile, so that the kernel offers other ports
  const std::vector<os::address>& wanted = everywhere ? wildcards : addresses;
  for (std::size_t i = 0; i < wanted.size();) {
    const int common = result.sockets.empty() ? port : os::bound_port(result.sockets.front());
    os::socket_result one = os::listen_at(wanted[i].at(common));
    ++i;
    if (one.socket) {
      result.sockets.push_back(std::move(one.socket));
      if (everywhere) break;
      continue;
    }
    result.problem = one.problem;
    if (one.problem != EADDRINUSE) continue;  // such as an IPv6 address that is still tentative
    if (common == port) return {.sockets = {}, .problem = EADDRINUSE};

    // The kernel's choice for the first address is taken at this one.
    unsuitable.push_back(std::move(result.sockets.front()));
    result.sockets.clear();
    i = 0;
  }
  return result;
}

}  // namespace rondo::detail::wire
