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
  void allreduce(std::span<float> in, std::span<float> out) const {
    MPI_Allreduce(in.data() == out.data() ? MPI_IN_PLACE : in.data(), out.data(), count(in), MPI_FLOAT, MPI_SUM,
                  world_);
  }
  void reduce(std::span<float> in, std::span<float> out, int root) const {
    MPI_Reduce(in.data(), out.data(), count(in), MPI_FLOAT, MPI_SUM, root, world_);
  }
  void reduce_scatter(std::span<float> in, std::span<float> out) const {
    MPI_Reduce_scatter_block(in.data(), out.data(), count(out), MPI_FLOAT, MPI_SUM, world_);
  }
  void allgather(std::span<float> in, std::span<float> out) const {
    MPI_Allgather(in.data(), count(in), MPI_FLOAT, out.data(), count(in), MPI_FLOAT, world_);
  }
  void alltoall(std::span<float> in, std::span<float> out) const {
    MPI_Alltoall(in.data(), count(in) / size_, MPI_FLOAT, out.data(), count(in) / size_, MPI_FLOAT, world_);
  }
  void broadcast(std::span<float> data, int root) const {
    MPI_Bcast(data.data(), count(data), MPI_FLOAT, root, world_);
  }

  struct allocation : std::span<float> {
    std::shared_ptr<void> owner;
  };

  static allocation vector(std::size_t elements) {
    float* memory = nullptr;
    MPI_Alloc_mem(static_cast<MPI_Aint>(elements * sizeof(float)), MPI_INFO_NULL, static_cast<void*>(&memory));
    return {{memory, elements}, {memory, MPI_Free_mem}};
  }

  template <std::same_as<float> T>
  [[nodiscard]] static allocation allocate(std::size_t elements) {
    return vector(elements);
  }

 private:
  static int count(std::span<float> data) { return static_cast<int>(data.size()); }

  MPI_Comm world_ = MPI_COMM_WORLD;
  int rank_ = 0, size_ = 0;
};

}  // namespace

int main(int argc, char** argv) { return compare::run_main<mpi_world>(argc, argv); }
