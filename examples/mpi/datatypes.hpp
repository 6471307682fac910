// What the interposer needs to know about an MPI datatype.
#pragma once

#include <cstdint>
#include <rondo/api.hpp>

#include "mpi_calls.hpp"

namespace rondo_mpi {

// The groups by which MPI says which operators a predefined datatype has.
enum class type_group : std::uint8_t { other, c_integer, other_integer, real, complex, logical, byte, pair };

struct type_info {
  MPI_Count size = 0, extent = 0;
  bool contiguous = true;  // its bytes lie in order, with no gaps
  type_group group = type_group::other;
  rondo::dynamic::type native = rondo::dynamic::type::opaque;  // if rondo has kernels for it
};

// After MPI_Init. Asking MPI about a datatype takes as long as a short collective, so this lists the usual ones.
void list_predefined_types();

type_info info_of(MPI_Datatype type);

// Zero if either argument is invalid.
std::uint64_t bytes_of(MPI_Count count, MPI_Datatype type);

// Whether its elements fill their extents, in whatever order.
bool is_dense(MPI_Datatype type);

}  // namespace rondo_mpi
