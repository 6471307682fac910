// The first look at a call. Most calls that go to MPI are settled here, in a few nanoseconds and before any buffer is
// described. This is also where a communicator earns its move to rondo.
#pragma once

#include <algorithm>
#include <cstdint>

#include "attached_comm.hpp"
#include "collective.hpp"
#include "session.hpp"

namespace rondo_mpi {

// Moving a communicator takes a millisecond or two. It has spent several times that in MPI after this much work, where
// a call counts as one, and so do each 4 KiB.
inline constexpr std::uint64_t work_before_moving = 8192, bytes_per_work = 4 << 10;

// The ranks' bytes count only once they have compared them, which takes one short call.
inline constexpr std::uint64_t max_calls_between_comparisons = 128;

// Collective. A barrier is where a program least minds the set-up, so any other call waits longer for one to come.
[[gnu::noinline]] inline void consider_moving(attached_comm& comm, collective kind) noexcept try {
  work_count& work = comm.work;
  const bool always = this_session.wanted.always != 0;
  if (!always && work.calls >= work.next_comparison) {
    // A blocking call could pair with the program's own, on a rank that has skipped a call and so is not here.
    MPI_Request pending = MPI_REQUEST_NULL;
    check_mpi(mpi.Iallreduce(&work.own_bytes, &work.most_bytes, 1, MPI_UINT64_T, MPI_MAX, comm.mpi_comm, &pending));
    wait_or_explain(pending, "still waits for the other ranks of a communicator. Has one skipped a collective?");
    work.next_comparison = work.calls + std::min(work.calls, max_calls_between_comparisons);
  }
  if (always ||
      work.calls + (work.most_bytes / bytes_per_work) >= (kind == collective::barrier ? 1 : 2) * work_before_moving)
    comm.move_to_rondo();
} catch (...) {
  comm.eligible = false;  // MPI has told the error handler, and the program's own call will fail likewise
}

// Returns the communicator if the call may run on rondo. `bytes_among(ranks)` is the length of the vector or of the
// longest share. An empty call goes to MPI, which returns from it at once, and it does not count, since some ranks may
// skip it.
[[gnu::always_inline]] inline attached_comm* screen(MPI_Comm mpi_comm, collective kind, bool blocks, auto bytes_among) {
  const variables& wanted = this_session.wanted;
  const std::uint64_t one_length = has_one_length(kind) ? bytes_among(1) : 0;
  if ((one_length == 0 && has_one_length(kind)) || wanted.skips(kind, blocks)) return nullptr;
  attached_comm* const comm = find_attached(mpi_comm);
  if (comm == nullptr) return nullptr;
  if (comm->side) return blocks && comm->side->routes.passes_to_mpi(kind, one_length) ? nullptr : comm;

  const std::uint64_t bytes = has_one_length(kind) ? one_length : bytes_among(comm->size);
  if (is_empty(kind, bytes)) return nullptr;
  work_count& work = comm->work;
  const bool is_due =
      work.calls >= work.next_comparison || work.calls + (work.most_bytes / bytes_per_work) >= work_before_moving;
  if (blocks && (wanted.always != 0 || (is_due && synchronizes(kind)))) consider_moving(*comm, kind);
  ++work.calls;
  work.own_bytes += bytes;
  return comm->side ? comm : nullptr;
}

}  // namespace rondo_mpi
