// Whether a pointer is to a GPU's memory, asked of whichever runtimes the program has loaded.
#pragma once

namespace rondo_mpi {

struct gpu_runtimes;

// Making one looks for newly loaded runtimes, which is most of its cost. So one serves all of a call's buffers.
class device_query {
 public:
  device_query();

  // Returns true in doubt, since MPI can then copy the buffer wherever it is.
  [[nodiscard]] bool holds(const void* pointer) const;

 private:
  const gpu_runtimes* known_;
};

}  // namespace rondo_mpi
