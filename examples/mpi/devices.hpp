// Whether a pointer is to a GPU's memory, asked of whichever runtimes the program has loaded.
#pragma once

namespace rondo_mpi {

// In doubt, true.
bool on_device(const void* pointer);

}  // namespace rondo_mpi
