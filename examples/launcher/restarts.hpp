// For --restart: which lost ranks are started again, and the ticket with which they come back.
#pragma once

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
  // Unless the user has named a ticket file, it gives the ranks one in a private directory.
  explicit restart_policy(launch_options& options) : options_{options}, left_{options.max_restarts.value_or(0)} {
    if (left_ == 0 || !options.ticket_file.empty()) return;
    if (const char* const given = std::getenv("RONDO_TICKET_FILE"); given != nullptr && *given != '\0') {
      options.ticket_file = std::filesystem::absolute(given);
      return;
    }
    std::string name = std::filesystem::temp_directory_path() / "rondo-run-XXXXXX";
    check(::mkdtemp(name.data()) != nullptr ? 0 : -1, "make a directory for the ticket");
    directory_ = name;
    options.ticket_file = directory_ / "ticket";
  }
  restart_policy(const restart_policy&) = delete;
  restart_policy& operator=(const restart_policy&) = delete;
  ~restart_policy() {
    std::error_code ignored;
    if (!directory_.empty()) std::filesystem::remove_all(directory_, ignored);
  }

  // Counts a restart, if one is due. A rank that fails by itself soon after a restart would only do so again. A shell
  // reports its killed program as 128 plus the signal.
  bool allow(int wait_status, std::optional<clock::time_point> restarted_at) {
    const int status = status_of(wait_status);
    const bool was_killed = status > 128 && status <= 128 + SIGRTMAX && status != 128 + SIGABRT;
    if (left_ == 0 || (!was_killed && restarted_at && clock::now() - *restarted_at < 60s)) return false;
    --left_;
    return true;
  }

  // Empty until the program has called `open`.
  [[nodiscard]] std::string ticket() const {
    std::error_code ignored;
    return std::filesystem::exists(options_.ticket_file, ignored) ? options_.ticket_file : options_.join;
  }

 private:
  const launch_options& options_;
  int left_;
  std::filesystem::path directory_;  // empty unless it has made one
};

}  // namespace launcher
