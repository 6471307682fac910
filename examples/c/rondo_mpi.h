// A job from an MPI communicator, for C. It is compiled with the program's own MPI, so librondo-c needs none.
#ifndef RONDO_MPI_H
#define RONDO_MPI_H

// NOLINTBEGIN(modernize-*, performance-no-int-to-ptr): this is C
#include <mpi.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "rondo.h"

// The callback of rondo_job_from_mpi. Its context is the communicator's Fortran handle, which fits a pointer in any
// MPI.
static inline int rondo_mpi_broadcast(void* context, const char* mine, rondo_reply* roots) {
  MPI_Comm ranks = MPI_Comm_f2c((MPI_Fint)(intptr_t)context);
  const size_t own_length = strlen(mine);
  int length = (int)own_length;
  int status = MPI_Bcast(&length, 1, MPI_INT, 0, ranks);
  char* const text = status == MPI_SUCCESS ? (char*)calloc((size_t)length + own_length + 1, 1) : NULL;
  if (text == NULL) return 1;
  memcpy(text, mine, own_length + 1);  // NOLINT(clang-analyzer-security.insecureAPI.*)
  status = MPI_Bcast(text, length + 1, MPI_CHAR, 0, ranks);
  if (status == MPI_SUCCESS) status = rondo_reply_add(roots, text);
  free(text);
  return status;
}

// Collective over the intracommunicator `ranks`, and so is each rondo_join, for which `ranks` must still exist. After
// that rondo makes no call of MPI's.
static inline rondo_status rondo_job_from_mpi(MPI_Comm ranks, rondo_job** job) {
  MPI_Comm here = MPI_COMM_NULL;
  int between_groups = 1;
  int rank = 0;
  int size = 0;  // stays 0 for what is no intracommunicator, which the library then refuses
  int on_this_host = 0;
  if (ranks != MPI_COMM_NULL) MPI_Comm_test_inter(ranks, &between_groups);
  if (!between_groups && MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &here) == MPI_SUCCESS) {
    MPI_Comm_rank(ranks, &rank);
    MPI_Comm_size(ranks, &size);
    MPI_Comm_size(here, &on_this_host);
    MPI_Comm_free(&here);
  }
  return rondo_job_from_broadcast(rank, size, rondo_mpi_broadcast, (void*)(intptr_t)MPI_Comm_c2f(ranks),
                                  on_this_host == size, job);
}

// NOLINTEND(modernize-*, performance-no-int-to-ptr)
#endif
