// rondo for C99, for languages that call C, and for C++ without exceptions. Link with -lrondo-c.
//
// Every function that can fail returns a status, and none throws or ends the process. The calls mean what they do in
// C++. One thread at a time may use a communicator. Each `destroy` takes NULL too.
#ifndef RONDO_H
#define RONDO_H

// NOLINTBEGIN(modernize-*, performance-enum-size): this is C
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// The constants' values never change.
typedef int32_t rondo_status;
enum {
  RONDO_OK = 0,
  RONDO_INVALID_ARGUMENT = 1,
  RONDO_MISMATCH = 2,
  RONDO_PEER_LOST = 3,
  RONDO_UNREACHABLE = 4,
  RONDO_TIMEOUT = 5,
  RONDO_ABORTED = 6,
  RONDO_BOOTSTRAP = 7,
  RONDO_TRANSPORT = 8,
  RONDO_DEVICE = 9,
  RONDO_OUT_OF_MEMORY = 100,
  RONDO_OTHER = 101
};

typedef int32_t rondo_type;
enum {
  RONDO_INT8 = 0,
  RONDO_INT16 = 1,
  RONDO_INT32 = 2,
  RONDO_INT64 = 3,
  RONDO_UINT8 = 4,
  RONDO_UINT16 = 5,
  RONDO_UINT32 = 6,
  RONDO_UINT64 = 7,
  RONDO_FLOAT16 = 8,
  RONDO_BFLOAT16 = 9,
  RONDO_FLOAT32 = 10,
  RONDO_FLOAT64 = 11,
  RONDO_COMPLEX64 = 12,
  RONDO_COMPLEX128 = 13,
  RONDO_BYTE = 14,  // for calls that only move data
  RONDO_FLOAT8_E4M3 = 15,
  RONDO_FLOAT8_E5M2 = 16
};

typedef int32_t rondo_op;
enum {
  RONDO_SUM = 0,
  RONDO_PROD = 1,
  RONDO_MIN = 2,
  RONDO_MAX = 3,
  RONDO_AVG = 4,
  RONDO_BIT_AND = 5,
  RONDO_BIT_OR = 6,
  RONDO_BIT_XOR = 7
};

typedef int32_t rondo_codec;
enum { RONDO_CODEC_NONE = 0, RONDO_CODEC_BFLOAT16 = 1, RONDO_CODEC_INT8 = 2 };

enum {
  RONDO_NO_RANK = INT32_MIN,
  RONDO_ANY_RANK = INT32_MIN + 1,
  RONDO_ANY_TAG = INT32_MIN + 2,
  RONDO_NO_COLOR = INT32_MIN
};
enum { RONDO_LOG_WARNING = 1, RONDO_LOG_INFO = 2 };

// As a number of seconds, no limit.
#define RONDO_FOREVER 1e9

typedef struct rondo_options rondo_options;
typedef struct rondo_job rondo_job;
typedef struct rondo_reply rondo_reply;
typedef struct rondo_communicator rondo_communicator;
typedef struct rondo_request rondo_request;
typedef struct rondo_batch rondo_batch;
typedef struct rondo_memory rondo_memory;
typedef struct rondo_accumulator rondo_accumulator;

const char* rondo_version(void);

// This thread's last failure, and the ranks at fault in it. Both stay valid until its next one.
const char* rondo_last_error(void);
const int* rondo_last_error_ranks(int* count);

// For the texts that rondo_job_make_id, rondo_open and rondo_describe give.
void rondo_text_destroy(char* text);

// Before _exit, which runs no exit handler: leaves every job as exit would, and returns the status to end with.
int rondo_prepare_to_exit(int status);

// Operators of the program's own, for host memory. `combine` sets right[i] to left[i] op right[i], where `left` comes
// from the lower ranks. It must be associative, and any thread may call it. A reduction of RONDO_BYTE with such an
// operator counts elements of `element_size` bytes.
rondo_status rondo_op_create(void (*combine)(void* context, const void* left, void* right, uint64_t count),
                             void* context, uint64_t element_size, rondo_op* op);
// Calls that have begun, and prepared batches, go on using `combine` and `context`.
void rondo_op_destroy(rondo_op op);

// Options. Where a function takes them, NULL stands for the defaults. A value is checked when a job is joined.

