// MPI's blocking collectives on rondo. Each returns false, with nothing done, for a call that must go to MPI. That
// depends only on what MPI demands be alike on all ranks, or on an argument that is wrong.
#pragma once

#include <optional>
#include <vector>

#include "buffers.hpp"

namespace rondo_mpi {

// One part for each rank. It is empty if an argument is wrong, and where this rank's arguments have no meaning.
using shares = std::vector<part>;

bool barrier(link& on);
bool broadcast(link& on, const part& data, int root);

// Where a buffer holds even shares, its count is that of one. Without a root, all gather.
bool gather(link& on, const part& in, const part& out, std::optional<int> root);
bool scatter(link& on, const part& in, const part& out, int root);
bool alltoall(link& on, const part& in, const part& out);

bool gatherv(link& on, const part& in, const shares& out, std::optional<int> root);
bool scatterv(link& on, const shares& in, const part& out, int root);
// Without `in`, it is in place.
bool alltoallv(link& on, const std::optional<shares>& in, const shares& out);

enum class fold : std::uint8_t { allreduce, reduce, scan, exscan };

bool reduce(link& on, fold kind, const void* in, const part& out, MPI_Op op, int root = 0);
bool reduce_scatter(link& on, const void* in, const part& out, MPI_Op op);
bool reduce_scatterv(link& on, const void* in, const shares& out, MPI_Op op);

}  // namespace rondo_mpi
