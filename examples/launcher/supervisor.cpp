// The launcher is two processes, so that either can clean up when the other gets SIGKILL:
//
//   front         what the user started; it passes signals on, and keeps in touch with the other nodes
//     supervisor  in a session of its own, so that a terminal's Ctrl-C reaches each rank once and not twice
//       ranks     each in its own process group, so that signals reach the children of a wrapper script too
#include "supervisor.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <map>
#include <optional>

#include "failures.hpp"
#include "output.hpp"

namespace launcher {
namespace {

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;

constexpr auto time_to_explain = 2s;  // after a failure, for the other ranks to print their errors
constexpr auto time_to_stop = 3s;     // between SIGTERM and SIGKILL

int front_is_gone() { return SIGRTMIN; }
int failed_elsewhere() { return SIGRTMIN + 1; }

sigset_t handled_signals() {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int number : {SIGCHLD, SIGPIPE, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT,
                           front_is_gone(), failed_elsewhere()})
    ::sigaddset(&set, number);
  return set;
}

class supervisor {
 public:
  explicit supervisor(const request& wanted)
      : environment_{wanted.here}, first_rank_{wanted.here.first_rank}, keep_going_{wanted.keep_going} {
    const sigset_t set = handled_signals();
    signals_ = descriptor{check(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), "watch signals")};
    const bool cores_in_doubt = wanted.bind == binding::core && !wanted.here.has_the_host;
    const std::vector<processors> shares = share_processors(wanted.ranks, cores_in_doubt ? binding::none : wanted.bind);
    for (int rank = first_rank_; rank < first_rank_ + wanted.ranks; ++rank) {
      started_rank started = start_rank(wanted, rank, shares.empty() ? processors{} : shares[running_.size()]);
      const std::string tag = wanted.tag ? "[" + std::to_string(rank) + "] " : "";
      running_.push_back(started.pid);
      relays_.emplace_back(std::move(started.out), STDOUT_FILENO, tag);
      relays_.emplace_back(std::move(started.err), STDERR_FILENO, tag);
    }
  }

  int run() {
    while (!abandoned_ && std::ranges::any_of(running_, [](pid_t pid) { return pid != 0; })) {
      wait_for_events();
      if (keep_going_) end_frozen_leftovers(*keep_going_);
      if (deadline_ && clock::now() >= *deadline_) {
        signal_ranks(std::exchange(next_resort_, SIGKILL));
        deadline_ = clock::now() + time_to_stop;
      }
    }
    end_descendants();
    for (line_relay& relay : std::exchange(relays_, {})) relay.finish(output_);
    const int status = keep_going_ && !told_to_stop_ && failures_.overcome() ? 0 : failures_.status();
    if (status != 0) output_.add(STDERR_FILENO, failures_.report());  // last, where people look
    deadline_ = clock::now() + time_to_stop;
    while (!abandoned_ && !output_.empty() && (!told_to_stop_ || clock::now() < deadline_)) wait_for_events();

    const int problem = output_.problem(STDOUT_FILENO);
    if (problem == 0 || problem == EPIPE) return status;
    std::fprintf(stderr, "rondo-run: some output was lost: %s\n", std::strerror(problem));
    return std::max(status, 1);
  }

 private:
  // While the queue is full, the ranks wait in their own writes.
  void wait_for_events() {
    std::vector<pollfd> set;
    set.reserve(relays_.size() + 2);
    for (const line_relay& relay : relays_)
      set.push_back({.fd = output_.full() ? -1 : relay.fd(), .events = POLLIN, .revents = 0});
    set.push_back({.fd = signals_.get(), .events = POLLIN, .revents = 0});
    set.push_back(output_.room());
    if (::poll(set.data(), set.size(), deadline_ || (keep_going_ && !frozen_.empty()) ? 50 : -1) < 0 && errno != EINTR)
      check(-1, "wait for the ranks");
    for (std::size_t i = 0; i < relays_.size(); ++i)
      if (set[i].revents != 0) relays_[i].pump(output_);
    output_.flush();
    for (signalfd_siginfo info{}; ::read(signals_.get(), &info, sizeof info) > 0;) handle(info);
  }

  void handle(const signalfd_siginfo& info) {
    const auto number = static_cast<int>(info.ssi_signo);
    if (number == SIGCHLD) {
      reap(static_cast<pid_t>(info.ssi_pid));  // of several that have ended, the signal names the first
      while (reap(-1)) {
      }
    } else if (number == front_is_gone()) {
      abandoned_ = true;
    } else if (number == failed_elsewhere()) {
      if (!deadline_) deadline_ = clock::now() + time_to_explain;
    } else if (number != SIGPIPE) {
      if (number == SIGTSTP || number == SIGCONT) suspended_ = number == SIGTSTP;
      if (number == SIGCONT) frozen_.clear();
      signal_ranks(number == SIGTSTP ? SIGSTOP : number);
      if (number == SIGINT && told_to_stop_) signal_ranks(SIGKILL);
      told_to_stop_ |= number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGQUIT;
    }
  }

