// Rank 1's buffer is on a pretended GPU: pages that fault when the host touches them, and that only MPI can translate.
// The runtime that argv[1] names is loaded after the first collective.
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <dlfcn.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>

static int contents[1024];
static char* device;

// NOLINTNEXTLINE(misc-use-internal-linkage): the pretended runtimes call it
int is_pretended_device_memory(const void* pointer) { return (uintptr_t)pointer - (uintptr_t)device < sizeof contents; }

static void* reachable(const void* pointer) {
  return is_pretended_device_memory(pointer) ? (char*)contents + ((const char*)pointer - device) : (void*)pointer;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int PMPI_Sendrecv(const void* in, int in_count, MPI_Datatype in_type, int to, int in_tag, void* out, int count,
                  MPI_Datatype type, int from, int tag, MPI_Comm ranks, MPI_Status* status) {
  __typeof__(PMPI_Sendrecv)* real = NULL;  // NOLINT(readability-redundant-parentheses)
  *(void**)&real = dlsym(RTLD_NEXT, "PMPI_Sendrecv");
  return real(reachable(in), in_count, in_type, to, in_tag, reachable(out), count, type, from, tag, ranks, status);
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Bcast(contents, 1, MPI_INT, 0, MPI_COMM_WORLD);
  device = mmap(NULL, sizeof contents, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (dlopen(argv[1], RTLD_NOW) == NULL) return puts(dlerror());

  int* const data = rank == 1 ? (int*)device : contents;
  for (int i = 0; i < 8; ++i) contents[i] = (10 * rank) + i;
  MPI_Allreduce(MPI_IN_PLACE, data, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Bcast(data + 2, 1, MPI_INT, 0, MPI_COMM_WORLD);
  MPI_Allgather(data + 3, 1, MPI_INT, data + 4, 1, MPI_INT, MPI_COMM_WORLD);
  MPI_Reduce_scatter_block(MPI_IN_PLACE, data + 6, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("rank %d has %d %d %d %d %d %d\n", rank, contents[0], contents[1], contents[2], contents[4], contents[5],
         contents[6]);
  return MPI_Finalize();
}
