// Records how the ranks ended, and decides which failure was the first.
#pragma once

#include <sys/wait.h>
#include <sysexits.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "ranks.hpp"

namespace launcher {

inline int status_of(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

// SIGABRT does not count, since that is how an uncaught error ends a survivor.
inline bool killed(int wait_status) { return WIFSIGNALED(wait_status) && WTERMSIG(wait_status) != SIGABRT; }

class failures {
 public:
  [[nodiscard]] int status() const { return all_.empty() ? 0 : status_of(all_.front().wait_status); }

  [[nodiscard]] std::optional<int> first_rank() const {
    return all_.empty() ? std::nullopt : std::optional{all_.front().rank};
  }

  [[nodiscard]] bool any_succeeded() const { return successes_ != 0; }

  // A killed rank's sockets close before it can be reaped, so a survivor may fail and be reaped ahead of it. The killed
  // rank is already in the kernel's exit path by then, and so it is put first when its status arrives.
  void note(int rank, pid_t pid, int wait_status, bool was_restarted, const std::vector<pid_t>& running) {
    if (status_of(wait_status) == 0) {
      ++successes_;
      return;
    }
    if (all_.empty()) std::ranges::copy_if(running, std::back_inserter(exiting_at_first_failure_), is_exiting);
    const bool outranks = killed(wait_status) && std::ranges::count(exiting_at_first_failure_, pid) != 0 &&
                          !killed(all_.front().wait_status);
    all_.insert(outranks ? all_.begin() : all_.end(), {rank, pid, wait_status, was_restarted});
  }

  // For --keep-going: whether the job counts as a success. At least as many ranks must have succeeded as failed by
  // themselves; killed ranks do not count, nor do restarted ones, which the end of the job may leave in its queue.
  // EX_DATAERR always fails the job, because it means that a rank went on with a wrong output, which may be among the
  // job's results.
  [[nodiscard]] bool survived() const {
    if (std::ranges::any_of(all_, [](const failure& f) { return status_of(f.wait_status) == EX_DATAERR; }))
      return false;
    return successes_ != 0 && successes_ >= std::ranges::count_if(all_, [](const failure& f) {
                                return !killed(f.wait_status) && !f.was_restarted;
                              });
  }

  static std::string describe(int rank, pid_t pid, int wait_status) {
    return "rank " + std::to_string(rank) + " (pid " + std::to_string(pid) + ") " +
           (WIFSIGNALED(wait_status) ? "was killed by signal " + std::to_string(WTERMSIG(wait_status)) + " (" +
                                           ::strsignal(WTERMSIG(wait_status)) + ")"
                                     : "exited with status " + std::to_string(status_of(wait_status)));
  }

  // The first failure, and each later one that ended in another way.
  [[nodiscard]] std::string report() const {
    std::string lines;
    for (auto f = all_.begin(); f != all_.end(); ++f) {
      if (std::ranges::find(all_.begin(), f, f->wait_status, &failure::wait_status) != f) continue;
      lines += (lines.empty() ? "rondo-run: " : "rondo-run: after that, ") + describe(f->rank, f->pid, f->wait_status) +
               "\n";
    }
    return lines;
  }

 private:
  struct failure {
    int rank;
    pid_t pid;
    int wait_status;
    bool was_restarted;
  };

  std::vector<failure> all_;
  std::vector<pid_t> exiting_at_first_failure_;
  std::ptrdiff_t successes_ = 0;
};

}  // namespace launcher
