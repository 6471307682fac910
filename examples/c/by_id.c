// A launcher in C. It makes an id and forks three ranks, which join through the id and add up their numbers.
//
//   cc by_id.c -lrondo-c && ./a.out
#include <rondo.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ranks = 3 };

static int complain(void) {
  fprintf(stderr, "%s\n", rondo_last_error());
  return 1;
}

static int run_rank(const char* id, int rank) {
  rondo_job* job = NULL;
  rondo_communicator* world = NULL;
  double total = rank + 1;
  int status = 0;
  if (rondo_job_from_id(id, rank, ranks, &job) != RONDO_OK || rondo_join(job, NULL, &world) != RONDO_OK ||
      rondo_allreduce(world, &total, &total, 1, RONDO_FLOAT64, RONDO_SUM, NULL) != RONDO_OK) {
    status = complain();
  } else {
    printf("rank %d of %d has the sum %g\n", rondo_rank(world), rondo_size(world), total);
  }
  rondo_destroy(world);
  rondo_job_destroy(job);
  return status;
}

int main(void) {
  char* id = NULL;
  if (rondo_job_make_id(NULL, &id) != RONDO_OK) return complain();
  for (int rank = 0; rank < ranks; ++rank) {
    const pid_t child = fork();
    if (child == 0) return run_rank(id, rank);
    if (child < 0) return perror("fork"), 1;
  }
  int failed = 0;
  for (int status = 0; wait(&status) > 0;) failed |= status != 0;
  rondo_text_destroy(id);
  return failed;
}
