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
#include <rondo/engine/watchman.hpp>
#include <rondo/os/thread.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

// One stretch of waiting in which nothing moves.
class patience {
 public:
  explicit patience(const watchman& watch) : watch_{watch} {}
  patience(const patience&) = delete;
  patience& operator=(const patience&) = delete;
  ~patience() {
    if (start_ != instant{}) count_rest();
  }

  // Call it after each look that found nothing. Returns how long to sleep before the next, which is zero at first.
  interval next() {
    if (spinning_ && ++spins_ % spins_between_clocks != 0) {
      os::relax();
      return {};
    }
    return slow_down();
  }

 private:
  static constexpr unsigned spins_between_clocks = 32;

  // The thread that watches async messages keeps no call waiting.
  void count_until(instant now) {
    const interval more = now - std::exchange(counted_, now);
    if (!watch_.own_questions || !watch_.allowed.background) watch_.members.calls.count_wait(more);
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
    group& members = watch_.members;
    if (!watch_.own_questions) members.calls.polls.bump();
    if (const group* const caller = watch_.allowed.caller)
      caller->state.throw_if_hopeless(verdict::unknown, verdict_noticed_);
    members.state.throw_if_hopeless(watch_.own_questions ? verdict::unknown : members.calls.current().number,
                                    verdict_noticed_);

    const bool has_chores = watch_.run_on_idle();
    if (waited < 2ms && !watch_.allowed.core_is_wanted()) {
      ::sched_yield();
      return {};
    }
    watch_.own_questions ? watch_.own_questions(waited) : ask_questions(waited);
    return std::clamp<interval>(waited / 8, 250us, has_chores ? 1ms : 50ms);
  }

  [[gnu::cold]] void ask_questions(interval waited) {
    const interval timeout = watch_.allowed.timeout;
    const group& members = watch_.members;
    const std::uint64_t number = members.calls.current().number;
    if (waited < std::min<interval>(500ms, timeout / 2)) return;
    if (!std::exchange(stalled_, true)) watch_.control->make_claim(members);
    if (const std::optional<error> loss = watch_.control->find_missing(members)) watch_.fail({*loss, number - 1});
    if (waited < (warned_ ? timeout : warning_time(timeout))) return;
    const roll_call roll = watch_.control->call_roll(members, number, std::min(waited, timeout) / 2);
    if (clock::now() - roll.started < roll_call::time_to_answer) return;

    const std::vector<int> late = roll.late();

    // With nobody late, a slow link is at work somewhere, or a rank has frozen and liveness is about to say so.
    if (late.empty() && roll.working) excused_ = waited;
    if (late.empty() && waited - excused_ < timeout + std::min<interval>(watch_.chosen.liveness, 60s)) return;
    const std::string report = roll.report(members, waited);
    if (waited < timeout) {
      warned_ = true;
      return watch_.chosen.log(log_level::warning, report + members.recent_calls());
    }
    const char* const advice = late.empty() ? "\nCheck the network between the hosts." : watch_.advice_on_lateness();
    watch_.fail({{errc::timeout, report + advice, late}, number - 1});
  }

  const watchman& watch_;
  bool spinning_ = !watch_.crowded, stalled_ = false, warned_ = false;
  unsigned spins_ = 0;
  instant start_, looked_, counted_;
  interval excused_{};
  std::optional<instant> verdict_noticed_;
};

}  // namespace rondo::detail
