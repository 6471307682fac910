// Opens listening sockets that share one port, on all of this host's addresses or on some of them.
#pragma once

#include <cerrno>
#include <rondo/os/socket.hpp>
#include <utility>
#include <vector>

namespace rondo::detail::wire {

// The sockets, or the errno that explains why there are none.
struct listen_result {
  std::vector<os::descriptor> sockets;
  int problem = 0;
};

// If `addresses` is empty, it listens on all IPv4 addresses and, unless the host has disabled it, on all IPv6 ones.
// Port 0 lets the kernel choose.
[[gnu::cold]] inline listen_result listen_on(const std::vector<os::address>& addresses, int port) {
  const bool everywhere = addresses.empty();
  const std::vector<os::address> wildcards{{.family = os::address::ipv6}, {.family = os::address::ipv4}};
  listen_result result;
  std::vector<os::descriptor> unsuitable;  // kept open, so that the kernel does not choose their ports again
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

    // The port that the kernel chose for the first address is in use at this one, so start again.
    unsuitable.push_back(std::move(result.sockets.front()));
    result.sockets.clear();
    i = 0;
  }
  return result;
}

}  // namespace rondo::detail::wire
