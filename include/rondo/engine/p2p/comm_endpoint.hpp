// One communicator's access to the job's shared transport: it posts transfers, and waits for them.
#pragma once

#include <algorithm>
#include <mutex>
#include <optional>
#include <rondo/engine/p2p/shared_transport.hpp>
#include <rondo/engine/wait/backoff.hpp>
#include <span>
#include <utility>

namespace rondo::detail {

class comm_endpoint {
 public:
  comm_endpoint(shared_transport& shared, const comm_state& comm) : shared_{shared}, comm_{comm} {}

  // Fills in the destination. `peer` is a rank of this communicator, and the transport knows only ranks of the job.
  void address(transport::transfer& item, int peer) const {
    item.label.communicator = comm_.id;
    item.peer = comm_.in_job(peer);
  }

  void post(std::span<transport::transfer> receives, std::span<transport::transfer> sends) {
    const std::scoped_lock guard{shared_.lock};
    throw_if_cancelled();
    for (transport::transfer& item : receives) start(item, false);
    for (transport::transfer& item : sends) start(item, true);
    shared_.wake_sleepers();
  }

  // For a `protocol_layer`, and for what `await` calls.
  void post_one_under_lock(transport::transfer& item, bool sends) {
    start(item, sends);
    shared_.wake_sleepers();
  }

  // These two need the lock, and a transport that `supports_probes`.
  [[nodiscard]] std::optional<transport::envelope> peek(int peer, std::optional<std::uint32_t> tag) const {
    const transport::message_filter wanted{comm_.in_job(peer), comm_.id, tag};
    return peer == comm_.rank ? shared_.to_self.peek(wanted) : shared_.remote->peek(wanted);
  }
  bool withdraw(transport::transfer& item) {
    if (item.state != transport::transfer::status::pending) return false;
    return item.peer == comm_.in_job(comm_.rank) ? shared_.to_self.withdraw(item) : shared_.remote->withdraw(item);
  }

  // Drives the transport until `ready` returns true. `steps` returns the sum of the awaited transfers' progress
  // counters, and `awaits_lost_rank` whether any of them `needs_lost_rank`. All run under the lock, so they may look at
  // transfers.
  void await(const wait_context& waiter, auto ready, auto steps, auto awaits_lost_rank) {
    std::unique_lock guard{shared_.lock};
    throw_if_cancelled();
    shared_.progress();
    if (!ready()) keep_waiting(waiter, ready, steps, awaits_lost_rank, guard);
  }

  [[nodiscard]] bool needs_lost_rank(const transport::transfer& item) const {
    return item.state == transport::transfer::status::pending && comm_.health.has_lost(item.peer);
  }

  // Drives the transport once, unless another thread is doing so.
  void poll() {
    poll([] {});
  }

  // The same, and then `look` may look at transfers.
  void poll(auto look) {
    const std::unique_lock guard{shared_.lock, std::try_to_lock};
    if (!guard) return;
    shared_.progress();
    look();
  }

  void with_lock(auto action) {
    const std::scoped_lock guard{shared_.lock};
    action();
  }

  // Runs `action` under the lock to give `layer` work. The layer then advances until the communicator is cancelled.
  void post_to_layer(protocol_layer& layer, auto action) {
    const std::scoped_lock guard{shared_.lock};
    throw_if_cancelled();
    const std::pair entry{comm_.id, &layer};
    if (std::ranges::count(shared_.layers, entry) == 0) shared_.layers.push_back(entry);
    action();
    shared_.wake_sleepers();
  }

  // A thread calls this after it has changed something that the `ready` of another thread looks at.
  void wake_waiters() { shared_.wakeup.notify_all(); }

  // Nothing touches this communicator's buffers once this returns. Unless the communicator has failed, no thread may be
  // in `await`.
  [[gnu::cold]] void cancel_all() {
    const std::scoped_lock guard{shared_.lock};
    cancelled_ = true;
    shared_.cancel(comm_.id);
  }

