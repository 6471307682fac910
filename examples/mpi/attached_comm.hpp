// What the interposer keeps with each MPI communicator, as an MPI attribute. At first that is only a count of its work.
// Once it has done enough to repay the set-up, it moves to rondo: it gets a subgroup of the session's job.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <rondo/api.hpp>
#include <vector>

#include "buffers.hpp"
#include "router.hpp"

namespace rondo_mpi {

// A communicator's part on rondo. Pending non-blocking calls share it, since MPI lets them outlive the communicator.
struct rondo_side {
  std::shared_ptr<rondo::communicator> ranks;
  router routes{};
  bool has_lower_latency = true;  // than MPI; it is measured only between hosts

  // For blocking calls, which come one at a time. Keeping these saves a short call its allocations.
  staged_buffer in{}, out{};
  std::vector<typed_buffer> in_shares{}, out_shares{};

  // The first message of a broadcast, and the length of the last broadcast. data_movement.cpp says why.
  std::vector<std::byte> broadcast_header{};
  std::uint64_t last_broadcast = 0;
};

// What a communicator has done before it moves. Only `own_bytes` differs from rank to rank.
struct work_count {
  std::uint64_t calls = 0, own_bytes = 0;
  std::uint64_t most_bytes = 0;       // of any rank, when the ranks last compared
  std::uint64_t next_comparison = 8;  // in calls
};

struct attached_comm {
  [[nodiscard]] bool has(int root) const { return root >= 0 && root < size; }

  // Collective. If any rank cannot, the communicator stays with MPI for good.
  void move_to_rondo();

  std::atomic<MPI_Comm> mpi_comm = MPI_COMM_NULL;  // null while it is not in use
  int rank = 0, size = 0;
  int tag = 0;            // for this rank's messages to itself on the session's copy of the world
  bool eligible = false;  // its collectives may run on rondo; the same on all ranks
  work_count work{};
  std::vector<MPI_Count> counts{};     // of a Reduce_scatter; keeping them saves an allocation
  std::shared_ptr<rondo_side> side{};  // null until it has moved
};

// After the session has started, and after MPI_Finalize.
void start_attaching();
void release_all();

// Null if that communicator's calls go to MPI. It is not collective.
attached_comm* find_attached(MPI_Comm mpi_comm);

// Call it in a catch block. It fails `ranks`, gives the failure to the MPI communicator's error handler, and returns
// its code.
int raise_current_exception(MPI_Comm mpi_comm, rondo::communicator* ranks) noexcept;

}  // namespace rondo_mpi
