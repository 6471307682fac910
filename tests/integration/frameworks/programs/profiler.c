// Stands for a site's PMPI profiler. It counts barriers.
#include <mpi.h>
#include <stdio.h>

static int barriers = -1;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int MPI_Init(int* argc, char*** argv) {
  barriers = 0;
  return PMPI_Init(argc, argv);
}

int MPI_Barrier(MPI_Comm ranks) {
  ++barriers;
  return PMPI_Barrier(ranks);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

int MPI_Finalize(void) {
  printf("the profiler saw %d barrier\n", barriers);
  return PMPI_Finalize();
}
