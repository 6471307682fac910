// The signals that the launcher handles, and what each means to it.
#pragma once

#include <algorithm>
#include <array>
#include <csignal>

#include "clock.hpp"

namespace launcher {

// Whoever sends one of these ends the job, and has a deadline of their own.
inline constexpr std::array stop_signals{SIGINT, SIGTERM, SIGHUP, SIGQUIT};

// Schedulers send one of these some minutes before the end, but programs have other uses for them too.
inline constexpr std::array warning_signals{SIGUSR1, SIGUSR2, SIGXCPU, SIGALRM, SIGURG};

inline bool is_stop(int number) { return std::ranges::count(stop_signals, number) != 0; }
inline bool is_warning(int number) { return std::ranges::count(warning_signals, number) != 0; }

// Counts one signal, without its duplicates. timeout(1) sends it twice in a row, and a scheduler may send it to both of
// the launcher's processes. Forwarding a duplicate would interrupt the ranks' handlers.
class signal_counter {
 public:
  [[nodiscard]] int total() const { return std::max(routes_[0].count, routes_[1].count); }

  // Returns false for a duplicate.
  bool add(bool through_front) {
    const int before = total();
    route& by = routes_.at(through_front ? 1 : 0);
    if (by.count > 0 && clock::now() - by.latest < 250ms) return false;
    by = {.count = by.count + 1, .latest = clock::now()};
    return total() > before;
  }

 private:
  struct route {
    int count;
    clock::time_point latest;
  };

  std::array<route, 2> routes_{};
};

// The signals by which the supervisor learns of the front process, the one that the user started, and of other nodes.
inline int front_died_signal() { return SIGRTMIN; }
inline int remote_stop_signal() { return SIGRTMIN + 1; }
inline int remote_failure_signal() { return SIGRTMIN + 2; }

// A signal that was ignored when the launcher started, as under nohup, stays ignored for the launcher and the ranks. It
// must not be blocked, since the kernel queues a blocked signal even if it is ignored.
inline sigset_t handled_signals() {
  sigset_t set;
  ::sigemptyset(&set);
  const auto add_unless_ignored = [&](int number) {
    struct sigaction present{};
    if (::sigaction(number, nullptr, &present) == 0 && present.sa_handler != SIG_IGN) ::sigaddset(&set, number);
  };
  std::ranges::for_each(stop_signals, add_unless_ignored);
  std::ranges::for_each(warning_signals, add_unless_ignored);
  add_unless_ignored(SIGTSTP);
  for (const int number :
       {SIGCHLD, SIGPIPE, SIGCONT, front_died_signal(), remote_stop_signal(), remote_failure_signal()})
    ::sigaddset(&set, number);
  return set;
}

}  // namespace launcher
