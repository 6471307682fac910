#include "session.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <thread>
#include <utility>
#include <vector>

namespace rondo_mpi {
namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

constexpr int outcome_tag = first_reserved_tag, unused_tag = first_reserved_tag + 1;
constexpr const char* given_up = "another rank could not join";

// Tells all ranks of a failure while they are still waiting for each other. Each sends its outcome to its neighbours in
// a binary tree, and a rank that hears of a failure fails too.
class failure_relay {
 public:
  failure_relay() {
    const int rank = this_session.rank;
    for (const int other : {rank == 0 ? -1 : (rank - 1) / 2, (2 * rank) + 1, (2 * rank) + 2})
      if (other >= 0 && other < this_session.size) neighbours_.push_back(other);
    for (std::size_t i = 0; i < neighbours_.size(); ++i)
      PMPI_Irecv(&failed_[i], 1, MPI_INT, neighbours_[i], outcome_tag, this_session.world_copy, &receives_[i]);
  }

  bool has_heard_of_failure() {
    for (std::size_t i = 0; i < neighbours_.size(); ++i)
      if (int ended = 0;
          mpi.Test(&receives_[i], &ended, MPI_STATUS_IGNORE) == MPI_SUCCESS && ended != 0 && failed_[i] != 0)
        return true;
    return false;
  }

  void announce(int failed) const {
    for (const int other : neighbours_) PMPI_Send(&failed, 1, MPI_INT, other, outcome_tag, this_session.world_copy);
  }

  void finish() {
    for (std::size_t i = 0; i < neighbours_.size(); ++i) mpi.Wait(&receives_[i], MPI_STATUS_IGNORE);
  }

 private:
  std::vector<int> neighbours_;
  std::array<int, 3> failed_{};
  std::array<MPI_Request, 3> receives_{};
};

thread_local std::optional<steady_clock::time_point> set_up_deadline;
thread_local failure_relay* relay = nullptr;

// MPI guarantees that pending messages make progress during any blocking call, so rondo calls this while it waits. A
// probe that finds nothing drives that progress, except in MPICH on a communicator of a single rank.
void while_waiting() {
  if (this_session.world_copy == MPI_COMM_NULL) return;
  int found = 0;
  for (int turn = 0; turn < 8; ++turn)
    PMPI_Iprobe(MPI_ANY_SOURCE, unused_tag, this_session.world_copy, &found, MPI_STATUS_IGNORE);
  if (relay != nullptr && relay->has_heard_of_failure()) throw rondo::error{rondo::errc::aborted, given_up};
  if (set_up_deadline && steady_clock::now() > *set_up_deadline)
    throw rondo::error{rondo::errc::timeout,
                       "the ranks have not reached each other in time; does a firewall block them?"};
}

// A rank that lacks the interposer never takes part, and a blocking MPI_Comm_dup would be matched with that rank's
// first collective.
void copy_world() {
  MPI_Request pending = MPI_REQUEST_NULL;
  check_mpi(PMPI_Comm_idup(MPI_COMM_WORLD, &this_session.world_copy, &pending));
  wait_or_explain(pending,
                  "still waits in MPI_Init for other ranks. All must load the interposer, as they do under "
                  "`mpirun env LD_PRELOAD=librondo-mpi.so PROGRAM`");
  check_mpi(PMPI_Comm_set_errhandler(this_session.world_copy, MPI_ERRORS_RETURN));
}

std::string broadcast_text(std::string text, int root) {
  int length = static_cast<int>(text.size());
  check_mpi(mpi.Bcast(&length, 1, MPI_INT, root, this_session.world_copy));
  text.resize(static_cast<std::size_t>(length));
  check_mpi(mpi.Bcast(text.data(), length, MPI_CHAR, root, this_session.world_copy));
  return text;
}

// Collective. If any rank has a problem, it throws the cause on all.
void require_no_problem(const std::optional<set_up_problem>& problem) {
  if (const std::optional<int> rank = find_failed_rank(this_session.world_copy, problem))
    throw failure{"on rank " + std::to_string(*rank) + ", " + broadcast_text(problem ? problem->message : "", *rank)};
}

set_up_problem::origin origin_of(const rondo::error& error) {
  using enum set_up_problem::origin;
  if (error.code() == rondo::errc::peer_lost || error.code() == rondo::errc::aborted) return another_rank;
  const bool names_this_rank = std::ranges::equal(error.ranks(), std::array{this_session.rank});
  return names_this_rank || error.code() == rondo::errc::invalid_argument ? this_rank : unknown;
}

bool is_on_one_host() {
  MPI_Comm here = MPI_COMM_NULL;
  int count = 0;
  check_mpi(PMPI_Comm_split_type(this_session.world_copy, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &here));
  check_mpi(PMPI_Comm_size(here, &count));
  check_mpi(PMPI_Comm_free(&here));
  return count == this_session.size;
}

// An MPI program may keep ranks waiting for days, or stop them in a debugger. With a timeout of `forever`, rondo would
// not even warn of a late rank. A failure reaches the program through the call that it ends.
rondo::options options_for_mpi() {
  rondo::options options{.on_idle = while_waiting, .on_unhandled = [](const rondo::error& /*failure*/) {}};
  if (is_unset("RONDO_TIMEOUT")) options.timeout = rondo::forever / 2;
  if (is_unset("RONDO_LIVENESS")) options.liveness = rondo::forever;
  return options;
}

// Every rank makes the one broadcast, also if it has failed before that.
std::shared_ptr<rondo::communicator> join() {
  bool has_broadcast = false;
  const auto broadcast = [&](std::string_view id) {
    has_broadcast = true;
    std::string roots = broadcast_text(std::string{id}, 0);
    if (roots.empty()) throw rondo::error{rondo::errc::aborted, given_up};
    return roots;
  };
  const bool one_host = is_on_one_host();
  failure_relay outcomes;
  std::shared_ptr<rondo::communicator> world;
  relay = &outcomes;
  const std::optional<set_up_problem> problem = attempt_set_up([&] {
    world = std::make_shared<rondo::communicator>(
        rondo::job::from_broadcast(this_session.rank, this_session.size, broadcast, one_host), options_for_mpi());
  });
  relay = nullptr;
  if (!has_broadcast) broadcast_text("", 0);
  outcomes.announce(problem ? 1 : 0);
  outcomes.finish();
  require_no_problem(problem);
  return world;
}

}  // namespace

