// Opens listeners, and keeps those that the jobs of a process share.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <rondo/os/host.hpp>
#include <rondo/wire/connect/listener.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail::wire {

// The listeners, or the errno that explains why there are none.
struct listen_result {
  listeners opened;
  int problem = 0;
};

// A shared listener is bound and closed under the lock, so no thread finds an address taken but not listed.
class listener_registry {
 public:
  // Never destroyed. A forked child makes its own, since it has none of the sockets and the lock may have been held.
  static listener_registry& get() {
    static listener_registry* self = nullptr;
    const std::scoped_lock guard{os::process_state::get().lock};
    if (self == nullptr || self->fork_guard_.inherited()) self = new listener_registry;
    return *self;
  }

  // The listener at that address in the calling thread's network namespace. It is opened if there is none.
  listen_result open(const os::address& wanted) {
    std::string network = os::network_identity();
    std::unique_lock guard{lock_};
    auto found = std::ranges::find_if(
        entries_, [&](const entry& each) { return each.network == network && each.shared->address == wanted; });
    if (found == entries_.end()) {
      os::socket_result fresh = os::listen_at(wanted);
      if (!fresh.socket) return {.opened = {}, .problem = fresh.problem};
      found = entries_.insert(found, {std::move(network), std::make_unique<listener>(std::move(fresh.socket), wanted)});
    } else if (const int problem = found->users == 0 ? os::start_listening(found->shared->socket) : 0) {
      return {.opened = {}, .problem = problem};
    }
    ++found->users;
    guard.unlock();
    return {{std::shared_ptr<listener>{found->shared.get(), [this, found](listener* /*shared*/) { release(found); }}}};
  }

  // While the result lives, a TCP listener at one of these addresses pauses when its last user has gone, and does not
  // close. So no other program can take its port.
  std::shared_ptr<const void> reserve(std::vector<os::address> addresses) {
    std::unique_lock guard{lock_};
    const auto added = reservations_.insert(reservations_.end(), std::move(addresses));
    guard.unlock();
    return {&*added, [this, added](const void* /*addresses*/) { release(added); }};
  }

  // The TCP ports that are open in the calling thread's network namespace.
  std::vector<int> ports() {
    const std::string network = os::network_identity();
    const std::scoped_lock guard{lock_};
    std::vector<int> all;
    for (const entry& each : entries_)
      if (each.network == network && each.shared->address.port != 0) all.push_back(each.shared->address.port);
    return all;
  }

 private:
  struct entry {
    std::string network;
    std::unique_ptr<listener> shared;
    int users = 0;
  };

  void release(std::list<entry>::iterator which) {
    if (fork_guard_.inherited()) return;
    const std::scoped_lock guard{lock_};
    --which->users;
    if (which->users != 0) return;
    if (is_reserved(*which))
      os::pause_listening(which->shared->socket);
    else
      entries_.erase(which);
  }

  void release(std::list<std::vector<os::address>>::iterator which) {
    if (fork_guard_.inherited()) return;
    const std::scoped_lock guard{lock_};
    reservations_.erase(which);
    entries_.remove_if([&](const entry& each) { return each.users == 0 && !is_reserved(each); });
  }

  [[nodiscard]] bool is_reserved(const entry& which) const {
    const os::address& at = which.shared->address;
    return at.port != 0 &&
           std::ranges::any_of(reservations_, [&](const auto& each) { return std::ranges::count(each, at) != 0; });
  }

  os::fork_guard fork_guard_;
  std::mutex lock_;
  std::list<entry> entries_;
  std::list<std::vector<os::address>> reservations_;
};

// A rendezvous at an address that the user gave is exclusive: a second job there must be told that the port is taken.
enum class sharing : std::uint8_t { exclusive, shared };

inline listen_result open_listener(const os::address& wanted, sharing mode) {
  if (mode == sharing::shared) return listener_registry::get().open(wanted);
  os::socket_result fresh = os::listen_at(wanted);
  if (!fresh.socket) return {.opened = {}, .problem = fresh.problem};
  return {{std::make_shared<listener>(std::move(fresh.socket), wanted)}};
}

// Listens at one port of all these addresses, but for those of a family that the host lacks. Port 0 lets the kernel
// choose.
[[gnu::cold]] inline listen_result listen_on(const std::vector<os::address>& addresses, int port, sharing mode) {
  listen_result result;
  listeners unsuitable;  // kept open, so that the kernel does not choose their ports again
  for (std::size_t i = 0; i < addresses.size();) {
    const int common = result.opened.empty() ? port : result.opened.front()->address.port;
    const os::address wanted = addresses[i].at(common);
    ++i;
    const listen_result one = open_listener(wanted, mode);
    if (!one.opened.empty()) {
      result.opened.push_back(one.opened.front());
      continue;
    }
    result.problem = one.problem;
    if (one.problem != EADDRINUSE) continue;
    if (common == port || wanted.family == os::address::local) return {.opened = {}, .problem = EADDRINUSE};

    // The port that the kernel chose for the first address is in use at this one, so start again.
    unsuitable.push_back(result.opened.front());
    result.opened.clear();
    i = 0;
  }
  return result;
}

// Listens on all IPv4 addresses and, unless the host has disabled it, on all IPv6 ones.
inline listen_result listen_everywhere(int port) {
  listen_result result = listen_on({{.family = os::address::ipv6}}, port, sharing::exclusive);
  if (!result.opened.empty() || result.problem == EADDRINUSE) return result;
  return listen_on({{.family = os::address::ipv4}}, port, sharing::exclusive);
}

}  // namespace rondo::detail::wire
