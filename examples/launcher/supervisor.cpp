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
#include <cstdio>
#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "clock.hpp"
#include "failures.hpp"
#include "lines.hpp"
#include "rank_files.hpp"
#include "restarts.hpp"
#include "shutdown.hpp"
#include "signals.hpp"

namespace launcher {
namespace {

constexpr auto drain_timeout = 3s;       // for the last output of a job that was told to stop
constexpr auto recheck_interval = 50ms;  // for changes that raise no signal

constexpr int time_limit_status = 124;  // as timeout(1) has it

struct rank_process {
  int number;
  pid_t pid;  // and its process group
  bool reaped = false;
  bool ended = false;  // comes after `reaped` if the rank is a wrapper script whose program lives on
  std::optional<clock::time_point> frozen_at{};
  std::optional<clock::time_point> restarted_at{};
  bool awaits_restart = false;
};

class supervisor {
 public:
  supervisor(const launch_options& options, pid_t front)
      : options_{options},
        environment_{options.assignment},
        restarts_{options_},
        front_{front},
        keep_going_{options.keep_going},
        shutdown_{options.grace_period, options.time_limit},
        output_files_{options.output_pattern, options.assignment.first_rank, options.ranks},
        error_files_{options.error_pattern, options.assignment.first_rank, options.ranks} {
    const sigset_t set = handled_signals();
    signals_ = descriptor{check(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), "watch signals")};
    const bool cores_in_doubt = options.bind == binding::core && !options.assignment.alone_on_host;
    shares_ = share_processors(options.ranks, cores_in_doubt ? binding::none : options.bind);
    for (int rank = options.assignment.first_rank; rank < options.assignment.first_rank + options.ranks; ++rank)
      ranks_.push_back(start(rank, options.join));
    if (options.report_bindings) report_bindings(cores_in_doubt);
  }

  int run() {
    wait_for_ranks();
    end_other_processes();
    output_.finish();
    const int status = job_status();
    if (status != 0) report_failure();  // last, where people look
    const clock::time_point limit = clock::now() + drain_timeout;
    while (!front_died_ && !output_.queue().empty() && (!shutdown_.told_to_stop() || clock::now() < limit))
      wait_for_events(shutdown_.told_to_stop() ? limit : no_deadline);

    const int error_number = output_.queue().write_errno(STDOUT_FILENO);
    if (error_number == 0 || error_number == EPIPE) return status;
    std::fprintf(stderr, "rondo-run: some output was lost: %s\n", std::strerror(error_number));
    return std::max(status, 1);
  }

 private:
  [[nodiscard]] int job_status() const {
    if (shutdown_.timed_out() && (keep_going_ || failures_.status() == 0)) return time_limit_status;
    return keep_going_ && !shutdown_.told_to_stop() && failures_.survived() ? 0 : failures_.status();
  }

  void report_failure() {
    output_.add_message(failures_.report());
    if (const std::optional<int> rank = failures_.first_rank(); rank && error_files().fd(*rank) >= 0)
      output_.add_message("rondo-run: the errors of rank " + std::to_string(*rank) + " are in " +
                          error_files().name(*rank) + "\n");
    if (shutdown_.timed_out()) output_.add_message("rondo-run: the job reached its time limit\n");
  }

  void report_bindings(bool cores_in_doubt) {
    const std::string unbound = options_.bind == binding::none ? "is not bound: --bind-to is none"
                                : cores_in_doubt
                                    ? "is not bound: another rondo-run of this job may use this host's cores"
                                    : "is not bound: there are more ranks than hardware threads";
    for (std::size_t i = 0; i < ranks_.size(); ++i)
      output_.add_message("rondo-run: rank " + std::to_string(ranks_[i].number) + " (pid " +
                          std::to_string(ranks_[i].pid) + ") on " + host_name() + " " +
                          (shares_.empty() ? unbound : "is bound to CPUs " + as_ranges(shares_[i])) + "\n");
  }

  [[nodiscard]] const rank_files& error_files() const {
    return options_.error_pattern.empty() ? output_files_ : error_files_;
  }

