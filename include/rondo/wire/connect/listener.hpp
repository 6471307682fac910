// A listening socket, which all jobs of a process share, so that a rank needs one port however many jobs it joins. Any
// of their threads may accept a connection, and passes it to the inbox that the dialer has named.
#pragma once

#include <memory>
#include <mutex>
#include <rondo/os/socket.hpp>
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
  std::mutex lock_;
  std::vector<std::weak_ptr<inbox>> inboxes_;
};

using listeners = std::vector<std::shared_ptr<listener>>;

}  // namespace rondo::detail::wire
