// The rondo communicator that is attached to each MPI communicator, as an MPI attribute. The first collective that can
// run on rondo creates it, and freeing the MPI communicator destroys it.
#pragma once

#include <mpi.h>
#include <rondo.h>

#include <memory>
#include <string>

namespace rondo_mpi {

// The interposer's exception. It has rondo's message, or the error code of an MPI call.
struct failure {
  std::string message;
  int code = MPI_SUCCESS;
};

inline void check_rondo(rondo_status status) {
  if (status != RONDO_OK) throw failure{rondo_last_error()};
}

inline void check_mpi(int code) {
  if (code != MPI_SUCCESS) throw failure{"an MPI call failed", code};
}

struct attached_comm {
  MPI_Comm mpi_comm;
  int rank = 0, size = 0;
  int tag = 0;            // for this rank's messages to itself on `world_copy()`
  bool eligible = false;  // its collectives may run on rondo; the same on all ranks
  std::unique_ptr<rondo_communicator, decltype(&rondo_destroy)> joined{nullptr, rondo_destroy};

  [[nodiscard]] bool has(int root) const { return root >= 0 && root < size; }

  // Collective. False if the call must go to MPI after all.
  bool join() { return joined || first_join(); }
  [[nodiscard]] rondo_communicator* handle() const { return joined.get(); }

 private:
  bool first_join();
};

// After MPI_Init, and after MPI_Finalize.
void start();
void finish();

// Null if that communicator's calls go to MPI. It is not collective.
attached_comm* find_attached(MPI_Comm mpi_comm);

// Whether this thread is creating a rondo communicator. The MPI collectives that it makes for that must go to MPI.
bool is_joining();

// A copy of MPI_COMM_WORLD that the program cannot send to, and this rank's number in it.
struct private_world {
  MPI_Comm mpi_comm = MPI_COMM_NULL;
  int rank = 0;
};
const private_world& world_copy();

// Gives the failure to the communicator's error handler, and returns its code.
int raise(const attached_comm& comm, const failure& error);

}  // namespace rondo_mpi