rondo_status rondo_options_create(rondo_options** options);
void rondo_options_destroy(rondo_options* options);
// transport, algorithm, interface, ports, advertise, secret, security, job_name, log, trace, tuning, ticket_file or gpu
rondo_status rondo_options_set_text(rondo_options* options, const char* name, const char* value);
// timeout or liveness
rondo_status rondo_options_set_seconds(rondo_options* options, const char* name, double value);
rondo_status rondo_options_use_environment(rondo_options* options, int use);
// Any of the library's threads may call `take`.
rondo_status rondo_options_on_log(rondo_options* options, void (*take)(void* context, int level, const char* line),
                                  void* context);
// A thread that waits calls `idle` again and again. A result other than 0 aborts the communicator, or its start-up.
rondo_status rondo_options_on_idle(rondo_options* options, int (*idle)(void* context), void* context);
// `take` gets each failure that no call is left to report. Without it, rondo prints those and changes the exit status.
rondo_status rondo_options_on_unhandled(rondo_options* options,
                                        void (*take)(void* context, rondo_status status, const char* message),
                                        void* context);
// From any thread: aborts every communicator that has these options, and every start-up.
rondo_status rondo_options_stop(rondo_options* options);

// Jobs. A callback returns 0 for success, gives its answer to rondo_reply_add, and is called only during rondo_join.

rondo_status rondo_job_detect(rondo_job** job);
rondo_status rondo_job_at(const char* address, int rank, int size, rondo_job** job);
// This process must live until all have joined. Treat the id as a password.
rondo_status rondo_job_make_id(const rondo_options* options, char** id);
rondo_status rondo_job_from_id(const char* id, int rank, int size, rondo_job** job);
// A newcomer to a running job. It takes a ticket from rondo_open, or the name of the job's ticket file.
rondo_status rondo_job_into(const char* ticket, rondo_job** job);
// `allgather` adds every rank's text, in rank order.
rondo_status rondo_job_from_allgather(int rank, int size,
                                      int (*allgather)(void* context, const char* mine, rondo_reply* all),
                                      void* context, rondo_job** job);
// `broadcast` adds rank 0's text, which is a password. rondo_mpi.h makes a job from an MPI communicator this way.
rondo_status rondo_job_from_broadcast(int rank, int size,
                                      int (*broadcast)(void* context, const char* mine, rondo_reply* roots),
                                      void* context, int one_host, rondo_job** job);
// `set` overwrites. `get` does not wait, and adds the value if there is one.
rondo_status rondo_job_from_store(int rank, int size, int (*set)(void* context, const char* key, const char* value),
                                  int (*get)(void* context, const char* key, rondo_reply* value), void* context,
                                  rondo_job** job);
rondo_status rondo_reply_add(rondo_reply* reply, const char* text);
int rondo_job_rank(const rondo_job* job);
int rondo_job_size(const rondo_job* job);
void rondo_job_destroy(rondo_job* job);

// Runs `body` in `size` processes or threads. `result` gets 0, or what the first rank to fail returned.
rondo_status rondo_spawn(int size, int (*body)(void* context, const rondo_job* job), void* context, int* result);
rondo_status rondo_spawn_threads(int size, int (*body)(void* context, const rondo_job* job), void* context,
                                 int* result);

// Communicators.

typedef struct rondo_statistics {
  uint64_t calls, messages, bytes;
  double seconds_waiting;
} rondo_statistics;

// It blocks until every rank has come. A NULL job is the one that started this process.
rondo_status rondo_join(const rondo_job* job, const rondo_options* options, rondo_communicator** communicator);
// With RONDO_NO_COLOR, `part` gets NULL.
rondo_status rondo_split(rondo_communicator* communicator, int color, int key, rondo_communicator** part);
// Collective among `ranks` alone. The tag and the labels may be NULL, and a timeout of 0 is the communicator's.
rondo_status rondo_subgroup(rondo_communicator* communicator, const int* ranks, int count, const char* tag,
                            const int* labels, double timeout, rondo_communicator** part);
