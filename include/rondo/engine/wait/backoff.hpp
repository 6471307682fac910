// How a call waits: it spins briefly, then yields, then sleeps.
//
//   20 us   stop spinning; at once if ranks outnumber cores
//   2 ms    start sleeping; at once on a progress thread, unless one of the user's threads is waiting for it
//
// A kernel cannot wake a sleeping thread. So with a GPU, a progress thread waits like any other, and sleeps are an
// eighth as long.
//
// Before each sleep it runs the checks of a stalled wait, which may warn or throw.
#pragma once

#include <sched.h>

#include <algorithm>
#include <optional>
#include <rondo/engine/wait/collective_stall.hpp>
#include <rondo/os/thread.hpp>
#include <utility>

namespace rondo::detail {

// One period of waiting without progress. A wait that makes progress starts a new one.
class backoff {
 public:
  static constexpr interval shortest_sleep = 250us;

  explicit backoff(const wait_context& waiter) : waiter_{waiter} {}
  backoff(const backoff&) = delete;
  backoff& operator=(const backoff&) = delete;
  ~backoff() {
    if (counted_ != instant{}) count_rest();
  }

  // Call it after each poll that found nothing. Returns how long to sleep before the next, which is zero at first.
  // `futile` says that the communicator has failed, and that what is awaited will not be sent any more.
  interval next(bool futile = false) {
    if (futile) [[unlikely]]
      return poll_once_more();
    if (spinning_ && ++spins_ % spins_between_clocks != 0) {
      os::cpu_relax();
      return {};
    }
    return slow_down();
  }

 private:
  static constexpr unsigned spins_between_clocks = 32;

  // The data may have been sent between the last poll and the failure.
  [[gnu::cold, gnu::noinline]] interval poll_once_more() {
    if (std::exchange(was_futile_, true)) throw error{waiter_.comm.health.failure().cause};
    return {};
  }

  // Adds to the statistics' waiting time. The progress thread's wait for async messages holds up no call, and is left
  // out.
  void count_until(instant now) {
    const interval more = now - std::exchange(counted_, now);
    if (!waiter_.on_stall || !waiter_.options.background) waiter_.comm.calls.count_wait(more);
  }

  // A spin ends soon after its last reading of the clock, so that reading serves, and a short wait needs no other.
  [[gnu::noinline]] void count_rest() { count_until(spinning_ ? last_reading_ : clock::now()); }

  [[gnu::noinline]] interval slow_down() {
    last_reading_ = clock::now();
    if (counted_ == instant{}) {
      counted_ = last_reading_;
      watch_ = stopwatch{last_reading_};
    }
    const interval waited = watch_.elapsed(last_reading_);
    spinning_ &= waited < 20us;
    if (spinning_) return {};
    count_until(last_reading_);
    comm_state& comm = waiter_.comm;
    if (!waiter_.on_stall) comm.calls.polls.bump();
    if (const comm_state* const caller = waiter_.options.caller)
      caller->health.throw_if_hopeless(comm_failure::unknown, failure_seen_at_);
    comm.health.throw_if_hopeless(waiter_.call_number(), failure_seen_at_);

    const bool has_on_idle = waiter_.run_on_idle();
    if (waited < 2ms && (!waiter_.options.core_is_wanted() || comm.uses_gpu)) {
      ::sched_yield();
      return {};
    }
    check_stall(waited);
    return std::clamp<interval>(waited / 8, shortest_sleep, has_on_idle ? 1ms : 50ms) / (comm.uses_gpu ? 8 : 1);
  }

  [[gnu::cold]] void check_stall(interval waited) {
    if (waiter_.on_stall) return waiter_.on_stall(waited);
    if (!stall_) stall_.emplace(waiter_);
    stall_->check(waited);
  }

  const wait_context& waiter_;
  bool spinning_ = !waiter_.oversubscribed;
  bool was_futile_ = false;
  unsigned spins_ = 0;
  instant last_reading_, counted_;
  stopwatch watch_{instant{}};  // it starts at the first reading of the clock
  std::optional<instant> failure_seen_at_;
  std::optional<collective_stall> stall_;  // made at the first sleep, so that a short wait does not pay for it
};

}  // namespace rondo::detail
