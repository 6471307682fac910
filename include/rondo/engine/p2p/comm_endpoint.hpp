// One communicator's use of the hub: posting transfers, and waiting for them.
#pragma once

#include <mutex>
#include <optional>
#include <rondo/engine/p2p/shared_transport.hpp>
#include <rondo/engine/wait/backoff.hpp>
#include <span>

namespace rondo::detail {

class comm_endpoint {
 public:
  comm_endpoint(shared_transport& shared, const comm_state& members) : hub_{shared}, members_{members} {}

  // `peer` is a rank of this communicator.
  void address(transport::transfer& item, int peer) const {
    item.label.communicator = members_.id;
    item.peer = members_.in_job(peer);
  }

  void post(std::span<transport::transfer> receives, std::span<transport::transfer> sends) {
    const std::scoped_lock guard{hub_.lock};
    require_whole();
    const int me = members_.in_job(members_.rank);
    for (transport::transfer& item : receives)
      item.peer == me ? hub_.to_self.receive(item) : hub_.remote->receive(item);
    for (transport::transfer& item : sends) item.peer == me ? hub_.to_self.send(item) : hub_.remote->send(item);
    hub_.wake_sleepers();
  }

  // Moves messages until `ready`, which runs under the lock and so may look at transfers. So does `steps`,
  // which adds up those of the transfers that are awaited.
  void await(const wait_context& waiter, auto ready, auto steps) {
    std::unique_lock guard{hub_.lock};
    const presence waiting{hub_.waiters, guard};
    std::optional<backoff> wait;
    std::uint32_t steps_seen = 0;
    for (interval nap{};;) {
      std::optional<os::notifier::waiter> ear;
      os::poll_set set;
      if (nap != interval{}) nap = prepare_to_sleep(ear, set, nap);
      require_whole();
      const bool moved = hub_.progress();
      if (ready()) return;
      // With other waiters there, what moved may be theirs, and must not hide that this wait is stuck.
      if (hub_.waiters == 1 ? moved : steps() != steps_seen) wait.reset();
      if (hub_.waiters != 1) steps_seen = steps();
      if (moved && !waiter.on_stall) waiter.comm.calls.advances.bump();
      if (ear && !moved) sleep(*ear, std::move(set), nap, guard);
      guard.unlock();
      const interval next = (wait ? *wait : wait.emplace(waiter)).next();
      nap = moved || ear ? interval{} : next;
      guard.lock();
    }
  }

  void with_lock(auto look) {
    const std::scoped_lock guard{hub_.lock};
    look();
  }

  // For a thread that has changed what `ready` would say.
  void wake_waiters() { hub_.wakeup.notify_all(); }

  // Nothing touches this communicator's buffers once it returns. Only after a failure may a thread still be waiting.
  [[gnu::cold]] void cancel_all() {
    const std::scoped_lock guard{hub_.lock};
    severed_ = true;
    hub_.cancel(members_.id);
  }

 private:
  // Counts itself, under the lock.
  class presence {
   public:
    presence(int& count, std::unique_lock<std::mutex>& guard) : count_{++count}, guard_{guard} {}
    presence(const presence&) = delete;
    presence& operator=(const presence&) = delete;
    ~presence() {
      if (!guard_) guard_.lock();
      --count_;
    }

   private:
    int& count_;
    std::unique_lock<std::mutex>& guard_;
  };

  void require_whole() const {
    if (severed_) throw error{members_.health.failure().cause};
  }

  [[gnu::cold]] interval prepare_to_sleep(std::optional<os::notifier::waiter>& ear, os::poll_set& set, interval nap) {
    ear.emplace(hub_.wakeup);
    return !hub_.remote || hub_.remote->watch(set) ? nap : std::min<interval>(nap, 1ms);
  }

  [[gnu::cold]] void sleep(const os::notifier::waiter& ear, os::poll_set set, interval nap,
                           std::unique_lock<std::mutex>& guard) {
    const presence asleep{hub_.sleepers, guard};
    guard.unlock();
    ear.sleep(std::move(set), nap);
  }

  shared_transport& hub_;
  const comm_state& members_;
  bool severed_ = false;
};

}  // namespace rondo::detail
