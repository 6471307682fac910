// How a call waits: it spins briefly, then yields, then sleeps, and the longer it waits the more questions it asks.
//
//   20 us     stop spinning; at once if ranks outnumber cores
//   2 ms      start sleeping; at once in the background, unless the user is waiting for that
//   500 ms    tell everyone which call this is, in case they are in another
//   60 s      find out who is late, and warn
//   timeout   find out who is late, and fail
#pragma once

#include <sched.h>

#include <algorithm>
#include <optional>
#include <rondo/engine/wait/wait_context.hpp>
#include <rondo/os/thread.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

// One stretch of waiting in which nothing moves.
class backoff {
 public:
  explicit backoff(const wait_context& waiter) : waiter_{waiter} {}
  backoff(const backoff&) = delete;
  backoff& operator=(const backoff&) = delete;
  ~backoff() {
    if (start_ != instant{}) count_rest();
  }

  // Call it after each look that found nothing. Returns how long to sleep before the next, which is zero at first.
  interval next() {
    if (spinning_ && ++spins_ % spins_between_clocks != 0) {
      os::cpu_relax();
      return {};
    }
    return slow_down();
  }

 private:
  static constexpr unsigned spins_between_clocks = 32;

  // The thread that watches async messages keeps no call waiting.
  void count_until(instant now) {
    const interval more = now - std::exchange(counted_, now);
    if (!waiter_.on_stall || !waiter_.options.background) waiter_.comm.calls.count_wait(more);
  }

  // A spin ends soon after its last look at the clock.
  [[gnu::noinline]] void count_rest() { count_until(spinning_ ? looked_ : clock::now()); }

  [[gnu::noinline]] interval slow_down() {
    looked_ = clock::now();
    if (start_ == instant{}) start_ = counted_ = looked_;
    const interval waited = looked_ - start_;
    spinning_ &= waited < 20us;
    if (spinning_) return {};
    count_until(looked_);
    comm_state& members = waiter_.comm;
    if (!waiter_.on_stall) members.calls.polls.bump();
    if (const comm_state* const caller = waiter_.options.caller)
      caller->health.throw_if_hopeless(comm_failure::unknown, verdict_noticed_);
    members.health.throw_if_hopeless(waiter_.on_stall ? comm_failure::unknown : members.calls.current().number,
                                     verdict_noticed_);

    const bool has_chores = waiter_.run_on_idle();
    if (waited < 2ms && !waiter_.options.core_is_wanted()) {
      ::sched_yield();
      return {};
    }
    waiter_.on_stall ? waiter_.on_stall(waited) : ask_questions(waited);
    return std::clamp<interval>(waited / 8, 250us, has_chores ? 1ms : 50ms);
  }

  [[gnu::cold]] void ask_questions(interval waited) {
    const interval timeout = waiter_.options.timeout;
    const comm_state& members = waiter_.comm;
    const std::uint64_t number = members.calls.current().number;
    if (waited < std::min<interval>(500ms, timeout / 2)) return;
    if (!std::exchange(stalled_, true)) waiter_.control->announce_calls(members);
    if (const std::optional<error> loss = waiter_.control->find_missing(members)) waiter_.fail({*loss, number - 1});
    if (waited < (warned_ ? timeout : warning_time(timeout))) return;
    const straggler_query roll = waiter_.control->query_stragglers(members, number, std::min(waited, timeout) / 2);
    if (clock::now() - roll.started < straggler_query::time_to_answer) return;

    const std::vector<int> late = roll.late();

    // With nobody late, a slow link is at work somewhere, or a rank has frozen and liveness is about to say so.
    if (late.empty() && roll.working) excused_ = waited;
    if (late.empty() && waited - excused_ < timeout + std::min<interval>(waiter_.config.liveness, 60s)) return;
    const std::string report = roll.report(members, waited);
    if (waited < timeout) {
      warned_ = true;
      return waiter_.config.log(log_level::warning, report + members.recent_calls());
    }
    const char* const advice = late.empty() ? "\nCheck the network between the hosts." : waiter_.advice_on_lateness();
    waiter_.fail({{errc::timeout, report + advice, late}, number - 1});
  }

  const wait_context& waiter_;
  bool spinning_ = !waiter_.oversubscribed, stalled_ = false, warned_ = false;
  unsigned spins_ = 0;
  instant start_, looked_, counted_;
  interval excused_{};
  std::optional<instant> verdict_noticed_;
};

}  // namespace rondo::detail