rondo_status rondo_shrink(rondo_communicator* communicator, rondo_communicator** survivors);
// Collective. From now on newcomers may queue. Treat the ticket as a password.
rondo_status rondo_open(rondo_communicator* communicator, char** ticket);
// Collective, after rondo_open. If no newcomer is waiting, `larger` gets NULL.
rondo_status rondo_grow(rondo_communicator* communicator, rondo_communicator** larger);
rondo_status rondo_check(rondo_communicator* communicator);
// Collective and optional. The communicator must still be destroyed.
rondo_status rondo_close(rondo_communicator* communicator);
// From any thread.
rondo_status rondo_abort(rondo_communicator* communicator, const char* reason);
// For a binding that finds a collective's arguments bad. It fails with this text, and counts as that collective, so
// that this rank's next call is not matched with the others' present one.
rondo_status rondo_refuse(rondo_communicator* communicator, const char* complaint);
// It waits for no peer.
void rondo_destroy(rondo_communicator* communicator);

// These give -1 for NULL.
int rondo_rank(const rondo_communicator* communicator);
int rondo_size(const rondo_communicator* communicator);
int rondo_local_rank(const rondo_communicator* communicator);
int rondo_local_size(const rondo_communicator* communicator);
// A rank's number before the split, shrink or grow that made this communicator; RONDO_NO_RANK for a newcomer; or -1.
int rondo_previous_rank(const rondo_communicator* communicator, int rank);
uint64_t rondo_last_call(const rondo_communicator* communicator);
uint64_t rondo_last_common_call(const rondo_communicator* communicator);
rondo_status rondo_stats(const rondo_communicator* communicator, rondo_statistics* totals);
rondo_status rondo_describe(const rondo_communicator* communicator, char** text);

// Collective: zeroed memory that the host's other ranks reach with no copy. It may outlive the communicator.
rondo_status rondo_allocate(rondo_communicator* communicator, uint64_t bytes, rondo_memory** memory);
void* rondo_memory_data(rondo_memory* memory);
void rondo_memory_destroy(rondo_memory* memory);

// Local, from any thread: memory that the host's other ranks read in place. These work as their namesakes do.
void* rondo_malloc(uint64_t bytes);
void* rondo_calloc(uint64_t count, uint64_t element_size);
void* rondo_realloc(void* memory, uint64_t bytes);
void rondo_free(void* memory);
// The usable length of such memory, if other ranks can read it in place. It is 0 for any other address.
uint64_t rondo_shared_size(const void* memory);

// GPUs. A view stands in for its communicator in every function, and its calls take buffers in that GPU's memory. So
// does a batch that is made from it, and rondo_allocate gives such memory. rondo_destroy ends a view, which must not be
// used once its communicator has been destroyed. Splitting, shrinking or growing a view gives a communicator whose
// calls are like that view's.

typedef int32_t rondo_gpu;
enum { RONDO_LOADED_GPU = 0, RONDO_CUDA = 1, RONDO_HIP = 2 };  // the first is the one in use, or else installed
enum { RONDO_CURRENT_DEVICE = -1 };                            // the communicator's, or else the thread's

// Local. The first view loads the vendor's module, and a communicator keeps the first device that it is given.
rondo_status rondo_on_gpu(rondo_communicator* communicator, rondo_gpu vendor, int device, rondo_communicator** view);
// Its calls are ordered on a cudaStream_t or hipStream_t and return at once, with no request.
rondo_status rondo_on_stream(rondo_communicator* on_gpu, void* stream, rondo_communicator** view);
// Waits for all work on the view's stream, and reports a failure of the calls there.
rondo_status rondo_synchronize(rondo_communicator* on_stream);

// How a call runs. With NULL, or all zeros, it blocks for up to the communicator's timeout.
typedef struct rondo_mode {
  double timeout;           // this call's own, in seconds
  rondo_request** request;  // the call returns at once, and its buffers are the library's until this has ended
  rondo_batch* batch;       // the call is only added to this; the other two must then be zero
} rondo_mode;

rondo_status rondo_request_test(rondo_request* request, int* ended);
rondo_status rondo_request_wait(rondo_request* request);
// Whether the call has ended, in success or failure. It does not report the failure; test and wait do.
int rondo_request_ended(const rondo_request* request);
// Waits until one of the requests has ended. It passes over NULL, and over those that it has reported before; if there
// is no other, `index` gets -1. The request must still be destroyed.
rondo_status rondo_request_wait_any(rondo_request* const* requests, int count, int* index);
// Takes back a receive that no message has matched, which ends the request. If `cancelled` gets 0, the call goes on.
rondo_status rondo_request_cancel(rondo_request* request, int* cancelled);
// It first waits, if the call has not ended.
void rondo_request_destroy(rondo_request* request);

