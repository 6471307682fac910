// The process's one rondo job, which lasts from MPI_Init to MPI_Finalize. All communicators share its thread and ports.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <rondo/api.hpp>
#include <string>

#include "mpi_calls.hpp"
#include "variables.hpp"

namespace rondo_mpi {

struct session {
  MPI_Comm world_copy = MPI_COMM_NULL;  // which the program cannot send to
  int rank = 0, size = 0;
  variables wanted;
  std::shared_ptr<rondo::communicator> job;  // null while the interposer is idle
  std::string why_idle;
};

// It is never destroyed, because some programs call MPI_Finalize from a static destructor.
inline session& this_session = *new session;

// Collective over MPI_COMM_WORLD. If any rank cannot join, none does.
void start_session();

// Why a set-up failed on this rank.
struct set_up_problem {
  // A rank that gives up makes others fail too, so the cause is the problem that comes first in this order.
  enum class origin : std::uint8_t { this_rank, unknown, another_rank };

  std::string message;
  origin from = origin::this_rank;
};

// Runs a set-up that other ranks take part in, and returns why it failed. Its waits end after a time limit, since the
// program can do without it.
std::optional<set_up_problem> attempt_set_up(const std::function<void()>& set_up);

// Collective. The rank whose problem is the cause, if any rank has one.
std::optional<int> find_failed_rank(MPI_Comm mpi_comm, const std::optional<set_up_problem>& problem);

// Waits for an MPI call of the interposer's own. It prints `cause` after a minute, and aborts after RONDO_TIMEOUT.
void wait_or_explain(MPI_Request pending, const char* cause);

// Throws a `failure` unless the process can open that many more files.
void require_descriptors(int spare);

// The largest tag that MPI guarantees. Those on `world_copy` from this one on are the session's own.
inline constexpr int first_reserved_tag = 32766;

}  // namespace rondo_mpi
