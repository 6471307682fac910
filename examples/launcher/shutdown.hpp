// When the launcher itself ends the ranks, after a failure or at the time limit: first with SIGTERM, then with SIGKILL.
//
// Once a job has been told to stop, ranks with nothing to save exit with any status, while others write a checkpoint.
// So a signal from outside puts off the steps after a failure. Nothing puts off the time limit.
#pragma once

#include <algorithm>
#include <csignal>
#include <optional>

#include "clock.hpp"

namespace launcher {

inline constexpr auto error_report_time = 2s;  // after a failure, for the other ranks to print their errors

class shutdown_timer {
 public:
  shutdown_timer(clock::duration grace_period, std::optional<clock::duration> time_limit)
      : grace_period_{grace_period}, time_limit_{time_limit ? clock::now() + *time_limit : no_deadline} {}

  void note_failure() {
    if (!failed_at_) failed_at_ = clock::now();
  }

  // After a signal to stop, the launcher ends no rank by itself: the signal's sender has its own deadline.
  void note_stop() { told_to_stop_ = true; }

  // A warning signal, or a stop on another node, may never be followed by a signal to stop this node. So they only
  // delay the steps, by `notice_period`.
  void note_warning() { earliest_term_ = clock::now() + notice_period; }
  void note_remote_stop() { earliest_kill_ = clock::now() + notice_period; }

  [[nodiscard]] bool told_to_stop() const { return told_to_stop_; }
  [[nodiscard]] bool has_signalled() const { return term_sent_at_ || timed_out_; }
  [[nodiscard]] bool timed_out() const { return timed_out_; }

  [[nodiscard]] clock::time_point next_step() const {
    if (kill_sent_) return no_deadline;
    return std::min(timed_out_ ? time_limit_ + grace_period_ : time_limit_, step_after_failure());
  }

  // Returns the signal that is due now, if any, and records it as sent.
  std::optional<int> take_due_signal() {
    if (clock::now() < next_step()) return std::nullopt;
    if (!timed_out_ && clock::now() >= time_limit_) {
      timed_out_ = true;
      time_limit_ = clock::now();  // the launcher may be late, and the ranks still get their whole grace period
      return SIGTERM;
    }
    if (has_signalled()) {
      kill_sent_ = true;
      return SIGKILL;
    }
    term_sent_at_ = clock::now();
    return SIGTERM;
  }

 private:
  static constexpr auto notice_period = 10min;

  [[nodiscard]] clock::time_point step_after_failure() const {
    if (!failed_at_ || told_to_stop_) return no_deadline;
    if (term_sent_at_) return std::max(*term_sent_at_ + grace_period_, earliest_kill_);
    return timed_out_ ? no_deadline : std::max(*failed_at_ + error_report_time, earliest_term_);
  }

  clock::duration grace_period_;
  clock::time_point time_limit_;
  std::optional<clock::time_point> failed_at_, term_sent_at_;
  clock::time_point earliest_term_, earliest_kill_;
  bool told_to_stop_ = false, timed_out_ = false, kill_sent_ = false;
};

}  // namespace launcher
