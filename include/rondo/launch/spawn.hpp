// Implements rondo::spawn and spawn_threads, which run a whole job from one program. The parent runs the rendezvous
// server, waits for all ranks, and reports the failure that most likely caused the others.
#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <rondo/launch/job_description.hpp>
#include <rondo/os/exit.hpp>
#include <rondo/os/memory.hpp>
#include <rondo/wire/connect/listener_set.hpp>
#include <thread>
#include <vector>

namespace rondo::detail {

// How likely a rank's failure is to be the root cause. `secondary` is an error that blames another rank. A nonzero
// status is only `likely`, since the rank may have caught such an error.
enum class fault_certainty : std::uint8_t { secondary, likely, killed };

struct rank_outcome {
  int status = 0;
  fault_certainty blame = fault_certainty::likely;
  std::exception_ptr thrown{};
};

// Keeps the earliest of the failures that are most likely to be the root cause.
inline void note_outcome(rank_outcome& first, const rank_outcome& next) {
  if (next.status != 0 && (first.status == 0 || next.blame > first.blame)) first = next;
}

class local_job {
 public:
  local_job(int size, std::string_view how) : size_{size}, how_{how} { check_rank_and_size(0, size); }

  // Call it only after the last fork, or a child could inherit a lock that the server's thread holds.
  void start_server() {
    server_.emplace(std::move(listeners_.sockets), id_.server_credentials(), rendezvous_server::many_rounds);
  }
  void report_exit(int rank, std::string_view how) {
    if (server_) server_->report_exit(rank, how);
  }

  [[nodiscard]] rank_outcome run(int rank, const rank_body& body) const {
    try {
      return {.status = body(make_job_handle(job_from_id(id_, rank, size_, how_)))};
    } catch (const error& problem) {
      const bool own = problem.ranks().empty() || std::ranges::binary_search(problem.ranks(), rank);
      return {.status = 1,
              .blame = own ? fault_certainty::likely : fault_certainty::secondary,
              .thrown = std::current_exception()};
    } catch (...) {
      return {.status = 1, .thrown = std::current_exception()};
    }
  }

 private:
  int size_;
  std::string_view how_;
  wire::listener_set listeners_;
  job_id id_{.key = os::random_bytes(32), .contact = listeners_.contact};
  std::optional<rendezvous_server> server_;
};

// Runs one rank in a forked child, which dies with its parent. It never returns into the parent's stack or runs the
// parent's exit handlers. `blame` is in shared memory, for the parent to read.
[[noreturn, gnu::cold]] inline void run_child(const local_job& job, int rank, const rank_body& body, pid_t parent,
                                              std::byte& blame) {
  if (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent) ::_exit(1);
  const rank_outcome outcome = job.run(rank, body);
  std::string error_text;
  try {
    if (outcome.thrown) std::rethrow_exception(outcome.thrown);
  } catch (const std::exception& problem) {
    error_text = text("[rank ", rank, "] ", problem.what(), "\n");
  } catch (...) {
    error_text = text("[rank ", rank, "] unknown exception\n");
  }
  blame = static_cast<std::byte>(outcome.blame);
  std::ignore = std::fputs(error_text.c_str(), stderr);
  std::ignore = std::fflush(nullptr);
  const bool would_read_as_0 = outcome.status != 0 && outcome.status % 256 == 0;  // an exit status has 8 bits
  ::_exit(os::exit_actions::get().run(would_read_as_0 ? 1 : outcome.status));
}

[[gnu::cold]] inline int run_as_processes(int size, const rank_body& body) {
  local_job job{size, "spawn"};
  const os::mapping blames = os::map(static_cast<std::size_t>(size), MAP_SHARED | MAP_ANONYMOUS, -1);
  std::fill_n(blames.get(), size, static_cast<std::byte>(fault_certainty::likely));
  std::ignore = std::fflush(nullptr);  // or every child would write what is buffered once more

  // Kills the remaining children if this function throws.
  struct children : std::vector<pid_t> {
    children() = default;
    children(const children&) = delete;
    children& operator=(const children&) = delete;
    ~children() {
      for (const pid_t pid : *this)
        if (pid > 0 && ::kill(pid, SIGKILL) == 0) ::waitpid(pid, nullptr, 0);
    }
  } pids;
  for (const pid_t parent = ::getpid(); std::ssize(pids) < size;) {
    const auto rank = static_cast<int>(pids.size());
    const pid_t pid = os::check(::fork(), "fork a rank");
    if (pid == 0) run_child(job, rank, body, parent, blames.get()[rank]);
    pids.push_back(pid);
  }
  job.start_server();

  // Polling needs no signal handler, and leaves the program's other children alone.
  rank_outcome first;
  const instant start = clock::now();
  for (int running = size; running > 0; os::sleep_for(std::min<interval>((clock::now() - start) / 16, 20ms)))
    for (int rank = 0; rank < size; ++rank) {
      pid_t& pid = pids[static_cast<std::size_t>(rank)];
      int wait_status = 0;
      const pid_t ended = pid > 0 ? ::waitpid(pid, &wait_status, WNOHANG) : 0;
      if (ended == 0) continue;
      pid = 0;
      --running;
      os::check(ended, "learn how a rank ended (is SIGCHLD ignored?)");
      const int status = WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
      note_outcome(first, {.status = status,
                           .blame = WIFSIGNALED(wait_status) ? fault_certainty::killed
                                                             : static_cast<fault_certainty>(blames.get()[rank])});
      job.report_exit(rank, text("exited with status ", status));
    }
  return first.status;
}

[[gnu::cold]] inline int run_as_threads(int size, const rank_body& body) {
  local_job job{size, "spawn_threads"};
  job.start_server();
  std::mutex lock;
  rank_outcome first;
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < size; ++rank) {
    try {
      threads.emplace_back([&, rank] {
        const rank_outcome outcome = job.run(rank, body);
        const std::scoped_lock guard{lock};
        note_outcome(first, outcome);
        job.report_exit(rank, "ended");
      });
    } catch (...) {
      job.report_exit(rank, "failed to start");
      throw;
    }
  }
  threads.clear();
  if (first.thrown) std::rethrow_exception(first.thrown);
  return first.status;
}

}  // namespace rondo::detail
