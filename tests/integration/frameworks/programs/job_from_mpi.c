// The C library joins each half of MPI_COMM_WORLD.
#include <rondo_mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
  int32_t rank = 0;
  MPI_Comm half;
  rondo_job* job = NULL;
  rondo_communicator* ranks = NULL;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
  if (rondo_job_from_mpi(MPI_COMM_NULL, &job) != RONDO_INVALID_ARGUMENT || rondo_job_from_mpi(half, &job) != RONDO_OK ||
      rondo_join(job, NULL, &ranks) != RONDO_OK ||
      rondo_allreduce(ranks, &rank, &rank, 1, RONDO_INT32, RONDO_SUM, NULL) != RONDO_OK)
    return puts(rondo_last_error());
  printf("the sum is %d\n", rank);
  rondo_destroy(ranks);
  rondo_job_destroy(job);
  return MPI_Finalize();
}
