// For --restart: which lost ranks are started again, and how they come back.
//
// The ranks keep a file in a private directory. It is missing until the job has started, empty until the job is open,
// and then holds the newest ticket.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <system_error>

#include "clock.hpp"
#include "failures.hpp"
#include "ranks.hpp"

namespace launcher {

class restart_policy {
 public:
  enum class job_phase : std::uint8_t { starting, running, open };

  explicit restart_policy(launch_options& options) : options_{options}, left_{options.max_restarts.value_or(0)} {
    if (left_ == 0) return;
    std::string name = std::filesystem::temp_directory_path() / "rondo-run-XXXXXX";
    check(::mkdtemp(name.data()) != nullptr ? 0 : -1, "make a directory for the ticket");
    directory_ = std::filesystem::absolute(name);
    options.restart_file = directory_ / "ticket";
  }
  restart_policy(const restart_policy&) = delete;
  restart_policy& operator=(const restart_policy&) = delete;
  ~restart_policy() {
    std::error_code ignored;
    if (!directory_.empty()) std::filesystem::remove_all(directory_, ignored);
  }

  // Counts a restart, if one is due. A rank that fails by itself at start-up, or soon after a restart, would only do so
  // again. But a kill during start-up can fail the ranks that have come to the rendezvous. A shell reports its killed
  // program as 128 plus the signal.
  bool allow(int wait_status, std::optional<clock::time_point> restarted_at) {
    const int status = status_of(wait_status);
    const bool was_killed = status > 128 && status <= 128 + SIGRTMAX && status != 128 + SIGABRT;
    if (was_killed) last_kill_ = clock::now();
    const bool is_due =
        was_killed || (phase() == job_phase::starting ? clock::now() < last_kill_ + 5s
                                                      : !restarted_at || clock::now() >= *restarted_at + 60s);
    if (left_ == 0 || !is_due) return false;
    --left_;
    last_loss_ = clock::now();
    return true;
  }

  [[nodiscard]] job_phase phase() const {
    if (!ticket().empty()) return job_phase::open;
    std::error_code ignored;
    return std::filesystem::exists(options_.restart_file, ignored) ? job_phase::running : job_phase::starting;
  }

  // A start-up that was ending as the rank was lost needs a moment to show. So does one that the loss has failed.
  [[nodiscard]] bool can_restart_now() const {
    const job_phase now = phase();
    return now == job_phase::open || (now == job_phase::starting && clock::now() >= last_loss_ + 500ms);
  }

  // Empty until the job is open.
  [[nodiscard]] std::string ticket() const {
    std::error_code missing;
    const std::uintmax_t size = std::filesystem::file_size(options_.restart_file, missing);
    return !missing && size != 0 ? options_.restart_file : options_.join;
  }

 private:
  const launch_options& options_;
  int left_;
  std::filesystem::path directory_;  // empty without --restart
  clock::time_point last_kill_ = clock::time_point::min(), last_loss_;
};

}  // namespace launcher
