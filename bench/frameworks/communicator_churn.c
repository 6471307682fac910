// Prints the seconds that it takes to duplicate MPI_COMM_WORLD, make one allreduce on the copy, and free it.
#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
  const int rounds = 20000;
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Barrier(MPI_COMM_WORLD);
  const double began = MPI_Wtime();
  for (int round = 0; round < rounds; ++round) {
    MPI_Comm copy;
    double value = 1;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, copy);
    MPI_Comm_free(&copy);
  }
  if (rank == 0) printf("%g\n", (MPI_Wtime() - began) / rounds);
  return MPI_Finalize();
}
