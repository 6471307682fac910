// A listening socket, which all jobs of a process share, so that a rank needs one port however many jobs it joins. Any
// of their threads may accept a connection, and passes it to the inbox that the dialer has named.
#pragma once

#include <algorithm>
#include <cerrno>
#include <memory>
#include <mutex>
#include <rondo/os/host.hpp>
#include <rondo/wire/connect/handshake.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail::wire {

// Where the connections for one acceptor, which is a rank of a job or a rendezvous server, wait to be taken.
class inbox {
 public:
  explicit inbox(std::string acceptor_id) : id{std::move(acceptor_id)} {}

  // Null while the acceptor is still joining its job.
  [[nodiscard]] std::shared_ptr<const credentials> self() {
    const std::scoped_lock guard{lock_};
    return self_;
  }

  void open(credentials self) {
    const std::scoped_lock guard{lock_};
    self_ = std::make_shared<const credentials>(std::move(self));
  }

  void put(connection authenticated) {
    const std::scoped_lock guard{lock_};
    arrived_.push_back(std::move(authenticated));
    event_.signal();
  }

  std::vector<connection> take_all() {
    const std::scoped_lock guard{lock_};
    if (!arrived_.empty()) event_.reset();
    return std::exchange(arrived_, {});
  }

  void watch(os::poll_set& set) const { os::watch(set, event_.fd()); }

  const std::string id;

 private:
  std::mutex lock_;
  std::shared_ptr<const credentials> self_;
  std::vector<connection> arrived_;
  os::event_fd event_;
};

class listener {
 public:
  explicit listener(os::descriptor listening, const os::address& bound)
      : socket{std::move(listening)},
        address{bound.family == os::address::local ? bound : bound.at(os::own_address(socket).port)} {}

  // The listeners that this process shares in the calling thread's network namespace.
  static std::vector<std::shared_ptr<listener>> shared() {
    std::unique_lock guard{os::process_state::get().lock};
    const std::vector<std::weak_ptr<listener>> known = registry();
    guard.unlock();
    const std::string network = os::network_identity();
    std::vector<std::shared_ptr<listener>> all;
    for (const std::weak_ptr<listener>& each : known)
      if (std::shared_ptr<listener> alive = each.lock();
          alive && !alive->fork_guard_.inherited() && alive->network_ == network)
        all.push_back(std::move(alive));
    return all;
  }

  static void share(const std::shared_ptr<listener>& fresh) {
    fresh->network_ = os::network_identity();
    const std::scoped_lock guard{os::process_state::get().lock};
    std::erase_if(registry(), [](const std::weak_ptr<listener>& each) { return each.expired(); });
    registry().push_back(fresh);
  }

  void add(const std::shared_ptr<inbox>& fresh) {
    const std::scoped_lock guard{lock_};
    std::erase_if(inboxes_, [](const std::weak_ptr<inbox>& each) { return each.expired(); });
    inboxes_.insert(inboxes_.begin(), fresh);
  }

  // The newest inbox with that id, or null.
  std::shared_ptr<inbox> find(std::string_view id) {
    std::unique_lock guard{lock_};
    const std::vector<std::weak_ptr<inbox>> all = inboxes_;
    guard.unlock();
    for (const std::weak_ptr<inbox>& each : all)
      if (std::shared_ptr<inbox> alive = each.lock(); alive && alive->id == id) return alive;
    return nullptr;
  }

  const os::descriptor socket;
  const os::address address;

 private:
  // Never destroyed. `process_state::lock` guards it.
  static std::vector<std::weak_ptr<listener>>& registry() {
    static auto* const all = new std::vector<std::weak_ptr<listener>>;
    return *all;
  }

  std::string network_;
  os::fork_guard fork_guard_;
  std::mutex lock_;
  std::vector<std::weak_ptr<inbox>> inboxes_;
};

using listeners = std::vector<std::shared_ptr<listener>>;

// The listeners, or the errno that explains why there are none.
struct listen_result {
  listeners opened;
  int problem = 0;
};

// A rendezvous at an address that the user gave is exclusive: a second job there must be told that the port is taken.
enum class sharing : std::uint8_t { exclusive, shared };

// Listens at one port of all these addresses, but for those of a family that the host lacks. Port 0 lets the kernel
// choose.
[[gnu::cold]] inline listen_result listen_on(const std::vector<os::address>& addresses, int port, sharing mode) {
  const listeners existing = mode == sharing::shared ? listener::shared() : listeners{};
  listen_result result;
  listeners unsuitable;  // kept open, so that the kernel does not choose their ports again
  for (std::size_t i = 0; i < addresses.size();) {
    const int common = result.opened.empty() ? port : result.opened.front()->address.port;
    const os::address wanted = addresses[i].at(common);
    ++i;
    const auto found = std::ranges::find_if(existing, [&](const auto& each) { return each->address == wanted; });
    if (found != existing.end()) {
      result.opened.push_back(*found);
      continue;
    }
    os::socket_result one = os::listen_at(wanted);
    if (one.socket) {
      result.opened.push_back(std::make_shared<listener>(std::move(one.socket), wanted));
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
  for (const std::shared_ptr<listener>& each : result.opened)
    if (mode == sharing::shared && std::ranges::count(existing, each) == 0) listener::share(each);
  return result;
}

// Listens on all IPv4 addresses and, unless the host has disabled it, on all IPv6 ones.
inline listen_result listen_everywhere(int port) {
  listen_result result = listen_on({{.family = os::address::ipv6}}, port, sharing::exclusive);
  if (!result.opened.empty() || result.problem == EADDRINUSE) return result;
  return listen_on({{.family = os::address::ipv4}}, port, sharing::exclusive);
}

}  // namespace rondo::detail::wire
