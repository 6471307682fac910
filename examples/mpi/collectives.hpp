// MPI's blocking collectives on rondo. Each returns false, with nothing done, for a call that must go to MPI. All ranks
// decide alike, because the decision depends only on arguments that MPI requires to be equal, or on an invalid one.
#pragma once

#include <optional>
#include <vector>

#include "buffers.hpp"

namespace rondo_mpi {

// One buffer for each rank. The list is empty if an argument is invalid, or is not significant on this rank.
using shares = std::vector<typed_buffer>;

bool barrier(attached_comm& comm);
bool broadcast(attached_comm& comm, const typed_buffer& data, int root);

// As in MPI, a buffer that holds equal shares has the count of one share. A gather without a root is an allgather.
bool gather(attached_comm& comm, const typed_buffer& in, const typed_buffer& out, std::optional<int> root);
bool scatter(attached_comm& comm, const typed_buffer& in, const typed_buffer& out, int root);
bool alltoall(attached_comm& comm, const typed_buffer& in, const typed_buffer& out);

bool gatherv(attached_comm& comm, const typed_buffer& in, const shares& out, std::optional<int> root);
bool scatterv(attached_comm& comm, const shares& in, const typed_buffer& out, int root);
// Without `in`, it is in place.
bool alltoallv(attached_comm& comm, const std::optional<shares>& in, const shares& out);

enum class reduction_kind : std::uint8_t { allreduce, reduce, scan, exscan };

bool reduce(attached_comm& comm, reduction_kind kind, const void* in, const typed_buffer& out, MPI_Op op, int root = 0);
bool reduce_scatter(attached_comm& comm, const void* in, const typed_buffer& out, MPI_Op op);
bool reduce_scatterv(attached_comm& comm, const void* in, const shares& out, MPI_Op op);

}  // namespace rondo_mpi
