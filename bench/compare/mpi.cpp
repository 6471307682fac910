// Any MPI in the comparison. Its default error handler ends the job, so no result needs checking.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>

#include "timing_loop.hpp"

namespace {

class mpi_world {
 public:
  mpi_world() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(world_, &rank_);
    MPI_Comm_size(world_, &size_);
  }
  mpi_world(const mpi_world&) = delete;
  mpi_world& operator=(const mpi_world&) = delete;
  ~mpi_world() { MPI_Finalize(); }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  void barrier() const { MPI_Barrier(world_); }
  void allreduce(std::span<float> data) const {
    MPI_Allreduce(MPI_IN_PLACE, data.data(), static_cast<int>(data.size()), MPI_FLOAT, MPI_SUM, world_);
  }
  void broadcast(std::span<float> data, int root) const {
    MPI_Bcast(data.data(), static_cast<int>(data.size()), MPI_FLOAT, root, world_);
  }

 private:
  MPI_Comm world_ = MPI_COMM_WORLD;
  int rank_ = 0, size_ = 0;
};

}  // namespace

int main(int argc, char** argv) { return compare::run_main<mpi_world>(argc, argv); }
