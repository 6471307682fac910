// The ways to join, and the options.
#include <pthread.h>
#include <stdio.h>

#include "checks.h"

enum { most_text = 8192, most_keys = 16 };

static struct {
  pthread_mutex_t lock;
  char keys[most_keys][64], values[most_keys][most_text];
} store = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int slot_for(const char* key) {
  int slot = 0;
  while (store.keys[slot][0] != '\0' && strcmp(store.keys[slot], key) != 0) ++slot;
  return slot;
}

static int set(void* context, const char* key, const char* value) {
  pthread_mutex_lock(&store.lock);
  snprintf(store.values[slot_for(key)], most_text, "%s", value);
  snprintf(store.keys[slot_for(key)], 64, "%s", key);
  pthread_mutex_unlock(&store.lock);
  return context != NULL ? 7 : 0;
}

static int get(void* context, const char* key, rondo_reply* value) {
  (void)context;
  pthread_mutex_lock(&store.lock);
  if (store.keys[slot_for(key)][0] != '\0') OK(rondo_reply_add(value, store.values[slot_for(key)]));
  pthread_mutex_unlock(&store.lock);
  return 0;
}

static int allgather(void* world, const char* mine, rondo_reply* all) {
  char texts[2][most_text] = {{0}};
  char* const own = texts[rondo_rank(world)];
  snprintf(own, most_text, "%s", mine);
  return rondo_allgather(world, own, texts, most_text, RONDO_BYTE, NULL) || rondo_reply_add(all, texts[0]) ||
         rondo_reply_add(all, texts[1]);
}

static void join_and_describe(rondo_job* job, rondo_options* options, const char* words) {
  rondo_communicator* world = NULL;
  char* text = NULL;
  rondo_statistics totals;
  OK(rondo_join(job, options, &world));
  rondo_job_destroy(job);
  OK(rondo_barrier(world, NULL));
  OK(rondo_describe(world, &text));
  OK(rondo_stats(world, &totals));
  CHECK(strstr(text, words) != NULL && totals.calls == 1 && rondo_local_size(world) == rondo_size(world));
  rondo_text_destroy(text);
  rondo_destroy(world);
}

static int two_more_ways(void* options, const rondo_job* first) {
  const int rank = rondo_job_rank(first);
  rondo_communicator* world = NULL;
  rondo_job* job = NULL;
  OK(rondo_join(first, NULL, &world));
  OK(rondo_job_from_allgather(rank, 2, allgather, world, &job));
  join_and_describe(job, options, "job::from_allgather");
  OK(rondo_job_from_store(rank, 2, set, get, NULL, &job));
  join_and_describe(job, options, "job::from_store");
  rondo_destroy(world);
  return 0;
}

static int say_size(void* context, const rondo_job* job) {
  (void)context;
  return rondo_job_size(job);
}

static void count_lines(void* lines, int level, const char* line) {
  *(int*)lines += level == RONDO_LOG_INFO && line[0] != '\0';
}

static int give_up(void* context) { return context == NULL; }

static void note_status(void* taken, rondo_status status, const char* message) {
  *(rondo_status*)taken = strstr(message, "ranks disagree") != NULL ? status : RONDO_OTHER;
}

// With a context, the program takes the failure over.
static int drop_a_failing_request(void* takes_over, const rondo_job* job) {
  rondo_options* options = NULL;
  rondo_communicator* world = NULL;
  rondo_request* request = NULL;
  rondo_status taken = RONDO_OK;
  int32_t data[2] = {0};
  OK(rondo_options_create(&options));
  if (takes_over != NULL) OK(rondo_options_on_unhandled(options, note_status, &taken));
  OK(rondo_join(job, options, &world));
  OK(rondo_allreduce(world, data, data, 1 + (uint64_t)rondo_rank(world), RONDO_INT32, RONDO_SUM,
                     &(rondo_mode){.request = &request}));
  rondo_request_destroy(request);
  rondo_options_destroy(options);
  const int status = rondo_prepare_to_exit(0);
  return status + 10 + (int)taken;
}