void wait_or_explain(MPI_Request pending, const char* cause) {
  const char* const timeout = std::getenv("RONDO_TIMEOUT");
  const rondo::duration limit = rondo::parse_duration(timeout != nullptr ? timeout : "").value_or(rondo::forever);
  const auto began = steady_clock::now();
  bool warned = false;
  for (int done = 0;; std::this_thread::yield()) {
    check_mpi(mpi.Test(&pending, &done, MPI_STATUS_IGNORE));
    if (done != 0) return;
    const rondo::duration waited = steady_clock::now() - began;
    if (waited > limit) {
      std::fprintf(stderr, "rondo: after RONDO_TIMEOUT, rank %d %s\n", this_session.rank, cause);
      PMPI_Abort(MPI_COMM_WORLD, 1);
    }
    if (waited > 1min && !std::exchange(warned, true))
      std::fprintf(stderr, "rondo: warning: rank %d %s\n", this_session.rank, cause);
  }
}

// Without /proc, no descriptor is known to be in use.
void require_descriptors(int spare) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  std::error_code problem;
  const auto in_use =
      static_cast<rlim_t>(std::ranges::distance(std::filesystem::directory_iterator{"/proc/self/fd", problem}));
  const rlim_t needed =
      (problem == std::errc::too_many_files_open ? limit.rlim_cur : in_use) + static_cast<rlim_t>(spare);
  if (limit.rlim_cur < needed)
    throw failure{"the process may open " + std::to_string(limit.rlim_cur) + " files, and rondo may need up to " +
                  std::to_string(needed) + "; raise `ulimit -n`"};
}

std::optional<set_up_problem> attempt_set_up(const std::function<void()>& set_up) {
  std::optional<set_up_problem> problem;
  set_up_deadline = steady_clock::now() + 20s + (this_session.size * 10ms);
  try {
    set_up();
  } catch (const rondo::error& error) {
    problem = {std::string{error.message()}, origin_of(error)};
  } catch (const std::exception& error) {
    problem = {.message = error.what()};
  } catch (const failure& error) {
    problem = {.message = error.message};
  }
  set_up_deadline.reset();
  return problem;
}

std::optional<int> find_failed_rank(MPI_Comm mpi_comm, const std::optional<set_up_problem>& problem) {
  struct {
    int origin, rank;
  } first{problem ? static_cast<int>(problem->from) : INT_MAX, 0};
  check_mpi(PMPI_Comm_rank(mpi_comm, &first.rank));
  check_mpi(mpi.Allreduce(MPI_IN_PLACE, &first, 1, MPI_2INT, MPI_MINLOC, mpi_comm));
  return first.origin != INT_MAX ? std::optional{first.rank} : std::nullopt;
}

void start_session() {
  check_mpi(PMPI_Comm_rank(MPI_COMM_WORLD, &this_session.rank));
  check_mpi(PMPI_Comm_size(MPI_COMM_WORLD, &this_session.size));
  if (this_session.size == 1) {
    this_session.why_idle = "the job has one rank";
    return;
  }
  copy_world();
  require_no_problem(attempt_set_up([] { this_session.wanted = variables::read(); }));
  check_mpi(
      mpi.Allreduce(MPI_IN_PLACE, &this_session.wanted, sizeof(variables), MPI_BYTE, MPI_BOR, this_session.world_copy));
  if (this_session.wanted.skips_all()) {
    this_session.why_idle = "RONDO_MPI_SKIP leaves it nothing";
    return;
  }
  // rondo connects to a peer when it first needs to, and could not hand that call back to MPI.
  require_no_problem(attempt_set_up([] { require_descriptors(32 + (2 * this_session.size)); }));
  this_session.job = join();
}

}  // namespace rondo_mpi
