// The one transport of a job's communicators, and the lock behind which their threads take turns at it.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <rondo/os/notifier.hpp>
#include <rondo/os/thread.hpp>
#include <rondo/transport/any_transport.hpp>
#include <rondo/transport/loopback.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

struct shared_transport {
  // Any waiter moves everyone's messages, so one that moves something wakes those that sleep. Needs the lock.
  bool progress() {
    polled = true;
    const bool moved = remote && remote->progress();
    if (moved) wake_sleepers();
    return moved;
  }

  void wake_sleepers() {
    if (sleepers != 0) wakeup.notify_all();
  }

  // On the control thread.
  [[gnu::cold]] void drain() {
    const std::unique_lock guard{lock, std::try_to_lock};
    if (!guard || !remote) return;
    remote->drain();
    if (!polled) progress();
    polled = false;
  }

  [[gnu::cold]] bool delivered() {
    const std::scoped_lock guard{lock};
    return !remote || remote->delivered();
  }

  // False if a signal handler has interrupted the calling thread while that holds the lock.
  [[gnu::cold]] bool can_be_locked() {
    for (const instant limit = clock::now() + 250ms; clock::now() < limit; os::sleep_for(100us))
      if (const std::unique_lock guard{lock, std::try_to_lock}) return true;
    return false;
  }

  // Nothing touches that communicator's buffers afterwards. Needs the lock.
  [[gnu::cold]] void cancel(std::uint64_t communicator) {
    to_self.cancel(communicator);
    if (remote) remote->cancel(communicator);
    wake_sleepers();
  }

  // Of the communicators that have been cancelled, on this rank or by a peer's leaving.
  [[gnu::cold]] std::vector<unreceived_message> take_unreceived(int own_rank) {
    const std::scoped_lock guard{lock};
    std::vector<unreceived_message> all;
    for (const transport::envelope& label : std::exchange(to_self.unreceived, {}))
      all.push_back({own_rank, true, label});
    if (!remote) return all;
    remote->drain();
    remote->take_unreceived(all);
    return all;
  }

  os::notifier wakeup;
  std::mutex lock;                        // guards all below, and every transfer that has been posted
  std::unique_ptr<any_transport> remote;  // null in a job of one
  loopback to_self;
  int waiters = 0, sleepers = 0;
  bool polled = false;
};

}  // namespace rondo::detail
