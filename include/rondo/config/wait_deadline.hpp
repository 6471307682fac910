// The timeout policy that all of rondo's waits share: warn once when a wait has become long, and fail it when its
// timeout has passed. Each place that waits supplies only its own part, which is who is awaited and the words for that.
#pragma once

#include <algorithm>
#include <optional>
#include <rondo/config/settings.hpp>
#include <rondo/core/stopwatch.hpp>
#include <string>
#include <utility>

namespace rondo::detail {

// What a long wait has to say. The warning is logged if the timeout has not yet passed, and the error is used if it
// has.
struct stall_report {
  std::string warning{};  // empty for a wait that never warns
  error timeout;          // its ranks are the ones to blame
};

class wait_deadline {
 public:
  wait_deadline(const settings& config, interval timeout) : config_{config}, timeout_{timeout} {}

  [[nodiscard]] interval waited() const { return watch_.elapsed(); }
  [[nodiscard]] bool expired() const { return waited() >= timeout_; }

  void set_timeout(interval timeout) { timeout_ = timeout; }

  // Counts from now again, as after progress. A wait that has warned does not warn a second time.
  void restart() { watch_ = stopwatch{}; }

  // Call it in each round of a wait. It logs the warning when that is due, and returns the error once the timeout has
  // passed; the caller throws that, or fails its communicator with it.
  //
  // `diagnose(waited)` runs only when one of the two is due, so it may be slow. It returns a `stall_report`, or nullopt
  // to be asked again in the next round, as while it is still collecting the other ranks' answers.
  [[nodiscard]] std::optional<error> check(auto diagnose) { return check(waited(), diagnose); }

  // The same, for a wait that measures its own length.
  [[nodiscard]] std::optional<error> check(interval length, auto diagnose) {
    if (length < timeout_ && !warning_is_due(length)) return std::nullopt;
    std::optional<stall_report> report = diagnose(length);
    if (!report) return std::nullopt;
    warned_ = true;
    if (length >= timeout_) return std::move(report->timeout);
    if (!report->warning.empty()) config_.log(log_level::warning, report->warning);
    return std::nullopt;
  }

  // True once, when the warning is due. With `expired` it replaces `check` in a wait that gets its diagnosis later,
  // from a server.
  bool time_to_warn() {
    if (!warning_is_due(waited())) return false;
    warned_ = true;
    return true;
  }

 private:
  [[nodiscard]] bool warning_is_due(interval length) const {
    return !warned_ && timeout_ < never && length >= std::min<interval>(60s, timeout_ / 2);
  }

  const settings& config_;
  interval timeout_;
  stopwatch watch_;
  bool warned_ = false;
};

}  // namespace rondo::detail
