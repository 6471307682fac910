// Every call and mode on three ranks, whose inputs are 10 r + 1, 10 r + 2 and so on.
#include "checks.h"

static void even_collectives(rondo_communicator* world, const int32_t* in) {
  const int r = rondo_rank(world);
  int32_t out[6] = {r, r};
  OK(rondo_barrier(world, NULL));
  OK(rondo_broadcast(world, out, 1, RONDO_INT32, 2, NULL));
  HOLDS(out, 2, r);
  OK(rondo_allreduce(world, in, out, 2, RONDO_INT32, RONDO_PROD, NULL));
  HOLDS(out, 231, 528);
  OK(rondo_reduce(world, in, r == 1 ? out : NULL, 2, RONDO_INT32, 1, RONDO_MAX, NULL));
  HOLDS(out, r == 1 ? 21 : 231);
  OK(rondo_scan(world, in, out, 1, RONDO_INT32, RONDO_SUM, NULL));
  HOLDS(out, r == 0 ? 1 : r == 1 ? 12 : 33);
  OK(rondo_exscan(world, in + 1, out, 1, RONDO_INT32, RONDO_SUM, NULL));
  HOLDS(out, r == 0 ? 1 : r == 1 ? 2 : 14);
  OK(rondo_reduce_scatter(world, in, out, 2, RONDO_INT32, RONDO_SUM, NULL));
  HOLDS(out, 33 + (6 * r), 36 + (6 * r));
  OK(rondo_gather(world, in + 2, out, 1, RONDO_INT32, 2, NULL));
  if (r == 2) HOLDS(out, 3, 13, 23);
  OK(rondo_allgather(world, in, out, 8, RONDO_BYTE, NULL));
  HOLDS(out, 1, 2, 11, 12, 21, 22);
  OK(rondo_scatter(world, r == 1 ? in : NULL, out, 2, RONDO_INT32, 1, NULL));
  HOLDS(out, 11 + (2 * r), 12 + (2 * r));
  OK(rondo_alltoall(world, in, out, 1, RONDO_INT32, NULL));
  HOLDS(out, 1 + r, 11 + r, 21 + r);
}

static void uneven_collectives(rondo_communicator* world, const int32_t* in) {
  const int r = rondo_rank(world);
  const uint64_t counts[] = {1, 0, 2};
  const uint64_t to_me[] = {counts[r], counts[r], counts[r]};
  int32_t out[6] = {0};
  OK(rondo_reduce_scatterv(world, in, out, counts, RONDO_INT32, RONDO_SUM, NULL));
  HOLDS(out, r == 0 ? 33 : r == 1 ? 0 : 36, r == 2 ? 39 : 0);
  OK(rondo_allgatherv(world, in, out, counts, RONDO_INT32, NULL));
  HOLDS(out, 1, 21, 22);
  OK(rondo_gatherv(world, in + 1, out, counts, RONDO_INT32, 1, NULL));
  HOLDS(out, r == 1 ? 2 : 1, r == 1 ? 22 : 21);
  OK(rondo_scatterv(world, in, out, counts, RONDO_INT32, 1, NULL));
  if (r == 2) HOLDS(out, 12, 13);
  OK(rondo_alltoallv(world, in, counts, out, to_me, RONDO_INT32, NULL));
  if (r == 2) HOLDS(out, 2, 3, 12, 13, 22, 23);
}

static void messages_and_modes(rondo_communicator* world, const int32_t* in) {
  const int next = (rondo_rank(world) + 1) % 3;
  const int last = (next + 1) % 3;
  int32_t out[2] = {0};
  OK(rondo_sendrecv(world, in, 1, next, out, 1, last, RONDO_INT32, 4, NULL));
  HOLDS(out, (10 * last) + 1);

  rondo_request* request = NULL;
  int ended = 1;
  OK(rondo_recv(world, out, 2, RONDO_INT32, last, 7, &(rondo_mode){.request = &request}));
  OK(rondo_request_test(request, &ended));
  CHECK(!ended);
  OK(rondo_barrier(world, &(rondo_mode){.timeout = RONDO_FOREVER}));
  OK(rondo_send(world, in + 2, 2, RONDO_INT32, next, 7, NULL));
  OK(rondo_request_wait(request));
  HOLDS(out, (10 * last) + 3, (10 * last) + 4);
  rondo_request_destroy(request);

  for (int async = 0; async < 2; ++async) {
    rondo_batch* batch = NULL;
    const uint64_t before = rondo_last_call(world);
    OK(rondo_batch_create(world, 0, async, &batch));
    for (int i = 0; i < 2; ++i)
      OK(rondo_allreduce(world, in + async, out + i, 1, RONDO_INT32, RONDO_SUM, &(rondo_mode){.batch = batch}));
    FAILS(rondo_batch_run(batch, async ? NULL : &request), RONDO_INVALID_ARGUMENT, "an async batch needs");
    OK(rondo_batch_run(batch, async ? &request : NULL));
    rondo_request_destroy(request);
    HOLDS(out, 33 + (3 * async), 33 + (3 * async));
    CHECK(rondo_last_call(world) == before + 1);
    rondo_batch_destroy(batch);
  }
}