// A batch must not outlive its communicator. Its `run` takes a request if it is `async`, and otherwise NULL.
rondo_status rondo_batch_create(rondo_communicator* communicator, double timeout, int async, rondo_batch** batch);
// From now on the batch takes no more calls, and keeps those that it has from one run to the next.
rondo_status rondo_batch_prepare(rondo_batch* batch);
rondo_status rondo_batch_run(rondo_batch* batch, rondo_request** request);
void rondo_batch_destroy(rondo_batch* batch);

// Calls. `count` is in elements: those of the whole vector, or of one rank's share. `counts` has one for each rank.

rondo_status rondo_barrier(rondo_communicator* communicator, const rondo_mode* mode);
rondo_status rondo_broadcast(rondo_communicator* communicator, void* data, uint64_t count, rondo_type type, int root,
                             const rondo_mode* mode);
rondo_status rondo_allreduce(rondo_communicator* communicator, const void* in, void* out, uint64_t count,
                             rondo_type type, rondo_op op, const rondo_mode* mode);
// It travels between hosts in fewer bytes, and is not exact. `op` is RONDO_SUM or RONDO_AVG. `residual` is NULL, or
// `count` floats, at first all zeros, that carry each call's error into the next.
rondo_status rondo_allreduce_compressed(rondo_communicator* communicator, const float* in, float* out, uint64_t count,
                                        rondo_op op, rondo_codec codec, float* residual, const rondo_mode* mode);
rondo_status rondo_reduce(rondo_communicator* communicator, const void* in, void* out, uint64_t count, rondo_type type,
                          int root, rondo_op op, const rondo_mode* mode);
rondo_status rondo_scan(rondo_communicator* communicator, const void* in, void* out, uint64_t count, rondo_type type,
                        rondo_op op, const rondo_mode* mode);
rondo_status rondo_exscan(rondo_communicator* communicator, const void* in, void* out, uint64_t count, rondo_type type,
                          rondo_op op, const rondo_mode* mode);
rondo_status rondo_reduce_scatter(rondo_communicator* communicator, const void* in, void* out, uint64_t count,
                                  rondo_type type, rondo_op op, const rondo_mode* mode);
rondo_status rondo_allgather(rondo_communicator* communicator, const void* in, void* out, uint64_t count,
                             rondo_type type, const rondo_mode* mode);
rondo_status rondo_gather(rondo_communicator* communicator, const void* in, void* out, uint64_t count, rondo_type type,
                          int root, const rondo_mode* mode);
rondo_status rondo_scatter(rondo_communicator* communicator, const void* in, void* out, uint64_t count, rondo_type type,
                           int root, const rondo_mode* mode);
rondo_status rondo_alltoall(rondo_communicator* communicator, const void* in, void* out, uint64_t count,
                            rondo_type type, const rondo_mode* mode);

rondo_status rondo_reduce_scatterv(rondo_communicator* communicator, const void* in, void* out, const uint64_t* counts,
                                   rondo_type type, rondo_op op, const rondo_mode* mode);
rondo_status rondo_allgatherv(rondo_communicator* communicator, const void* in, void* out, const uint64_t* counts,
                              rondo_type type, const rondo_mode* mode);
rondo_status rondo_gatherv(rondo_communicator* communicator, const void* in, void* out, const uint64_t* counts,
                           rondo_type type, int root, const rondo_mode* mode);
rondo_status rondo_scatterv(rondo_communicator* communicator, const void* in, void* out, const uint64_t* counts,
                            rondo_type type, int root, const rondo_mode* mode);
rondo_status rondo_alltoallv(rondo_communicator* communicator, const void* in, const uint64_t* in_counts, void* out,
                             const uint64_t* out_counts, rondo_type type, const rondo_mode* mode);

// Here share r begins at element `displacements[r]`; with NULL the shares are packed. Away from the root, the counts
// and displacements are ignored.
rondo_status rondo_allgatherv_at(rondo_communicator* communicator, const void* in, void* out, const uint64_t* counts,
                                 const uint64_t* displacements, rondo_type type, const rondo_mode* mode);