// Rank 0 is a job of one, and rank 1 joins that as a newcomer.
static int grow_by_one(void* options, const rondo_job* first) {
  rondo_communicator* pair = NULL;
  rondo_communicator* alone = NULL;
  rondo_communicator* world = NULL;
  char* ticket = NULL;
  char line[4096] = "";
  OK(rondo_join(first, options, &pair));
  const int rank = rondo_rank(pair);
  OK(rondo_split(pair, rank == 0 ? 0 : RONDO_NO_COLOR, 0, &alone));
  if (rank == 0) {
    FAILS(rondo_grow(alone, &world), RONDO_INVALID_ARGUMENT, "not open");
    OK(rondo_open(alone, &ticket));
    OK(rondo_grow(alone, &world));
    CHECK(world == NULL && strlen(ticket) < sizeof line);
    for (size_t i = 0; ticket[i] != '\0'; ++i) line[i] = ticket[i];
    rondo_text_destroy(ticket);
  }
  OK(rondo_broadcast(pair, line, sizeof line, RONDO_BYTE, 0, NULL));
  if (rank == 0) {
    while (world == NULL) OK(rondo_grow(alone, &world));
  } else {
    rondo_job* job = NULL;
    OK(rondo_job_into(line, &job));
    OK(rondo_join(job, options, &world));
    rondo_job_destroy(job);
  }
  int32_t sum = rank + 1;
  OK(rondo_allreduce(world, &sum, &sum, 1, RONDO_INT32, RONDO_SUM, NULL));
  CHECK(sum == 3 && rondo_rank(world) == rank);
  CHECK(rondo_previous_rank(world, 0) == 0 && rondo_previous_rank(world, 1) == RONDO_NO_RANK);
  rondo_destroy(world);
  rondo_destroy(alone);
  rondo_destroy(pair);
  return 0;
}

void test_jobs(void) {
  rondo_options* options = NULL;
  rondo_job* job = NULL;
  rondo_communicator* world = NULL;
  int result = -1;
  int lines = 0;
  OK(rondo_spawn(3, say_size, NULL, &result));
  CHECK(result == 3);
  OK(rondo_spawn(2, drop_a_failing_request, NULL, &result));
  CHECK(result == 75);
  OK(rondo_spawn(2, drop_a_failing_request, &lines, &result));
  CHECK(result == 10 + RONDO_MISMATCH);
  OK(rondo_options_create(&options));
  OK(rondo_options_set_text(options, "interface", "lo"));
  OK(rondo_spawn_threads(2, two_more_ways, options, &result));
  OK(rondo_spawn_threads(2, grow_by_one, options, &result));
  FAILS(rondo_job_into(NULL, &job), RONDO_INVALID_ARGUMENT, "the ticket");
  OK(rondo_options_set_text(options, "log", "info"));
  OK(rondo_options_on_log(options, count_lines, &lines));
  OK(rondo_job_detect(&job));
  join_and_describe(job, options, "rank 0 of 1");
  CHECK(lines == 1);

  FAILS(rondo_options_set_text(options, "timeout", "3"), RONDO_INVALID_ARGUMENT, "is not one of transport, ");
  FAILS(rondo_job_at("no port", 0, 2, &job), RONDO_INVALID_ARGUMENT, "no port");
  CHECK(job == NULL);
  OK(rondo_job_from_store(0, 2, set, get, &lines, &job));
  FAILS(rondo_join(job, options, &world), RONDO_BOOTSTRAP, "the set function returned 7");
  OK(rondo_options_set_text(options, "security", "lax"));
  FAILS(rondo_join(job, options, &world), RONDO_INVALID_ARGUMENT, "options.security");
  OK(rondo_options_set_text(options, "security", "open"));
  rondo_job_destroy(job);

  OK(rondo_job_from_store(2, 3, set, get, NULL, &job));
  OK(rondo_options_set_seconds(options, "timeout", 0.05));
  FAILS(rondo_join(job, options, &world), RONDO_BOOTSTRAP, "did not join the job within");
  OK(rondo_options_on_idle(options, give_up, NULL));
  FAILS(rondo_join(job, options, &world), RONDO_ABORTED, "interrupted");
  OK(rondo_options_stop(options));
  FAILS(rondo_join(job, options, &world), RONDO_ABORTED, "stopped");
  rondo_job_destroy(job);
  rondo_options_destroy(options);
}
