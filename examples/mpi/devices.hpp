// Whether a pointer is to a GPU's memory, asked of whichever runtimes the program has loaded.
#pragma once

namespace rondo_mpi {

// Returns true in doubt, since MPI can then copy the buffer wherever it is.
bool on_device(const void* pointer);

}  // namespace rondo_mpi
