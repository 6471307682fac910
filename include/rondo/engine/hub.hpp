// The one transport of a job's communicators, and the lock behind which their threads take turns at it.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <rondo/os/alarm.hpp>
#include <rondo/transport/any_transport.hpp>
#include <rondo/transport/loopback.hpp>
#include <utility>

namespace rondo::detail {

struct hub {
  // Any waiter moves everyone's messages, so one that moves something wakes those that sleep. Needs the lock.
  bool progress() {
    polled = true;
    const bool moved = carrier && carrier->progress();
    if (moved) wake_sleepers();
    return moved;
  }

  void wake_sleepers() {
    if (sleepers != 0) alert.ring();
  }

  // On the control thread.
  [[gnu::cold]] void drain() {
    const std::unique_lock guard{lock, std::try_to_lock};
    if (!guard || !carrier) return;
    carrier->drain();
    if (!polled) progress();
    polled = false;
  }

  [[gnu::cold]] bool delivered() {
    const std::scoped_lock guard{lock};
    return !carrier || carrier->delivered();
  }

  os::alarm alert;
  std::mutex lock;                         // guards all below, and every transfer that has been posted
  std::unique_ptr<any_transport> carrier;  // null in a job of one
  loopback own_messages;
  int waiters = 0, sleepers = 0;
  bool polled = false;
};

}  // namespace rondo::detail