  rank_process start(int rank, const std::string& ticket) {
    const auto index = static_cast<std::size_t>(rank - options_.assignment.first_rank);
    started_rank started = start_rank(options_, rank, shares_.empty() ? processors{} : shares_[index], ticket,
                                      {output_files_.fd(rank), error_files().fd(rank)});
    const std::string tag = options_.tag ? "[" + std::to_string(rank) + "] " : "";
    if (started.out) output_.add_stream(std::move(started.out), STDOUT_FILENO, rank, tag);
    if (started.err) output_.add_stream(std::move(started.err), STDERR_FILENO, rank, tag);
    return {.number = rank, .pid = started.pid};
  }

  // A rank that cannot be started again must not take the others with it.
  void restart_lost_ranks() {
    const bool job_is_ending = shutdown_.told_to_stop() || shutdown_.timed_out() || failures_.any_succeeded();
    for (rank_process& rank : ranks_) {
      rank.awaits_restart &= !job_is_ending;
      if (!rank.awaits_restart || !rank.ended || !restarts_.can_restart_now()) continue;
      rank.awaits_restart = false;
      try {
        const std::string ticket = restarts_.ticket();
        rank = start(rank.number, ticket);
        if (!ticket.empty()) rank.restarted_at = clock::now();
        output_.add_message("rondo-run: restarted rank " + std::to_string(rank.number) +
                            (ticket.empty() ? "" : " as a newcomer") + " (pid " + std::to_string(rank.pid) + ")\n");
      } catch (const std::system_error& error) {
        output_.add_message("rondo-run: rank " + std::to_string(rank.number) + " stays lost: " + error.what() + "\n");
      }
    }
  }

  void wait_for_ranks() {
    const auto is_over = [&](const rank_process& rank) {
      return rank.ended && (!rank.awaits_restart || restarts_.phase() != restart_policy::job_phase::starting);
    };
    while (!front_died_ && !std::ranges::all_of(ranks_, is_over)) {
      const bool rechecks = std::ranges::any_of(ranks_, [&](const rank_process& rank) {
        return rank.awaits_restart || (!rank.ended && (rank.reaped || rank.frozen_at));
      });
      wait_for_events(std::min(shutdown_.next_step(), rechecks ? clock::now() + recheck_interval : no_deadline));
      for (rank_process& rank : ranks_)
        if (rank.reaped && !rank.ended) rank.ended = ::kill(-rank.pid, 0) != 0;
      if (!front_died_) restart_lost_ranks();
      if (keep_going_) end_frozen_leftovers(*keep_going_);
      if (!std::ranges::all_of(ranks_, is_over)) send_due_signal();
    }
    if (front_died_) end_ranks(SIGKILL, "rondo-run itself was killed");
  }

  // Ranks that already have a SIGTERM get no second one at the time limit, since it could interrupt their handlers.
  void send_due_signal() {
    const std::optional<int> due = shutdown_.take_due_signal();
    if (due == SIGKILL) {
      end_ranks(SIGKILL, "its --grace-period is over");
    } else if (due && !shutdown_.timed_out()) {
      end_ranks(SIGTERM, "the job has failed");
    } else if (due && !terminating_) {
      end_ranks(SIGTERM, "the time limit is reached");
    }
  }

  // What a rank started, such as a `tee` for its log, may need a moment to finish after it.
  void end_other_processes() {
    const clock::time_point limit = clock::now() + error_report_time;
    while (!front_died_ && has_children() && clock::now() < limit) wait_for_events(limit);
    if (!front_died_ && has_children())
      output_.add_message("rondo-run: killing the processes that the ranks left running\n");
    end_descendants();
  }

  void wait_for_events(clock::time_point deadline) {
    std::vector<pollfd> set = output_.poll_set();
    set.push_back({.fd = signals_.get(), .events = POLLIN, .revents = 0});
    if (::poll(set.data(), set.size(), milliseconds_until(std::min(deadline, output_.next_step()))) < 0 &&
        errno != EINTR)
      check(-1, "wait for the ranks");
    output_.advance(set);
    for (signalfd_siginfo info{}; ::read(signals_.get(), &info, sizeof info) > 0;)
      handle(static_cast<int>(info.ssi_signo), static_cast<pid_t>(info.ssi_pid));
  }

