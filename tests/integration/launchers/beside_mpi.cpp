// rondo and MPI in one process. The argument says what happens, in order:
//
//   i  MPI_Init       r  rondo joins the launcher's job            m  an allreduce of MPI's
//   f  MPI_Finalize   c  rondo joins a half of MPI_COMM_WORLD     e  rondo only makes a job of MPI_COMM_WORLD
#include <cstdio>
#include <rondo/mpi.hpp>

#include "checked.hpp"

namespace {

bool take(char step) {
  if (step == 'i') return MPI_Init(nullptr, nullptr) == MPI_SUCCESS;
  if (step == 'f') return MPI_Finalize() == MPI_SUCCESS;
  if (step == 'r') return check_detected_job() == 0;
  if (step == 'e') return rondo::job_from_mpi(MPI_COMM_WORLD).size() > 0;
  int rank = 0;
  int size = 0;
  int count = 1;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (step == 'm') return MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD), count == size;
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  const rondo::job job = rondo::job_from_mpi(half);
  check_job(job);
  std::fputs(check_job(job).c_str(), stdout);
  return MPI_Comm_free(&half) == MPI_SUCCESS;
}

}  // namespace

int main(int argc, char** argv) try {
  return argc == 2 && std::ranges::all_of(std::string_view{argv[1]}, take) ? 0 : 1;
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}
