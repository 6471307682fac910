// What MPI programs do, not all of it by the standard. The argument names one habit, which prints what it finds.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static int rank;
static int size;

static void require(int holds, const char* what) {
  if (holds) return;
  printf("rank %d did not find %s\n", rank, what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static long peak_mebibytes(void) {
  struct rusage used;
  getrusage(RUSAGE_SELF, &used);
  return used.ru_maxrss >> 10;
}

// Receivers expect more than is sent, at lengths that take each of a broadcast's paths. Only the root makes empty
// calls.
static void loose_lengths(void) {
  static int data[300000];
  const int lengths[] = {1, 11, 200, 200, 200, 7, 5000, 100000};
  for (int i = 0; i < 8 * 40; ++i) {
    const int sent = lengths[i % 8];
    data[sent - 1] = rank == 0 ? i : -1;
    data[sent] = rank;
    MPI_Bcast(data, rank == 0 ? sent : 3 * sent, MPI_INT, 0, MPI_COMM_WORLD);
    require(data[sent - 1] == i && data[sent] == rank, "the root's data, and nothing after it");
    if (rank == 0) MPI_Bcast(data, 0, MPI_INT, 0, MPI_COMM_WORLD);
    if (i % 50 == 0) MPI_Barrier(MPI_COMM_WORLD);
  }
}

// Short broadcasts on two communicators, in opposite orders, before and after those have moved to rondo.
static void opposite_orders(void) {
  MPI_Comm copies[2];
  for (int i = 0; i < 2; ++i) MPI_Comm_dup(MPI_COMM_WORLD, &copies[i]);
  for (int round = 0; round < 9000; ++round) {
    for (int i = 0; i < 2; ++i) {
      const int which = (i + rank) % 2;
      int value = rank == 0 ? round + which : -1;
      MPI_Bcast(&value, 1, MPI_INT, 0, copies[which]);
      require(value == round + which, "its own communicator's value");
    }
    for (int i = 0; i < 2 && round == 8500; ++i) MPI_Barrier(copies[i]);
  }
}

// Shares with gaps between them, and then a datatype with gaps.
static void gaps(void) {
  enum { bytes = 128 << 20 };
  char* const in = malloc(bytes);
  char* const out = malloc(bytes);
  const int counts[] = {(bytes / 2) - 64, (bytes / 2) - 64};
  const int places[] = {0, bytes / 2};
  MPI_Datatype strided;
  MPI_Type_vector(bytes / 2048, 1024, 2048, MPI_BYTE, &strided);
  MPI_Type_commit(&strided);
  memset(in, 1 + rank, bytes);  // NOLINT(clang-analyzer-security.insecureAPI.*)
  memset(out, 9, bytes);        // NOLINT(clang-analyzer-security.insecureAPI.*)
  const long before = peak_mebibytes();
  MPI_Alltoallv(in, counts, places, MPI_BYTE, out, counts, places, MPI_BYTE, MPI_COMM_WORLD);
  require(out[0] == 1 && out[bytes / 2] == 2 && out[bytes - 1] == 9, "the shares in their places");
  MPI_Bcast(in, rank == 0 ? bytes / 2 : 1, rank == 0 ? MPI_BYTE : strided, 0, MPI_COMM_WORLD);
  require(in[2048] == 1 && in[1024] == 1 + rank, "the strided data in its places");
  require(peak_mebibytes() - before < 32, "that no buffer was copied whole");
  free(in);
  free(out);
}

// A short strided Alltoallv, and then a long one.
static void growing_transpose(void) {
  enum { bytes = 128 << 20 };
  char* const in = calloc(bytes, 1);
  char* const out = calloc(bytes, 1);
  MPI_Datatype half;
  MPI_Datatype block;
  MPI_Type_contiguous(1024, MPI_BYTE, &block);
  MPI_Type_create_resized(block, 0, 2048, &half);
  MPI_Type_commit(&half);
  for (int at = 0; at < bytes; at += 2048) in[at] = out[at] = (char)(1 + rank);
  const long before = peak_mebibytes();
  for (int each = 1; each <= bytes / 4096; each *= bytes / 4096)
    MPI_Alltoallv(in, (int[]){each, each}, (int[]){0, each}, half, out, (int[]){each, each}, (int[]){0, each}, half,
                  MPI_COMM_WORLD);
  require(out[0] == 1 && out[bytes - 2048] == 2, "the shares in their places");
  require(peak_mebibytes() - before < 32, "that no buffer was copied whole");
  free(in);
  free(out);
}

// The bytes after MPI_DOUBLE_INT's two members are the program's own, and ranks differ in a sum's signedness.
static void loose_types(void) {
  struct {
    double value;
    int location, own;
  } pair = {rank, rank, rank};
  long count = 1;
  MPI_Allreduce(MPI_IN_PLACE, &pair, 1, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD);
  require(pair.location == size - 1 && pair.own == rank, "the location, and its own data");
  MPI_Allreduce(MPI_IN_PLACE, &count, 1, rank == 0 ? MPI_UNSIGNED_LONG : MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  require(count == size, "the sum");
}

// A communicator earns its move by long broadcasts. A second does too, while the process has no descriptor to spare.
static void moving(void) {
  static char data[8 << 20];
  for (int second = 0; second < 2; ++second) {
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    for (int i = 0; i < 8; ++i) MPI_Bcast(data, sizeof data, MPI_BYTE, 0, copy);
    int taken[200];
    int count = 0;
    while (second && count < 200 && (taken[count] = dup(1)) >= 0) ++count;
    MPI_Barrier(copy);
    while (count > 0) close(taken[--count]);
    MPI_Bcast(data, 1, MPI_BYTE, 0, copy);
  }
}

// As under Horovod, thousands of short calls come before the first long ones.
static void late_long_calls(void) {
  static float data[2 << 20];
  MPI_Comm copy;
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  for (int call = 0; call < 2300; ++call)
    MPI_Allreduce(MPI_IN_PLACE, data, call / 10 == 210 ? 2 << 20 : 1, MPI_FLOAT, MPI_SUM, copy);
}

// With no call that lets the ranks agree on a length, and then with one.
static void only_gathers(void) {
  int all[2] = {0};
  for (int call = 0; call < 1200; ++call) {
    const int own = call + rank;
    MPI_Gatherv(&own, 1, MPI_INT, all, (int[]){1, 1}, (int[]){1, 0}, MPI_INT, 0, MPI_COMM_WORLD);
    require(rank != 0 || (all[0] == call + 1 && all[1] == call), "the gathered shares");
    if (call >= 600) MPI_Barrier(MPI_COMM_WORLD);
  }
}

// Only one rank makes the empty calls, on a communicator that has not moved.
static void skipped_empty_calls(void) {
  MPI_Comm copy;
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  const int none[] = {0, 0};
  int in = 0;
  int out = 0;
  if (rank == 0) MPI_Allgatherv(&in, 0, MPI_INT, &out, none, none, MPI_INT, copy);
  if (rank == 0) MPI_Reduce_scatter(&in, &out, none, MPI_INT, MPI_SUM, copy);
  for (in = 1; in < 20; ++in) {
    MPI_Allreduce(&in, &out, 1, MPI_INT, MPI_SUM, copy);
    require(out == 2 * in, "the sum");
  }
}

// Each of three communicators earns its move by the last rank's share alone.
static void moving_by_one_share(void) {
  static char in[8 << 20];
  static char out[8 << 20];
  const int last[] = {0, sizeof in};
  const int none[] = {0, 0};
  const int all[] = {sizeof in, 0};
  for (int kind = 0; kind < 3; ++kind) {
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    for (int call = 0; call < 12; ++call) {
      if (kind == 0) MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_BYTE, out, last, none, MPI_BYTE, copy);
      if (kind == 1) MPI_Reduce_scatter(in, out, last, MPI_BYTE, MPI_BOR, copy);
      if (kind == 2)
        MPI_Alltoallv(in, rank == 1 ? all : none, none, MPI_BYTE, out, rank == 0 ? last : none, none, MPI_BYTE, copy);
    }
  }
}

// A short call's trial, which a late rank makes rondo lose, and then a long call that does not block.
static void long_after_short(void) {
  static int in[1 << 19];
  static int out[1 << 19];
  for (int call = 0; call < 70; ++call) {
    if (rank == 1 && call < 31) usleep(3000);
    MPI_Alltoall(in, 1, MPI_INT, out, 1, MPI_INT, MPI_COMM_WORLD);
  }
  MPI_Request pending;
  MPI_Ialltoall(in, 1 << 18, MPI_INT, out, 1 << 18, MPI_INT, MPI_COMM_WORLD, &pending);
  MPI_Wait(&pending, MPI_STATUS_IGNORE);
}

static void many_communicators(void) {
  for (int i = 0; i < 70; ++i) {
    MPI_Comm copy;
    int count = 1;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, copy);
    require(count == size, "the sum");
  }
}

// Sizes change, so that calls go both ways in the interposer's trials.
static void changing_sizes(void) {
  static int in[1 << 18];
  static int out[1 << 18];
  for (int round = 0; round < 400; ++round) {
    const int each = 1 << (round / 25);
    const int counts[] = {each, 1, 2 * each};
    const int places[] = {2 * each, 3 * each, 0};
    in[counts[rank] - 1] = round + rank;
    MPI_Gatherv(in, counts[rank], MPI_INT, out, counts, places, MPI_INT, round % size, MPI_COMM_WORLD);
    require(rank != round % size || out[(3 * each) - 1] == round, "the gathered share");
    in[each - 1] = round + rank;
    MPI_Allreduce(in, out, each, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    require(out[each - 1] == round + size - 1, "the maximum");
  }
}

static int is_in_rondos_heap(const void* memory) {
  FILE* const maps = fopen("/proc/self/maps", "r");
  if (maps == NULL) return 0;
  char line[512];
  int found = 0;
  while (fgets(line, sizeof line, maps) != NULL) {
    char* rest = NULL;
    const unsigned long first = strtoul(line, &rest, 16);
    const unsigned long end = strtoul(rest + 1, NULL, 16);
    if ((unsigned long)memory - first < end - first) found = strstr(line, "memfd:rondo") != NULL;
  }
  fclose(maps);
  return found;
}

// Such memory also serves messages and windows.
static void allocated_memory(void) {
  enum { count = 1 << 18 };
  int* data = NULL;
  int* few = NULL;
  MPI_Win window;
  MPI_Alloc_mem(count * sizeof(int), MPI_INFO_NULL, (void*)&data);
  MPI_Alloc_mem(sizeof(int), MPI_INFO_NULL, (void*)&few);
  require(is_in_rondos_heap(data) && !is_in_rondos_heap(few), "where the memory comes from");
  for (int round = 0; round < 100; ++round) {
    data[count - 1] = round + rank;
    MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    require(data[count - 1] == round + size - 1, "the maximum");
  }
  data[0] = rank;
  MPI_Sendrecv_replace(data, count, MPI_INT, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Win_create(data, count * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  MPI_Win_fence(0, window);
  MPI_Get(few, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, window);
  MPI_Win_fence(0, window);
  require(*few == rank, "the element that has gone and come back");
  MPI_Win_free(&window);
  MPI_Free_mem(data);
  MPI_Free_mem(few);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (strcmp(argv[1], "lengths") == 0) loose_lengths();
  if (strcmp(argv[1], "orders") == 0) opposite_orders();
  if (strcmp(argv[1], "gaps") == 0) gaps();
  if (strcmp(argv[1], "transpose") == 0) growing_transpose();
  if (strcmp(argv[1], "types") == 0) loose_types();
  if (strcmp(argv[1], "moving") == 0) moving();
  if (strcmp(argv[1], "late") == 0) late_long_calls();
  if (strcmp(argv[1], "gathers") == 0) only_gathers();
  if (strcmp(argv[1], "empty") == 0) skipped_empty_calls();
  if (strcmp(argv[1], "share") == 0) moving_by_one_share();
  if (strcmp(argv[1], "long") == 0) long_after_short();
  if (strcmp(argv[1], "many") == 0) many_communicators();
  if (strcmp(argv[1], "memory") == 0) allocated_memory();
  if (strcmp(argv[1], "sizes") == 0) changing_sizes();
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) puts("finished");
  return MPI_Finalize();
}
