// MPI_Alloc_mem from rondo's allocator, so that the host's other ranks read such buffers in place.
#pragma once

#include <cstddef>
#include <cstring>
#include <rondo/api.hpp>

#include "mpi_calls.hpp"

namespace rondo_mpi {

// MPI keeps a request with hints, which only it understands, and one that rondo cannot share.
inline void take_over_memory(mpi_functions& taken) {
  taken.Alloc_mem = [](MPI_Aint bytes, MPI_Info hints, void* result) {
    const bool suits = bytes > 0 && hints == MPI_INFO_NULL && result != nullptr;
    void* const memory = suits ? rondo::shared_malloc(static_cast<std::size_t>(bytes)) : nullptr;
    if (rondo::shared_size(memory) == 0) {
      rondo::shared_free(memory);
      return mpi.Alloc_mem(bytes, hints, result);
    }
    std::memcpy(result, static_cast<const void*>(&memory), sizeof memory);
    return MPI_SUCCESS;
  };
  taken.Free_mem = [](void* memory) {
    if (rondo::shared_size(memory) == 0) return mpi.Free_mem(memory);
    rondo::shared_free(memory);
    return MPI_SUCCESS;
  };
}

}  // namespace rondo_mpi
