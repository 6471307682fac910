// The MPI functions that XLA's CPU back end calls, on rondo's C interface, and those that rondo/jax.py calls.
#include <rondo.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "abi.hpp"

namespace rondo_jax {
namespace {

// The value of an MPI_Datatype is a rondo_type, and that of an MPI_Op is a rondo_op.
using mpi_handle = std::intptr_t;

constexpr int success = 0;
constexpr int failure = 1;
constexpr std::size_t longest_text = 1023;  // MPI_MAX_ERROR_STRING, less the final zero

// An MPI_Comm points to one of these.
struct group {
  rondo_communicator* communicator = nullptr;  // null if the split failed
  int rank = 0;
  int size = 0;
  std::string split_error{};
  std::mutex in_use{};  // XLA calls from any thread of its pool
};

struct job_state {
  group world;
  std::mutex parts_in_use;
  std::list<group> parts;
  std::atomic<std::int64_t> collectives = 0;  // that XLA has made, in any group
};

// It is never destroyed, since XLA's threads may outlive the static objects. rondo leaves the job when the process
// exits.
job_state& job = *new job_state;

bool is_loaded_by_jaxlib = false;

// XLA asks for an error's text at once, in the same thread.
thread_local std::string last_error;

int fail(std::string message) {
  last_error = std::move(message);
  return failure;
}

int result_of(rondo_status status) { return status == RONDO_OK ? success : fail(rondo_last_error()); }

// Makes one call of the C interface, as `call(communicator, count)`.
int call_on(group& members, int count, const auto& call) {
  if (members.communicator == nullptr) return fail(members.split_error);
  const std::scoped_lock lock{members.in_use};
  if (count < 0)
    return result_of(rondo_refuse(members.communicator,
                                  "the array is too large: XLA passes its length as an int, so it must be below 2^31"));
  return result_of(call(members.communicator, static_cast<std::uint64_t>(count)));
}

int collective_on(group& members, int count, const auto& call) {
  ++job.collectives;
  return call_on(members, count, call);
}

// XLA does not say who a group's members are. A process that has the group already skips its split, and would be
// missing from, or take part in, the wrong one. It has by then made more collectives than the others.
bool are_in_step(group& parent) {
  std::array<std::int64_t, 2> most_and_least{job.collectives, -job.collectives};
  const auto compare = [&](rondo_communicator* whole, auto) {
    return rondo_allreduce(whole, most_and_least.data(), most_and_least.data(), 2, RONDO_INT64, RONDO_MAX, nullptr);
  };
  if (call_on(parent, 0, compare) != success) return false;
  if (most_and_least[0] == -most_and_least[1]) return true;
  fail(
      "rondo: some processes have skipped a group that others make. Two meshes must share all groups of an axis or "
      "none");
  return false;
}

bool is_whole_job_in_order(const rondo_communicator* part) {
  for (int rank = 0; rank < job.world.size; ++rank)
    if (rondo_previous_rank(part, rank) != rank) return false;
  return true;
}

// XLA's key is the rank that it expects to have in the group. Returns null, and sets the error, if that cannot be.
rondo_communicator* split(group& parent, int color, int key) {
  rondo_communicator* part = nullptr;
  const auto call = [&](rondo_communicator* whole, auto) { return rondo_split(whole, color, key, &part); };
  if (!are_in_step(parent) || call_on(parent, 0, call) != success) return nullptr;
  if (rondo_rank(part) == key) return part;
  const char* const reason = "the processes disagree on the members of a group of devices";
  rondo_abort(part, reason);
  rondo_destroy(part);
  fail(std::string{"rondo: "} + reason);
  return nullptr;
}

int copy_text(std::string_view text, char* to, int* length) {
  const std::size_t copied = text.copy(to, longest_text);
  to[copied] = '\0';
  *length = static_cast<int>(copied);
  return success;
}

}  // namespace

// For rondo/jax.py.

RONDO_JAX_EXPORT int rondo_jax_is_loaded() { return is_loaded_by_jaxlib ? 1 : 0; }

RONDO_JAX_EXPORT rondo_status rondo_jax_join(int rank, int size, int (*allgather)(void*, const char*, rondo_reply*)) {
  rondo_job* made = nullptr;
  if (const rondo_status status = rondo_job_from_allgather(rank, size, allgather, nullptr, &made); status != RONDO_OK)
    return status;
  const std::unique_ptr<rondo_job, void (*)(rondo_job*)> owner{made, rondo_job_destroy};
  job.world.rank = rank;
  job.world.size = size;
  return rondo_join(made, nullptr, &job.world.communicator);
}

RONDO_JAX_EXPORT void rondo_jax_abort(const char* reason) {
  const std::scoped_lock lock{job.parts_in_use};
  rondo_abort(job.world.communicator, reason);
  for (const group& part : job.parts)
    if (part.communicator != nullptr) rondo_abort(part.communicator, reason);
}

// For MPItrampoline. It checks the ABI's version, and only prints the wrapper's.

RONDO_JAX_EXPORT const int mpiabi_version_major = 2;
RONDO_JAX_EXPORT const int mpiabi_version_minor = 9;
RONDO_JAX_EXPORT const int mpiabi_version_patch = 0;
RONDO_JAX_EXPORT const int mpiwrapper_version_major = 0;
RONDO_JAX_EXPORT const int mpiwrapper_version_minor = 0;
RONDO_JAX_EXPORT const int mpiwrapper_version_patch = 0;

// The one function that MPItrampoline calls when it loads the library.
RONDO_JAX_EXPORT void mpiwrapper_export_fortran_constants_() { is_loaded_by_jaxlib = true; }

RONDO_JAX_EXPORT int MPIABI_Get_library_version(char* text, int* length) {
  return copy_text(std::string{"rondo "} + rondo_version(), text, length);
}

// The library takes no GPU's memory.
RONDO_JAX_EXPORT int MPIXABI_Query_cuda_support() { return 0; }
RONDO_JAX_EXPORT int MPIXABI_Query_hip_support() { return 0; }
RONDO_JAX_EXPORT int MPIXABI_Query_ze_support() { return 0; }

// For XLA.

RONDO_JAX_EXPORT const int MPIABI_SUCCESS = success;
RONDO_JAX_EXPORT const int MPIABI_UNDEFINED = RONDO_NO_COLOR;
RONDO_JAX_EXPORT const int MPIABI_THREAD_FUNNELED = 1;
RONDO_JAX_EXPORT const int MPIABI_THREAD_MULTIPLE = 3;
RONDO_JAX_EXPORT group* const MPIABI_COMM_WORLD = &job.world;
RONDO_JAX_EXPORT void* const MPIABI_STATUS_IGNORE = nullptr;

RONDO_JAX_EXPORT const mpi_handle MPIABI_BYTE = RONDO_BYTE;
RONDO_JAX_EXPORT const mpi_handle MPIABI_INT8_T = RONDO_INT8;
RONDO_JAX_EXPORT const mpi_handle MPIABI_INT16_T = RONDO_INT16;
RONDO_JAX_EXPORT const mpi_handle MPIABI_INT32_T = RONDO_INT32;
RONDO_JAX_EXPORT const mpi_handle MPIABI_INT64_T = RONDO_INT64;
RONDO_JAX_EXPORT const mpi_handle MPIABI_UINT8_T = RONDO_UINT8;
RONDO_JAX_EXPORT const mpi_handle MPIABI_UINT16_T = RONDO_UINT16;
RONDO_JAX_EXPORT const mpi_handle MPIABI_UINT32_T = RONDO_UINT32;
RONDO_JAX_EXPORT const mpi_handle MPIABI_UINT64_T = RONDO_UINT64;
RONDO_JAX_EXPORT const mpi_handle MPIABI_FLOAT = RONDO_FLOAT32;
RONDO_JAX_EXPORT const mpi_handle MPIABI_DOUBLE = RONDO_FLOAT64;
RONDO_JAX_EXPORT const mpi_handle MPIABI_C_COMPLEX = RONDO_COMPLEX64;
RONDO_JAX_EXPORT const mpi_handle MPIABI_C_DOUBLE_COMPLEX = RONDO_COMPLEX128;

RONDO_JAX_EXPORT const mpi_handle MPIABI_SUM = RONDO_SUM;
RONDO_JAX_EXPORT const mpi_handle MPIABI_PROD = RONDO_PROD;
RONDO_JAX_EXPORT const mpi_handle MPIABI_MIN = RONDO_MIN;
RONDO_JAX_EXPORT const mpi_handle MPIABI_MAX = RONDO_MAX;

RONDO_JAX_EXPORT int MPIABI_Init_thread(int* /*argc*/, char*** /*argv*/, int /*required*/, int* provided) {
  if (job.world.communicator == nullptr) end_process("Init_thread", "was called before rondo.jax.initialize()");
  *provided = MPIABI_THREAD_MULTIPLE;
  return success;
}

// JAX calls this while computations may still be queued, and other ranks need their share of those. So the
// communicators stay until the process exits.
RONDO_JAX_EXPORT int MPIABI_Finalize() { return success; }

// XLA makes groups only in a thread for which this says yes, and runs computations in a pool. Any thread will do here.
RONDO_JAX_EXPORT int MPIABI_Is_thread_main(int* answer) {
  *answer = 1;
  return success;
}

RONDO_JAX_EXPORT int MPIABI_Error_string(int /*code*/, char* text, int* length) {
  return copy_text(last_error, text, length);
}

// XLA ignores the result. So after a failure it gets a group all the same, whose calls return that failure.
RONDO_JAX_EXPORT int MPIABI_Comm_split(group* parent, int color, int key, group** made) {
  rondo_communicator* const communicator = split(*parent, color, key);
  if (communicator != nullptr && is_whole_job_in_order(communicator)) {
    // If a rank then makes a collective while others split, that is a mismatch at once, and not a timeout.
    rondo_destroy(communicator);
    *made = &job.world;
    return success;
  }
  const std::scoped_lock lock{job.parts_in_use};
  group& part = job.parts.emplace_back();
  part.communicator = communicator;
  part.rank = key;
  part.size = communicator != nullptr ? rondo_size(communicator) : parent->size;
  *made = &part;
  if (communicator != nullptr) return success;
  part.split_error =
      "rondo: cannot make a group of devices. That needs every process of the job, so all must run the same "
      "computations. The cause:\n" +
      last_error;
  // XLA checks the size before an all-to-all, and then reports only that.
  std::fprintf(stderr, "%s\n", part.split_error.c_str());
  return failure;
}

RONDO_JAX_EXPORT int MPIABI_Comm_free(group** members) {
  if (*members != &job.world) {
    const std::scoped_lock lock{job.parts_in_use};
    rondo_destroy((*members)->communicator);
    job.parts.remove_if([&](const group& part) { return &part == *members; });
  }
  *members = nullptr;
  return success;
}

RONDO_JAX_EXPORT int MPIABI_Comm_rank(const group* members, int* rank) {
  *rank = members->rank;
  return success;
}

RONDO_JAX_EXPORT int MPIABI_Comm_size(const group* members, int* size) {
  *size = members->size;
  return success;
}

RONDO_JAX_EXPORT int MPIABI_Allreduce(const void* in, void* out, int count, mpi_handle type, mpi_handle op,
                                      group* members) {
  return collective_on(*members, count, [&](rondo_communicator* on, std::uint64_t elements) {
    return rondo_allreduce(on, in, out, elements, static_cast<rondo_type>(type), static_cast<rondo_op>(op), nullptr);
  });
}

RONDO_JAX_EXPORT int MPIABI_Reduce_scatter(const void* in, void* out, const int* counts, mpi_handle type, mpi_handle op,
                                           group* members) {
  return collective_on(*members, counts[0], [&](rondo_communicator* on, std::uint64_t share) {
    if (std::count(counts, counts + members->size, counts[0]) != members->size)
      return rondo_refuse(on, "MPI_Reduce_scatter is offered only with equal counts");
    return rondo_reduce_scatter(on, in, out, share, static_cast<rondo_type>(type), static_cast<rondo_op>(op), nullptr);
  });
}

RONDO_JAX_EXPORT int MPIABI_Allgather(const void* in, int count, mpi_handle type, void* out, int out_count,
                                      mpi_handle out_type, group* members) {
  return collective_on(*members, count, [&](rondo_communicator* on, std::uint64_t share) {
    if (count != out_count || type != out_type)
      return rondo_refuse(on, "MPI_Allgather is offered only with one count and one type for both buffers");
    return rondo_allgather(on, in, out, share, static_cast<rondo_type>(type), nullptr);
  });
}

RONDO_JAX_EXPORT int MPIABI_Sendrecv(const void* in, int count, mpi_handle type, int to, int tag, void* out,
                                     int out_count, mpi_handle out_type, int from, int out_tag, group* members,
                                     const void* status) {
  if (count != out_count || type != out_type || tag != out_tag || status != MPIABI_STATUS_IGNORE)
    return fail("rondo: MPI_Sendrecv is offered only with one count, type and tag, and with MPI_STATUS_IGNORE");
  return collective_on(*members, count, [&](rondo_communicator* on, std::uint64_t elements) {
    return rondo_sendrecv(on, in, elements, to, out, elements, from, static_cast<rondo_type>(type), tag, nullptr);
  });
}

RONDO_JAX_EXPORT int MPIABI_Isend(const void* data, int count, mpi_handle type, int to, int tag, group* members,
                                  rondo_request** request) {
  const rondo_mode later{.timeout = 0, .request = request, .batch = nullptr};
  return call_on(*members, count, [&](rondo_communicator* on, std::uint64_t elements) {
    return rondo_send(on, data, elements, static_cast<rondo_type>(type), to, tag, &later);
  });
}

RONDO_JAX_EXPORT int MPIABI_Irecv(void* data, int count, mpi_handle type, int from, int tag, group* members,
                                  rondo_request** request) {
  const rondo_mode later{.timeout = 0, .request = request, .batch = nullptr};
  return call_on(*members, count, [&](rondo_communicator* on, std::uint64_t elements) {
    return rondo_recv(on, data, elements, static_cast<rondo_type>(type), from, tag, &later);
  });
}

RONDO_JAX_EXPORT int MPIABI_Wait(rondo_request** request, const void* status) {
  if (status != MPIABI_STATUS_IGNORE) end_process("Wait", "is offered only with MPI_STATUS_IGNORE");
  const int result = result_of(rondo_request_wait(*request));
  rondo_request_destroy(*request);
  *request = nullptr;
  return result;
}

}  // namespace rondo_jax