  bool reap(pid_t which) {
    int raw = 0;
    const pid_t pid = ::waitpid(which, &raw, WNOHANG | WUNTRACED | WCONTINUED);
    if (pid <= 0) return false;
    const auto rank = std::ranges::find(running_, pid);
    if (rank == running_.end()) return true;  // an orphan that this process adopted
    WIFSTOPPED(raw) ? void(frozen_.emplace(pid, clock::now())) : void(frozen_.erase(pid));
    if (WIFSTOPPED(raw) || WIFCONTINUED(raw)) return true;
    *rank = 0;
    const int number = first_rank_ + static_cast<int>(rank - running_.begin());
    const bool ended_by_us = next_resort_ == SIGKILL;
    if (!ended_by_us) failures_.note(number, pid, raw, running_);
    if (keep_going_ && status_of(raw) != 0)
      output_.add(STDERR_FILENO, "rondo-run: going on after " + failures::spell(number, pid, raw) + "\n");
    if (!keep_going_ && failures_.status() != 0 && !deadline_) deadline_ = clock::now() + time_to_explain;
    return true;
  }

  // Ranks that the others have gone on without would otherwise keep the job for ever.
  void end_frozen_leftovers(std::chrono::seconds patience) {
    const auto is_over = [&](pid_t pid) {
      return pid == 0 || (frozen_.contains(pid) && clock::now() - frozen_[pid] > patience);
    };
    if (suspended_ || frozen_.empty() || frozen_.size() == running_.size() || !std::ranges::all_of(running_, is_over))
      return;
    output_.add(STDERR_FILENO, "rondo-run: killing the ranks that are still stopped, since the others have ended\n");
    signal_ranks(SIGKILL);
    frozen_.clear();
  }

  // A rank that has just ended, and so cannot be signalled, is no error.
  void signal_ranks(int number) const {
    for (const pid_t pid : running_)
      if (pid != 0 && ::kill(-pid, number) != 0) ::kill(pid, number);
  }

  job_environment environment_;
  int first_rank_;
  std::optional<std::chrono::seconds> keep_going_;
  descriptor signals_;
  std::vector<pid_t> running_;                 // by local rank; 0 once reaped
  std::map<pid_t, clock::time_point> frozen_;  // since when
  std::vector<line_relay> relays_;
  output_queue output_;
  failures failures_;
  std::optional<clock::time_point> deadline_;
  int next_resort_ = SIGTERM;
  bool told_to_stop_ = false, abandoned_ = false, suspended_ = false;
};

int supervise(const request& wanted, pid_t front) {
  int status = 1;
  try {
    check(::setsid(), "start a session");
    check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt orphans");
    check(::prctl(PR_SET_PDEATHSIG, front_is_gone()), "watch the launcher");
    if (::getppid() == front) status = supervisor{wanted}.run();
  } catch (const std::exception& problem) {
    std::fprintf(stderr, "rondo-run: %s\n", problem.what());
    if (const auto* failure = dynamic_cast<const exec_failure*>(&problem)) status = failure->status();
    end_descendants();
  }
  return status;
}

}  // namespace

int run_job(request wanted) {
  const nodes others{wanted.nodes, wanted.ranks};
  wanted.here = others.mine();
  const sigset_t set = handled_signals();
  check(::sigprocmask(SIG_BLOCK, &set, &wanted.signal_mask), "block signals");
  check(::getrlimit(RLIMIT_NOFILE, &wanted.descriptor_limit), "read the limit on descriptors");
  const rlimit highest{wanted.descriptor_limit.rlim_max, wanted.descriptor_limit.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &highest);  // if that fails, so may a large job's pipes, with advice
  std::signal(SIGCHLD, SIG_DFL);         // inherited as ignored, it would discard the ranks' statuses
  check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt orphans");
  const pid_t front = ::getpid();
  const pid_t child = check(::fork(), "start the supervisor");
  if (child == 0) ::_exit(supervise(wanted, front));

  int raw = 0;
  std::optional<std::string> trouble;
  while (check(::waitpid(child, &raw, WNOHANG), "wait for the supervisor") == 0) {
    if (!trouble && !wanted.keep_going) {
      trouble = others.trouble();
      if (trouble) ::kill(child, failed_elsewhere());
    }
    constexpr timespec a_while{.tv_sec = 0, .tv_nsec = 200'000'000};
    const int number = ::sigtimedwait(&set, nullptr, wanted.here.id.empty() ? nullptr : &a_while);
    if (number > 0 && number != SIGCHLD) ::kill(child, number);
    if (number == SIGTSTP) ::kill(front, SIGSTOP);
  }
  if (WIFSIGNALED(raw)) end_descendants();
  if (trouble) std::fprintf(stderr, "rondo-run: %s\n", trouble->c_str());
  if (status_of(raw) != 0) others.report_failure(status_of(raw));
  return trouble && status_of(raw) == 0 ? 1 : status_of(raw);
}

}  // namespace launcher
