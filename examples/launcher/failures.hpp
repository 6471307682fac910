// Which rank's failure was the first.
#pragma once

#include <sys/wait.h>
#include <sysexits.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <string>
#include <vector>

#include "ranks.hpp"

namespace launcher {

inline int status_of(int raw) { return WIFSIGNALED(raw) ? 128 + WTERMSIG(raw) : WEXITSTATUS(raw); }

class failures {
 public:
  [[nodiscard]] int status() const { return all_.empty() ? 0 : status_of(all_.front().raw); }

  // A killed rank's sockets close before it can be reaped, so a survivor may fail and be reaped ahead of it. Such a
  // rank is already in the kernel's exit path by then. SIGABRT is how an uncaught error ends a survivor.
  void note(int rank, pid_t pid, int raw, const std::vector<pid_t>& running) {
    if (status_of(raw) == 0) {
      ++successes_;
      return;
    }
    if (all_.empty()) std::ranges::copy_if(running, std::back_inserter(dying_meanwhile_), is_exiting);
    const bool outranks = killed(raw) && std::ranges::count(dying_meanwhile_, pid) != 0 && !killed(all_.front().raw);
    all_.insert(outranks ? all_.begin() : all_.end(), {rank, pid, raw});
  }

  // Whether those that went on have finished the job. Ranks that were killed had no say in that. A rank that went on
  // with a wrong output exits with EX_DATAERR, and its results may be among the job's.
  [[nodiscard]] bool overcome() const {
    if (std::ranges::any_of(all_, [](const failure& f) { return status_of(f.raw) == EX_DATAERR; })) return false;
    return successes_ != 0 &&
           successes_ >= std::ranges::count_if(all_, [](const failure& f) { return !killed(f.raw); });
  }

  static std::string to_string(int rank, pid_t pid, int raw) {
    return "rank " + std::to_string(rank) + " (pid " + std::to_string(pid) + ") " +
           (WIFSIGNALED(raw)
                ? "was killed by signal " + std::to_string(WTERMSIG(raw)) + " (" + ::strsignal(WTERMSIG(raw)) + ")"
                : "exited with status " + std::to_string(status_of(raw)));
  }

  // The first failure, and each later one that ended in another way.
  [[nodiscard]] std::string report() const {
    std::string lines;
    for (auto f = all_.begin(); f != all_.end(); ++f) {
      if (std::ranges::find(all_.begin(), f, f->raw, &failure::raw) != f) continue;
      lines += (lines.empty() ? "rondo-run: " : "rondo-run: after that, ") + to_string(f->rank, f->pid, f->raw) + "\n";
    }
    return lines;
  }

 private:
  struct failure {
    int rank;
    pid_t pid;
    int raw;
  };

  static bool killed(int raw) { return WIFSIGNALED(raw) && WTERMSIG(raw) != SIGABRT; }

  std::vector<failure> all_;
  std::vector<pid_t> dying_meanwhile_;
  std::ptrdiff_t successes_ = 0;
};

}  // namespace launcher
