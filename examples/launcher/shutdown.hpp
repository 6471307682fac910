// When the launcher itself ends the ranks that are left after a failure: first with SIGTERM, and then with SIGKILL.
//
// Once a job has been told to stop, ranks with nothing to save exit with any status, while others write a checkpoint.
// So a signal from outside puts these steps off.
#pragma once

#include <algorithm>
#include <csignal>
#include <optional>

#include "clock.hpp"

namespace launcher {

inline constexpr auto error_report_time = 2s;  // after a failure, for the other ranks to print their errors

class shutdown_timer {
 public:
  explicit shutdown_timer(clock::duration grace_period) : grace_period_{grace_period} {}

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
  [[nodiscard]] bool has_signalled() const { return term_sent_at_.has_value(); }

  [[nodiscard]] clock::time_point next_step() const {
    if (!failed_at_ || told_to_stop_ || kill_sent_) return no_deadline;
    return term_sent_at_ ? std::max(*term_sent_at_ + grace_period_, earliest_kill_)
                         : std::max(*failed_at_ + error_report_time, earliest_term_);
  }

  // Returns the signal that is due now, if any, and records it as sent.
  std::optional<int> take_due_signal() {
    if (clock::now() < next_step()) return std::nullopt;
    if (term_sent_at_) {
      kill_sent_ = true;
      return SIGKILL;
    }
    term_sent_at_ = clock::now();
    return SIGTERM;
  }

 private:
  static constexpr auto notice_period = 10min;

  clock::duration grace_period_;
  std::optional<clock::time_point> failed_at_, term_sent_at_;
  clock::time_point earliest_term_, earliest_kill_;
  bool told_to_stop_ = false, kill_sent_ = false;
};

}  // namespace launcher