  void handle(int number, pid_t sender) {
    if (number == SIGCHLD) {
      reap(sender);  // if several children have ended, the signal names the first
      while (reap(-1)) {
      }
    } else if (number == front_died_signal()) {
      front_died_ = true;
    } else if (number == remote_stop_signal()) {
      shutdown_.note_remote_stop();
    } else if (number == remote_failure_signal()) {
      shutdown_.note_failure();
    } else if (number == SIGTSTP || number == SIGCONT) {
      suspended_ = number == SIGTSTP;
      signal_ranks(suspended_ ? SIGSTOP : SIGCONT);
    } else if (number != SIGPIPE) {
      forward_signal(number, sender);
    }
  }

  void forward_signal(int number, pid_t sender) {
    if (is_warning(number)) shutdown_.note_warning();
    if (is_stop(number)) {
      shutdown_.note_stop();
      const int earlier = stops_[number].total();
      if (!stops_[number].add(sender == front_)) return;
      if (number == SIGINT && earlier > 0) {
        end_ranks(SIGKILL, "Ctrl-C came a second time");
        return;
      }
    }
    signal_ranks(number);
  }

  bool reap(pid_t which) {
    int wait_status = 0;
    const pid_t pid = ::waitpid(which, &wait_status, WNOHANG | WUNTRACED | WCONTINUED);
    if (pid <= 0) return false;
    const auto rank = std::ranges::find_if(ranks_, [&](const rank_process& r) { return r.pid == pid && !r.reaped; });
    if (rank == ranks_.end()) return true;  // an orphan that this process adopted
    rank->frozen_at = WIFSTOPPED(wait_status) ? std::optional{clock::now()} : std::nullopt;
    if (!WIFSTOPPED(wait_status) && !WIFCONTINUED(wait_status)) note_end(*rank, wait_status);
    return true;
  }

  void note_end(rank_process& rank, int wait_status) {
    rank.reaped = true;
    rank.ended = !may_leave_its_program(wait_status);
    if (!shutdown_.has_signalled())
      failures_.note(rank.number, rank.pid, wait_status, rank.restarted_at.has_value(), unreaped());
    if (status_of(wait_status) == 0 || shutdown_.timed_out()) return;
    if (keep_going_) {
      output_.add_message("rondo-run: going on after " + failures::describe(rank.number, rank.pid, wait_status) + "\n");
      rank.awaits_restart = restarts_.allow(wait_status, rank.restarted_at);
      if (rank.awaits_restart && restarts_.phase() == restart_policy::job_phase::running)
        output_.add_message("rondo-run: it is restarted once the program has called open\n");
    } else {
      shutdown_.note_failure();
    }
  }

  // A shell dies of these signals at once, while the program that it runs may catch them to write a checkpoint.
  // It waits for the program after SIGINT and SIGQUIT, which it makes its background jobs ignore.
  [[nodiscard]] bool may_leave_its_program(int wait_status) const {
    const int number = status_of(wait_status) - 128;
    return terminating_ || number == SIGTERM || number == SIGHUP || is_warning(number);
  }

  [[nodiscard]] std::vector<pid_t> unreaped() const {
    std::vector<pid_t> pids;
    for (const rank_process& rank : ranks_)
      if (!rank.reaped) pids.push_back(rank.pid);
    return pids;
  }

  // Kills stopped ranks once all others have ended. The survivors went on without them, and they would keep the job
  // alive for ever.
  void end_frozen_leftovers(clock::duration limit) {
    const auto is_frozen = [](const rank_process& rank) { return rank.frozen_at.has_value(); };
    const auto is_over = [&](const rank_process& rank) {
      return rank.ended || (rank.frozen_at && clock::now() - *rank.frozen_at > limit);
    };
    if (suspended_ || std::ranges::all_of(ranks_, is_frozen) || !std::ranges::all_of(ranks_, is_over)) return;
    end_ranks(SIGKILL, "it is still stopped, and the others have ended");
  }

  // Sends a signal on the launcher's own decision, and says why.
  void end_ranks(int number, const std::string& reason) {
    std::string lines;
    for (const rank_process& rank : ranks_)
      if (!rank.ended)
        lines += std::string{"rondo-run: sending "} + (number == SIGKILL ? "SIGKILL" : "SIGTERM") + " to rank " +
                 std::to_string(rank.number) + " (pid " + std::to_string(rank.pid) + "): " + reason + "\n";
    signal_ranks(number);
    output_.add_message(lines);
  }

