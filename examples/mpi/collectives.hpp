// MPI's collectives on rondo. Each returns false, with no buffer touched, for a call that must go to MPI. An invalid
// argument sends the call there on this rank, so that MPI reports it.
#pragma once

#include <optional>

#include "call.hpp"

namespace rondo_mpi {

bool barrier(call& now);
bool broadcast(call& now, const typed_buffer& data, int root);

// As in MPI, a buffer that holds equal shares has the count of one share. A gather without a root is an allgather.
bool gather(call& now, const typed_buffer& in, const typed_buffer& out, std::optional<int> root);
bool scatter(call& now, const typed_buffer& in, const typed_buffer& out, int root);
bool alltoall(call& now, const typed_buffer& in, const typed_buffer& out);

bool gatherv(call& now, const typed_buffer& in, const shares& out, std::optional<int> root);
bool scatterv(call& now, const shares& in, const typed_buffer& out, int root);
// Without `in`, it is in place.
bool alltoallv(call& now, const std::optional<shares>& in, const shares& out);

// Allreduce, Reduce, Scan and Exscan.
bool reduce(call& now, const void* in, void* out, MPI_Count count, MPI_Datatype type, MPI_Op op, int root = 0);

// With no `counts`, each rank gets `count` elements.
bool reduce_scatter(call& now, const void* in, void* out, MPI_Count count, std::span<const MPI_Count> counts,
                    MPI_Datatype type, MPI_Op op);

}  // namespace rondo_mpi