rondo_status rondo_gatherv_at(rondo_communicator* communicator, const void* in, uint64_t in_count, void* out,
                              const uint64_t* counts, const uint64_t* displacements, rondo_type type, int root,
                              const rondo_mode* mode);
rondo_status rondo_scatterv_at(rondo_communicator* communicator, const void* in, const uint64_t* counts,
                               const uint64_t* displacements, void* out, uint64_t out_count, rondo_type type, int root,
                               const rondo_mode* mode);
rondo_status rondo_alltoallv_at(rondo_communicator* communicator, const void* in, const uint64_t* in_counts,
                                const uint64_t* in_displacements, void* out, const uint64_t* out_counts,
                                const uint64_t* out_displacements, rondo_type type, const rondo_mode* mode);

// A receive or a probe takes RONDO_ANY_RANK and RONDO_ANY_TAG too.
rondo_status rondo_send(rondo_communicator* communicator, const void* data, uint64_t count, rondo_type type, int to,
                        int tag, const rondo_mode* mode);
rondo_status rondo_recv(rondo_communicator* communicator, void* data, uint64_t count, rondo_type type, int from,
                        int tag, const rondo_mode* mode);

typedef struct rondo_received {
  int source, tag;  // the source is RONDO_NO_RANK if there is no message
  uint64_t count, bytes;
} rondo_received;

// Takes a message of at most `count` elements. `result` is set when the call ends.
rondo_status rondo_recv_up_to(rondo_communicator* communicator, void* data, uint64_t count, rondo_type type,
                              rondo_received* result, int from, int tag, const rondo_mode* mode);
// These report the message that a receive would take. The first waits for one, and its mode may give only a timeout.
rondo_status rondo_probe(rondo_communicator* communicator, int from, int tag, rondo_received* result,
                         const rondo_mode* mode);
rondo_status rondo_try_probe(rondo_communicator* communicator, int from, int tag, rondo_received* result);
rondo_status rondo_sendrecv(rondo_communicator* communicator, const void* in, uint64_t in_count, int to, void* out,
                            uint64_t out_count, int from, rondo_type type, int tag, const rondo_mode* mode);

// The same bits on any number of ranks. An accumulator sums this rank's consecutive parts, from number `first` of
// `total`. The first part of a step decides their length and type, and whether they are on a GPU.

rondo_status rondo_accumulator_create(uint64_t first, uint64_t total, rondo_accumulator** accumulator);
// Forgets the parts, and keeps the memory for the next step.
rondo_status rondo_accumulator_reset(rondo_accumulator* accumulator, uint64_t first, uint64_t total);
rondo_status rondo_accumulator_add(rondo_accumulator* accumulator, const void* part, uint64_t count, rondo_type type);
// For a part on a GPU. The first blocks, and the second is ordered on a stream and returns at once.
rondo_status rondo_accumulator_add_on_gpu(rondo_accumulator* accumulator, const void* part, uint64_t count,
                                          rondo_type type, rondo_gpu vendor);
rondo_status rondo_accumulator_add_on_stream(rondo_accumulator* accumulator, const void* part, uint64_t count,
                                             rondo_type type, rondo_gpu vendor, void* stream);
// How many parts this rank has added, or 0 for NULL.
uint64_t rondo_accumulator_added(const rondo_accumulator* accumulator);
void rondo_accumulator_destroy(rondo_accumulator* accumulator);

// The fold of all ranks' parts. `op` is RONDO_SUM, or RONDO_AVG, which divides by `total`.
rondo_status rondo_allreduce_accumulator(rondo_communicator* communicator, const rondo_accumulator* accumulator,
                                         void* out, uint64_t count, rondo_type type, rondo_op op,
                                         const rondo_mode* mode);

// Over an array of `total` floats or doubles in host memory, of which this rank has `count` from index `first`.
// `result` is one element. They block, so a mode may give only a timeout.
rondo_status rondo_sum(rondo_communicator* communicator, const void* values, uint64_t count, rondo_type type,
                       uint64_t first, uint64_t total, void* result, const rondo_mode* mode);
rondo_status rondo_dot(rondo_communicator* communicator, const void* x, const void* y, uint64_t count, rondo_type type,
                       uint64_t first, uint64_t total, void* result, const rondo_mode* mode);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
// NOLINTEND(modernize-*, performance-enum-size)
#endif