  // A rank may just have ended, so a failed kill is no error. A stopped rank gets SIGCONT too, or it could not react.
  void signal_ranks(int number) {
    terminating_ |= number == SIGTERM;
    for (rank_process& rank : ranks_) {
      if (rank.ended) continue;
      const auto send = [&](int which) {
        if (::kill(-rank.pid, which) != 0 && !rank.reaped) ::kill(rank.pid, which);
      };
      send(number);
      if (is_stop(number) && rank.frozen_at) send(SIGCONT);
      if (number == SIGCONT || number == SIGKILL) rank.frozen_at.reset();
    }
  }

  launch_options options_;
  job_environment environment_;
  restart_policy restarts_;
  pid_t front_;
  std::optional<clock::duration> keep_going_;
  shutdown_timer shutdown_;
  rank_files output_files_, error_files_;
  descriptor signals_;
  std::vector<processors> shares_;  // by local rank; empty if ranks are not bound
  std::vector<rank_process> ranks_;
  line_merger output_;
  failures failures_;
  std::map<int, signal_counter> stops_;  // by signal
  bool terminating_ = false, front_died_ = false, suspended_ = false;
};

int supervise(const launch_options& options, pid_t front) {
  int status = 1;
  try {
    check(::setsid(), "start a session");
    check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt orphans");
    check(::prctl(PR_SET_PDEATHSIG, front_died_signal()), "watch the launcher");
    if (::getppid() == front) status = supervisor{options, front}.run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rondo-run: %s\n", error.what());
    if (const auto* failure = dynamic_cast<const exec_failure*>(&error)) status = failure->status();
    end_descendants();
  }
  return status;
}

}  // namespace

int run_job(launch_options options) {
  if (!options.join.empty()) options.nodes.count = 1;
  const nodes others{options.nodes, options.ranks};
  options.assignment = others.assignment();
  options.assignment.alone_on_host &= options.join.empty();  // the job's members may have this host's cores
  const sigset_t set = handled_signals();
  check(::sigprocmask(SIG_BLOCK, &set, &options.signal_mask), "block signals");
  check(::getrlimit(RLIMIT_NOFILE, &options.descriptor_limit), "read the limit on descriptors");
  const rlimit highest{options.descriptor_limit.rlim_max, options.descriptor_limit.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &highest);  // if this fails and pipes run out, that error gives advice
  std::signal(SIGCHLD, SIG_DFL);         // an inherited SIG_IGN would discard the ranks' statuses
  check(::prctl(PR_SET_CHILD_SUBREAPER, 1), "adopt orphans");
  const pid_t front = ::getpid();
  const pid_t child = check(::fork(), "start the supervisor");
  if (child == 0) ::_exit(supervise(options, front));

  int wait_status = 0;
  std::optional<std::string> remote_failure;
  bool stopping = false;
  while (check(::waitpid(child, &wait_status, WNOHANG), "wait for the supervisor") == 0) {
    if (!stopping) {
      stopping = others.stopping();
      if (stopping) ::kill(child, remote_stop_signal());
    }
    if (!remote_failure && !options.keep_going) {
      remote_failure = others.remote_failure();
      if (remote_failure) ::kill(child, remote_failure_signal());
    }
    constexpr timespec poll_interval{.tv_sec = 0, .tv_nsec = 200'000'000};
    const int number = ::sigtimedwait(&set, nullptr, options.assignment.id.empty() ? nullptr : &poll_interval);
    if (number > 0 && number != SIGCHLD) ::kill(child, number);
    if (is_stop(number)) others.report_stop();
    if (number == SIGTSTP) ::kill(front, SIGSTOP);
  }
  if (WIFSIGNALED(wait_status)) end_descendants();
  if (remote_failure) std::fprintf(stderr, "rondo-run: %s\n", remote_failure->c_str());
  if (status_of(wait_status) != 0) others.report_failure(status_of(wait_status));
  return remote_failure && status_of(wait_status) == 0 ? 1 : status_of(wait_status);
}

}  // namespace launcher