 private:
  // Raises a count while it lives. It takes the lock back if need be, since an exception may come while that is
  // released.
  class scoped_count {
   public:
    scoped_count(int& count, std::unique_lock<std::mutex>& guard) : count_{++count}, guard_{guard} {}
    scoped_count(const scoped_count&) = delete;
    scoped_count& operator=(const scoped_count&) = delete;
    ~scoped_count() {
      if (!guard_) guard_.lock();
      --count_;
    }

   private:
    int& count_;
    std::unique_lock<std::mutex>& guard_;
  };

  [[gnu::always_inline]] void start(transport::transfer& item, bool sends) {
    const bool to_self = item.peer == comm_.in_job(comm_.rank);
    if (to_self && sends) return shared_.to_self.send(item);
    if (to_self) return shared_.to_self.receive(item);
    if (sends) return shared_.remote->send(item);
    shared_.remote->receive(item);
  }

  // The rest of `await`, which a short wait never reaches.
  [[gnu::noinline]] void keep_waiting(const wait_context& waiter, auto ready, auto steps, auto awaits_lost_rank,
                                      std::unique_lock<std::mutex>& guard) {
    const scoped_count waiting{shared_.waiters, guard};
    std::optional<backoff> wait;
    std::uint32_t steps_seen = 0;
    for (interval sleep_time{};;) {
      std::optional<os::notifier::waiter> wakeup;
      os::poll_set set;
      if (sleep_time != interval{}) sleep_time = prepare_to_sleep(wakeup, set, sleep_time);
      throw_if_cancelled();
      const bool moved = shared_.progress();
      if (ready()) return;
      // Progress restarts the backoff. If other threads are waiting too, what has moved may be theirs, and must not
      // hide that this wait is stuck. Counting steps costs more, so a lone waiter does that only when it sleeps.
      const bool counts_steps = shared_.waiters != 1 || wakeup;
      const std::uint32_t steps_now = counts_steps ? steps() : steps_seen;
      if (std::exchange(steps_seen, steps_now) != steps_now || (moved && shared_.waiters == 1)) wait.reset();
      if (moved && !waiter.on_stall) waiter.comm.calls.advances.bump();
      const bool futile = !moved && waiter.is_futile(awaits_lost_rank) && !shared_.awaits_last_bytes();
      if (wakeup && !moved && !futile) sleep(*wakeup, std::move(set), sleep_time, guard);
      guard.unlock();
      const interval next = (wait ? *wait : wait.emplace(waiter)).next(futile);
      sleep_time = moved || wakeup ? interval{} : next;
      guard.lock();
    }
  }

  void throw_if_cancelled() const {
    if (cancelled_) throw_failure();
  }
  [[noreturn, gnu::cold, gnu::noinline]] void throw_failure() const { throw error{comm_.health.failure().cause}; }

  // Registers for wake-ups before the last poll, so that none is missed. A transport that has nothing to sleep on is
  // polled each millisecond, and much more often early in a wait, when a fast link would otherwise fall idle.
  [[gnu::cold]] interval prepare_to_sleep(std::optional<os::notifier::waiter>& wakeup, os::poll_set& set,
                                          interval sleep_time) {
    wakeup.emplace(shared_.wakeup);
    if (!shared_.remote || shared_.remote->watch(set)) return sleep_time;
    return sleep_time <= backoff::shortest_sleep ? 20us : std::min<interval>(sleep_time, 1ms);
  }

  [[gnu::cold]] void sleep(const os::notifier::waiter& wakeup, os::poll_set set, interval sleep_time,
                           std::unique_lock<std::mutex>& guard) {
    const scoped_count asleep{shared_.sleepers, guard};
    guard.unlock();
    wakeup.sleep(std::move(set), sleep_time);
  }

  shared_transport& shared_;
  const comm_state& comm_;
  bool cancelled_ = false;
};

}  // namespace rondo::detail
