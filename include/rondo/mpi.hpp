// A job from an MPI communicator, for programs that have MPI anyway.
#pragma once

#include <mpi.h>

#include <array>
#include <rondo/job.hpp>
#include <string>

namespace rondo {
namespace detail {

// Under MPI's default error handler, a failed call never comes back.
inline void check_mpi(int status, const char* name) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> words{};
  int length = 0;
  MPI_Error_string(status, words.data(), &length);
  fail(errc::bootstrap, name, " failed: ", words.data());
}

inline void require_live_mpi() {
  int started = 0;
  int ended = 0;
  check_mpi(MPI_Initialized(&started), "MPI_Initialized");
  check_mpi(MPI_Finalized(&ended), "MPI_Finalized");
  if (started == 0 || ended != 0)
    fail(errc::invalid_argument, "a job from MPI can be made and joined only between MPI_Init and MPI_Finalize");
}

inline int ranks_on_this_host(MPI_Comm ranks) {
  MPI_Comm here = MPI_COMM_NULL;
  int count = 0;
  check_mpi(MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &here), "MPI_Comm_split_type");
  check_mpi(MPI_Comm_size(here, &count), "MPI_Comm_size");
  check_mpi(MPI_Comm_free(&here), "MPI_Comm_free");
  return count;
}

}  // namespace detail

// Collective over `ranks`, and so is each joining, for which `ranks` must still exist. After that rondo makes no call
// of MPI's, so a communicator may outlive MPI_Finalize.
[[gnu::cold]] inline job job_from_mpi(MPI_Comm ranks) {
  using detail::check_mpi;
  detail::require_live_mpi();
  int between_groups = 0;
  if (ranks != MPI_COMM_NULL) check_mpi(MPI_Comm_test_inter(ranks, &between_groups), "MPI_Comm_test_inter");
  if (ranks == MPI_COMM_NULL || between_groups != 0)
    detail::fail(errc::invalid_argument, "job_from_mpi needs an intracommunicator");

  int rank = 0;
  int size = 0;
  check_mpi(MPI_Comm_rank(ranks, &rank), "MPI_Comm_rank");
  check_mpi(MPI_Comm_size(ranks, &size), "MPI_Comm_size");
  const bool one_host = detail::ranks_on_this_host(ranks) == size;
  const auto broadcast = [ranks](std::string_view own) {
    std::string words{own};
    detail::require_live_mpi();
    int length = static_cast<int>(words.size());
    check_mpi(MPI_Bcast(&length, 1, MPI_INT, 0, ranks), "MPI_Bcast");
    words.resize(static_cast<std::size_t>(length));
    check_mpi(MPI_Bcast(words.data(), length, MPI_CHAR, 0, ranks), "MPI_Bcast");
    return words;
  };
  return detail::job_access::make(
      detail::entry::job_from_broadcast(rank, size, broadcast, one_host, "an MPI communicator"));
}

}  // namespace rondo
