// Non-blocking collectives on rondo. The program gets one of MPI's generalized requests. rondo's thread may not call
// MPI, so the interposer completes that request when the program waits for it or tests it.
#pragma once

#include <memory>
#include <rondo/api.hpp>
#include <utility>

#include "attached_comm.hpp"
#include "buffers.hpp"

namespace rondo_mpi {

struct nonblocking_call {
  nonblocking_call(MPI_Comm comm, std::shared_ptr<rondo_side> its_side) : mpi_comm{comm}, side{std::move(its_side)} {}

  MPI_Comm mpi_comm;
  std::shared_ptr<rondo_side> side;
  staged_buffer in, out;
  rondo::request pending;
};

MPI_Request start_request(std::unique_ptr<nonblocking_call> started);

// Puts MPI's functions that wait and test into the table.
void take_over_completion(mpi_functions& taken);

}  // namespace rondo_mpi