static void refusals(rondo_communicator* world) {
  double x[3] = {0};
  const uint64_t before = rondo_last_call(world);
  FAILS(rondo_allreduce(world, x, x, 1, 256 + RONDO_INT32, RONDO_SUM, NULL), RONDO_INVALID_ARGUMENT, "element type");
  FAILS(rondo_allreduce(world, x, x, 1, RONDO_INT32, -256, NULL), RONDO_INVALID_ARGUMENT, "operator");
  FAILS(rondo_allreduce(world, x, x, 1, RONDO_BYTE, RONDO_SUM, NULL), RONDO_INVALID_ARGUMENT, "operator");
  FAILS(rondo_allgatherv(world, x, x, NULL, RONDO_INT8, NULL), RONDO_INVALID_ARGUMENT, "0 counts for 3 ranks");
  FAILS(rondo_allgather(world, x, x, UINT64_MAX / 2, RONDO_INT8, NULL), RONDO_INVALID_ARGUMENT, "overflows");
  FAILS(rondo_alltoall(world, x, x, UINT64_MAX / 2, RONDO_INT8, NULL), RONDO_INVALID_ARGUMENT, "overflows");
  FAILS(rondo_barrier(world, &(rondo_mode){.timeout = -1}), RONDO_INVALID_ARGUMENT, "positive time");
  FAILS(rondo_refuse(world, "it is too long"), RONDO_INVALID_ARGUMENT, "refused a call: it is too long");
  CHECK(rondo_last_call(world) == before + 8);
  FAILS(rondo_barrier(NULL, NULL), RONDO_INVALID_ARGUMENT, "the communicator is NULL");
}

// Rank 2 stays out of the split, and later is late.
static void parts_and_failure(rondo_communicator* world) {
  const int r = rondo_rank(world);
  rondo_communicator* part = NULL;
  OK(rondo_split(world, r == 2 ? RONDO_NO_COLOR : 0, -r, &part));
  CHECK(rondo_rank(part) == 1 - r && rondo_previous_rank(part, 0) == (r == 2 ? -1 : 1));
  rondo_destroy(part);

  if (r != 1) {
    int32_t room[3] = {r, -1, -1};
    rondo_received got = {0};
    OK(rondo_subgroup(world, (int[]){2, 0}, 2, NULL, NULL, 0, &part));
    OK(r == 2 ? rondo_send(part, room, 1, RONDO_INT32, 1, 0, NULL)
              : rondo_recv_up_to(part, room, 3, RONDO_INT32, &got, RONDO_ANY_RANK, 0, NULL));
    CHECK(room[0] == 2 && room[1] == -1 && got.source == 0 && got.count == (r == 0));
    rondo_destroy(part);
  }

  rondo_memory* memory = NULL;
  OK(rondo_allocate(world, 4, &memory));
  int32_t* const value = rondo_memory_data(memory);
  *value += r;
  OK(rondo_allreduce(world, value, value, 1, RONDO_INT32, RONDO_BIT_OR, NULL));
  HOLDS(value, 3);
  rondo_memory_destroy(memory);

  int32_t never = 0;
  int count = 0;
  FAILS(r == 2 ? rondo_recv(world, &never, 1, RONDO_INT32, 0, 0, NULL)
               : rondo_barrier(world, &(rondo_mode){.timeout = 0.5}),
        RONDO_TIMEOUT, "rank 2");
  CHECK(rondo_last_error_ranks(&count)[0] == 2 && count == 1);
  CHECK(strstr(rondo_last_error(), ".cpp") == NULL);
  CHECK(rondo_check(world) == RONDO_TIMEOUT);
  OK(rondo_shrink(world, &part));
  OK(rondo_close(part));
  rondo_destroy(part);
}

static int each_rank(void* context, const rondo_job* job) {
  const int32_t tens = 10 * rondo_job_rank(job);
  const int32_t in[] = {tens + 1, tens + 2, tens + 3, tens + 4, tens + 5, tens + 6};
  rondo_communicator* world = NULL;
  OK(rondo_join(job, context, &world));
  even_collectives(world, in);
  uneven_collectives(world, in);
  messages_and_modes(world, in);
  refusals(world);
  parts_and_failure(world);
  rondo_destroy(world);
  return rondo_job_rank(job) == 1 ? 42 : 0;
}

void test_calls(void) {
  rondo_options* options = NULL;
  int result = 0;
  OK(rondo_options_create(&options));
  OK(rondo_options_set_text(options, "log", "off"));
  OK(rondo_spawn_threads(3, each_rank, options, &result));
  CHECK(result == 42);
  rondo_options_destroy(options);
}
