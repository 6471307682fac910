// rondo and MPI in one process, both on verbs, and both given remapped buffers.
//
// usage: verbs-beside-mpi TRANSPORT mpi-first|rondo-first
#include <mpi.h>

#include <cstdio>
#include <rondo/api.hpp>
#include <string_view>

#include "verbs/remapped_buffers.hpp"

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument{"usage: verbs-beside-mpi TRANSPORT mpi-first|rondo-first"};
  const bool mpi_first = std::string_view{argv[2]} == "mpi-first";
  if (mpi_first) MPI_Init(nullptr, nullptr);
  {
    rondo::communicator world{rondo::job::detect(), {.transport = argv[1]}};
    if (!mpi_first) MPI_Init(nullptr, nullptr);
    test::broadcast_remapped_buffers(world.rank(), [&](std::span<char> data) { world.broadcast(data, 0); });
    test::broadcast_remapped_buffers(world.rank(), [](std::span<char> data) {
      MPI_Bcast(data.data(), static_cast<int>(data.size()), MPI_BYTE, 0, MPI_COMM_WORLD);
    });
    if (world.allreduce(1) != 2) throw std::runtime_error{"this needs two ranks"};
  }
  return MPI_Finalize();
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}
