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

static void displaced_shares(rondo_communicator* world, const int32_t* in) {
  const int r = rondo_rank(world);
  const uint64_t counts[] = {2, 0, 1};
  const uint64_t places[] = {3, 9, 0};
  const uint64_t ones[] = {1, 1, 1};
  int32_t out[5] = {-1, -1, -1, -1, -1};
  OK(rondo_gatherv_at(world, in, counts[r], out, r == 1 ? counts : NULL, places, RONDO_INT32, 1, NULL));
  if (r == 1) HOLDS(out, 21, -1, -1, 1, 2);
  OK(rondo_allgatherv_at(world, in + 1, out, counts, places, RONDO_INT32, NULL));
  HOLDS(out, 22, -1, -1, 2, 3);
  OK(rondo_scatterv_at(world, in, r == 1 ? counts : NULL, places, out, counts[r], RONDO_INT32, 1, NULL));
  HOLDS(out, r == 0 ? 14 : r == 1 ? 22 : 11);
  OK(rondo_alltoallv_at(world, in, ones, (uint64_t[]){4, 2, 0}, out, ones, NULL, RONDO_INT32, NULL));
  HOLDS(out, 5 - (2 * r), 15 - (2 * r), 25 - (2 * r));
  FAILS(rondo_gatherv(world, in, out, NULL, RONDO_INT32, 0, NULL), RONDO_INVALID_ARGUMENT, "rondo_gatherv_at");
}

// Each element is the first and the last of a range.
static void join_ranges(void* context, const void* left, void* right, uint64_t count) {
  (void)context;
  for (uint64_t i = 0; i < count; ++i) ((int32_t*)right)[2 * i] = ((const int32_t*)left)[2 * i];
}

static void own_operator_in_a_prepared_batch(rondo_communicator* world, const int32_t* in) {
  rondo_op op = RONDO_SUM;
  rondo_batch* batch = NULL;
  int32_t out[4] = {0};
  OK(rondo_op_create(join_ranges, NULL, 2 * sizeof(int32_t), &op));
  OK(rondo_batch_create(world, 0, 0, &batch));
  OK(rondo_allreduce(world, in, out, 2, RONDO_BYTE, op, &(rondo_mode){.batch = batch}));
  OK(rondo_batch_prepare(batch));
  FAILS(rondo_barrier(world, &(rondo_mode){.batch = batch}), RONDO_INVALID_ARGUMENT, "takes no more calls");
  FAILS(rondo_allreduce(world, in, out, 2, RONDO_INT32, op, NULL), RONDO_INVALID_ARGUMENT, "elements of 8 bytes");
  rondo_op_destroy(op);
  FAILS(rondo_allreduce(world, in, out, 1, RONDO_INT64, op, NULL), RONDO_INVALID_ARGUMENT, "operator");
  for (int run = 0; run < 2; ++run) {
    out[0] = 0;
    OK(rondo_batch_run(batch, NULL));
    HOLDS(out, 1, 22, 3, 24);
  }
  rondo_batch_destroy(batch);
}

static void irregular_messages(rondo_communicator* world, const int32_t* in) {
  const int r = rondo_rank(world);
  int32_t out[2] = {0};
  rondo_received got;
  rondo_request* pending[3] = {NULL};
  int index = 0;
  int cancelled = 0;
  OK(rondo_try_probe(world, RONDO_ANY_RANK, RONDO_ANY_TAG, &got));
  CHECK(got.source == RONDO_NO_RANK);
  OK(rondo_barrier(world, NULL));
  OK(rondo_send(world, in, 1, RONDO_INT32, (r + 1) % 3, 5 + r, NULL));
  OK(rondo_probe(world, RONDO_ANY_RANK, RONDO_ANY_TAG, &got, NULL));
  CHECK(got.source == (r + 2) % 3 && got.tag == 5 + got.source && got.count == 1 && got.bytes == 4);
  OK(rondo_recv(world, out, 1, RONDO_INT32, got.source, 99, &(rondo_mode){.request = &pending[0]}));
  OK(rondo_recv(world, out + 1, 1, RONDO_INT32, RONDO_ANY_RANK, RONDO_ANY_TAG, &(rondo_mode){.request = &pending[2]}));
  OK(rondo_request_wait_any(pending, 3, &index));
  OK(rondo_request_cancel(pending[0], &cancelled));
  CHECK(index == 2 && cancelled);
  HOLDS(out, 0, (10 * got.source) + 1);
  rondo_request_destroy(pending[0]);
  OK(rondo_request_wait_any(pending + 1, 2, &index));
  CHECK(index == -1);
  rondo_request_destroy(pending[2]);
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

// On one host a compressed call is exact.
static void own_memory_and_compression(rondo_communicator* world) {
  enum { count = 100000 };
  float* data = rondo_calloc(count, sizeof(float));
  float* const residual = rondo_calloc(count, sizeof(float));
  CHECK(rondo_shared_size(data) >= count * sizeof(float) && data[count - 1] == 0);
  data[count - 1] = (float)rondo_rank(world) + 1;
  OK(rondo_allreduce_compressed(world, data, data, count, RONDO_AVG, RONDO_CODEC_INT8, residual, NULL));
  FAILS(rondo_allreduce_compressed(world, data, data, count, RONDO_SUM, 7, NULL, NULL), RONDO_INVALID_ARGUMENT,
        "codec");
  FAILS(rondo_allreduce_compressed(world, data, data, count, RONDO_SUM, RONDO_CODEC_INT8, data, NULL),
        RONDO_INVALID_ARGUMENT, "a buffer of its own");
  data = rondo_realloc(data, sizeof(float) * 3 * count);
  CHECK(rondo_shared_size(data) >= sizeof(float) * 3 * count && data[count - 1] == 2);
  data[0] = 5;
  data = rondo_realloc(rondo_realloc(data, sizeof(float)), 2 * sizeof(float));
  CHECK(rondo_shared_size(data) == 0 && data[0] == 5);
  data = rondo_realloc(data, sizeof(float) * count);
  CHECK(rondo_shared_size(data) >= sizeof(float) * count && data[0] == 5);
  CHECK(rondo_calloc(UINT64_MAX / 2, 4) == NULL);
  rondo_free(data);
  rondo_free(residual);
  rondo_free(NULL);
}

static int each_rank(void* context, const rondo_job* job) {
  const int32_t tens = 10 * rondo_job_rank(job);
  const int32_t in[] = {tens + 1, tens + 2, tens + 3, tens + 4, tens + 5, tens + 6};
  rondo_communicator* world = NULL;
  OK(rondo_join(job, context, &world));
  even_collectives(world, in);
  uneven_collectives(world, in);
  displaced_shares(world, in);
  own_operator_in_a_prepared_batch(world, in);
  irregular_messages(world, in);
  messages_and_modes(world, in);
  own_memory_and_compression(world);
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
