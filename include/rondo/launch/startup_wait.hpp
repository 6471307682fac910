// The terms on which start-up waits: for how long, when to speak up, and how it is cancelled.
#pragma once

#include <algorithm>
#include <functional>
#include <rondo/config/settings.hpp>
#include <rondo/os/descriptor.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

// Sends this rank's card, and returns every rank's.
using peer_info_exchange = std::function<std::vector<std::string>(const settings&, const std::string& card)>;

class startup_wait {
 public:
  explicit startup_wait(const settings& config) : config_{config} {}

  // True once, when the wait has become long.
  bool time_to_warn() { return waited() >= warning_time(config_.timeout) && !std::exchange(warned_, true); }
  [[nodiscard]] bool expired() const { return waited() >= config_.timeout; }
  // For a single answer, which is worth a moment even under a shorter timeout.
  [[nodiscard]] bool overdue() const { return expired() && waited() >= 1s; }
  [[nodiscard]] interval waited() const { return clock::now() - start_; }

  [[gnu::cold]] void warn(std::string_view whom, std::string_view likely_cause = {}) const {
    config_.log(log_level::warning, text("start-up has waited ", to_string(waited()), " for ", whom,
                                         likely_cause.empty() ? "" : "; ", likely_cause));
  }

  // Sleeps the longer, the longer it has waited.
  [[gnu::cold]] void pause(os::poll_set set = {}) const {
    if (config_.user_options.stop.stop_requested()) fail(errc::aborted, "start-up was stopped");
    if (config_.user_options.on_idle) config_.user_options.on_idle();
    os::wait(set, std::clamp<interval>(waited() / 8, 1ms, config_.user_options.on_idle ? 1ms : 50ms));
  }

 private:
  const settings& config_;
  instant start_ = clock::now();
  bool warned_ = false;
};

[[gnu::cold]] inline error never_came(const std::vector<int>& missing, interval waited, std::string_view likely_cause) {
  constexpr std::string_view advice =
      "\nCheck that all ranks were started, with the same rendezvous and size, or raise RONDO_TIMEOUT.";
  return {errc::bootstrap,
          text(rank_list(missing), " did not join the job within ", to_string(waited),
               likely_cause.empty() ? advice : "; ", likely_cause),
          missing};
}

}  // namespace rondo::detail
