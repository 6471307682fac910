// Accumulators, sum and dot on three ranks. In floats, `terms` sum to 2^24 + 4, and from left to right to 2^24.
#include "checks.h"

static const float terms[7] = {16777216, 1, 1, 1, 1, 0, 1};
static const uint64_t starts[4] = {0, 3, 3, 7};

static void accumulate(rondo_communicator* world, uint64_t first, uint64_t end) {
  rondo_accumulator* mine = NULL;
  rondo_request* pending = NULL;
  const rondo_mode async = {0, &pending, NULL};
  float out = 0;
  FAILS(rondo_accumulator_create(8, 7, &mine), RONDO_INVALID_ARGUMENT, "first part is 8");
  OK(rondo_accumulator_create(first, 7, &mine));
  FAILS(rondo_accumulator_add(mine, terms, 1, RONDO_BYTE), RONDO_INVALID_ARGUMENT, "not numbers");
  FAILS(rondo_accumulator_add(mine, NULL, 1, RONDO_FLOAT32), RONDO_INVALID_ARGUMENT, "null pointer");
  for (uint64_t i = first; i < end; ++i) OK(rondo_accumulator_add(mine, &terms[i], 1, RONDO_FLOAT32));
  CHECK(rondo_accumulator_added(mine) == end - first);
  FAILS(rondo_allreduce_accumulator(world, NULL, &out, 1, RONDO_FLOAT32, RONDO_SUM, NULL), RONDO_INVALID_ARGUMENT,
        "the accumulator is NULL");
  OK(rondo_allreduce_accumulator(world, mine, &out, 1, RONDO_FLOAT32, RONDO_SUM, NULL));
  CHECK(out == 16777220.F);

  OK(rondo_accumulator_reset(mine, first, 7));
  for (uint64_t i = first; i < end; ++i) OK(rondo_accumulator_add(mine, &(float){(float)i}, 1, RONDO_FLOAT32));
  OK(rondo_allreduce_accumulator(world, mine, &out, 1, RONDO_FLOAT32, RONDO_AVG, &async));
  rondo_accumulator_destroy(mine);
  OK(rondo_request_wait(pending));
  rondo_request_destroy(pending);
  CHECK(out == 3);
}

static void sum_and_dot(rondo_communicator* world, uint64_t first, uint64_t count) {
  const double x[7] = {1, 2, 3, 4, 5, 6, 7};
  const double y[7] = {1, 0, 1, 0, 1, 0, 2};
  const rondo_mode timed = {60, NULL, NULL};
  float sum = 0;
  double dot = 0;
  OK(rondo_sum(world, terms + first, count, RONDO_FLOAT32, first, 7, &sum, NULL));
  OK(rondo_dot(world, x + first, y + first, count, RONDO_FLOAT64, first, 7, &dot, &timed));
  CHECK(sum == 16777220.F && dot == 23);
  FAILS(rondo_sum(world, x, count, RONDO_INT64, first, 7, &dot, NULL), RONDO_INVALID_ARGUMENT, "float32 or float64");
  FAILS(rondo_sum(world, NULL, 1, RONDO_FLOAT64, 0, 7, &dot, NULL), RONDO_INVALID_ARGUMENT, "null pointer");
}

static int each_rank(void* context, const rondo_job* job) {
  const int r = rondo_job_rank(job);
  rondo_communicator* world = NULL;
  OK(rondo_join(job, context, &world));
  accumulate(world, starts[r], starts[r + 1]);
  sum_and_dot(world, starts[r], starts[r + 1] - starts[r]);
  OK(rondo_close(world));
  rondo_destroy(world);
  return 0;
}

void test_accumulator(void) {
  int result = 1;
  OK(rondo_spawn_threads(3, each_rank, NULL, &result));
  CHECK(result == 0);
}
