#include "attached_comm.hpp"

#include <atomic>
#include <boundary.hpp>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <rondo/mpi.hpp>
#include <set>
#include <string_view>
#include <thread>
#include <utility>

namespace rondo_mpi {
namespace {

// Each rondo communicator here is a job of its own, which costs a thread and some descriptors.
constexpr std::size_t max_joined = 64;

// The largest tag that MPI guarantees. Nothing is ever sent with it.
constexpr int unused_tag = 32767;

struct registry {
  std::atomic<bool> started = false;
  int key = MPI_KEYVAL_INVALID;
  private_world own;
  std::atomic<attached_comm*> of_world = nullptr;  // MPI_COMM_WORLD's, to save most calls the attribute lookup
  std::atomic<unsigned> next_tag = 0;

  std::mutex lock;  // guards the rest
  std::set<attached_comm*> joined;
  int error_code = MPI_SUCCESS;
};

// The registry is never destroyed, because some programs call MPI_Finalize from a static destructor.
registry& state() {
  static auto* const one = new registry;
  return *one;
}

thread_local bool joining = false;

int delete_attribute(MPI_Comm mpi_comm, int /*key*/, void* attribute, void* /*context*/) {
  const std::unique_ptr<attached_comm> deleted{static_cast<attached_comm*>(attribute)};
  if (mpi_comm == MPI_COMM_WORLD) state().of_world = nullptr;
  const std::scoped_lock guard{state().lock};
  state().joined.erase(deleted.get());
  return MPI_SUCCESS;
}

// A process that came by MPI_Comm_spawn or MPI_Comm_connect may not have the interposer.
bool all_from_our_world(MPI_Comm mpi_comm) {
  MPI_Group members = MPI_GROUP_NULL;
  MPI_Group world = MPI_GROUP_NULL;
  MPI_Group outsiders = MPI_GROUP_NULL;
  int count = 0;
  check_mpi(PMPI_Comm_group(mpi_comm, &members));
  check_mpi(PMPI_Comm_group(MPI_COMM_WORLD, &world));
  check_mpi(PMPI_Group_difference(members, world, &outsiders));
  check_mpi(PMPI_Group_size(outsiders, &count));
  for (MPI_Group* group : {&members, &world, &outsiders})
    if (*group != MPI_GROUP_EMPTY) check_mpi(PMPI_Group_free(group));
  return count == 0;
}

attached_comm* attach(MPI_Comm mpi_comm) {
  auto created = std::make_unique<attached_comm>(
      attached_comm{.mpi_comm = mpi_comm, .tag = static_cast<int>(state().next_tag++ % unused_tag)});
  int between_groups = 0;
  check_mpi(PMPI_Comm_test_inter(mpi_comm, &between_groups));
  check_mpi(PMPI_Comm_rank(mpi_comm, &created->rank));
  check_mpi(PMPI_Comm_size(mpi_comm, &created->size));
  created->eligible = between_groups == 0 && created->size > 1 && all_from_our_world(mpi_comm);
  check_mpi(PMPI_Comm_set_attr(mpi_comm, state().key, created.get()));
  if (mpi_comm == MPI_COMM_WORLD) state().of_world = created.get();
  return created.release();
}

// MPI guarantees that pending messages make progress during any blocking call, so rondo calls this while it waits. A
// probe that finds nothing drives that progress, except in MPICH on a communicator of a single rank.
int advance_messages(void* /*context*/) {
  int found = 0;
  for (int turn = 0; turn < 8; ++turn)
    PMPI_Iprobe(MPI_ANY_SOURCE, unused_tag, state().own.mpi_comm, &found, MPI_STATUS_IGNORE);
  return 0;
}

bool all_ranks_can_join(MPI_Comm mpi_comm) {
  int room = 0;
  {
    const std::scoped_lock guard{state().lock};
    room = state().joined.size() < max_joined ? 1 : 0;
  }
  check_mpi(PMPI_Allreduce(MPI_IN_PLACE, &room, 1, MPI_INT, MPI_MIN, mpi_comm));
  return room != 0;
}

std::string_view timeout_variable() {
  const char* const value = std::getenv("RONDO_TIMEOUT");
  return value != nullptr ? value : "";
}

// The library treats a blank variable as unset, so this does too.
bool timeout_is_unset() { return timeout_variable().find_first_not_of(" \t\r\n") == std::string_view::npos; }

// Duplicates MPI_COMM_WORLD without blocking. A rank that lacks the interposer never takes part, and a blocking
// MPI_Comm_dup would be matched with that rank's first collective.
bool copy_world(MPI_Comm* copy) {
  using namespace std::chrono_literals;
  constexpr const char* cause =
      "still waits in MPI_Init for other ranks. All must load the interposer, as they do under "
      "`mpirun env LD_PRELOAD=librondo-mpi.so PROGRAM`";
  const rondo::duration limit = rondo::parse_duration(timeout_variable()).value_or(rondo::forever);
  MPI_Request pending = MPI_REQUEST_NULL;
  if (PMPI_Comm_idup(MPI_COMM_WORLD, copy, &pending) != MPI_SUCCESS) return false;
  const auto began = std::chrono::steady_clock::now();
  bool warned = false;
  for (int done = 0; PMPI_Test(&pending, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS; std::this_thread::yield()) {
    if (done != 0) return true;
    const rondo::duration waited = std::chrono::steady_clock::now() - began;
    if (waited > limit) {
      std::fprintf(stderr, "rondo: after RONDO_TIMEOUT, rank %d %s\n", state().own.rank, cause);
      PMPI_Abort(MPI_COMM_WORLD, 1);
    }
    if (waited > 1min && !std::exchange(warned, true))
      std::fprintf(stderr, "rondo: warning: rank %d %s\n", state().own.rank, cause);
  }
  return false;
}

}  // namespace

bool attached_comm::first_join() {
  eligible = all_ranks_can_join(mpi_comm);
  if (!eligible) return false;
  rondo_options options;
  check_rondo(rondo_options_on_idle(&options, advance_messages, nullptr));
  // An MPI program may keep ranks waiting for days. With `forever`, rondo would not even warn of a late rank.
  if (timeout_is_unset()) options.impl.timeout = rondo::forever / 2;

  std::optional<rondo_job> job;
  rondo_communicator* created = nullptr;
  joining = true;
  rondo_status status = rondo_c::guarded([&] { job = {rondo::job_from_mpi(mpi_comm)}; });
  if (job) status = rondo_join(&*job, &options, &created);
  joining = false;
  check_rondo(status);
  joined.reset(created);
  const std::scoped_lock guard{state().lock};
  state().joined.insert(this);
  return true;
}

void start() {
  state().started =
      PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, delete_attribute, &state().key, nullptr) == MPI_SUCCESS &&
      PMPI_Comm_rank(MPI_COMM_WORLD, &state().own.rank) == MPI_SUCCESS && copy_world(&state().own.mpi_comm) &&
      PMPI_Comm_set_errhandler(state().own.mpi_comm, MPI_ERRORS_RETURN) == MPI_SUCCESS;
}

// MPI_Finalize runs callbacks that may still make collectives, so this is called only after it.
void finish() {
  state().started = false;
  const std::scoped_lock guard{state().lock};
  for (attached_comm* left : std::exchange(state().joined, {})) left->joined.reset();
}

attached_comm* find_attached(MPI_Comm mpi_comm) {
  if (!state().started || joining || mpi_comm == MPI_COMM_NULL) return nullptr;
  attached_comm* found = mpi_comm == MPI_COMM_WORLD ? state().of_world.load() : nullptr;
  if (int has = 0; found == nullptr) {
    check_mpi(PMPI_Comm_get_attr(mpi_comm, state().key, static_cast<void*>(&found), &has));
    if (has == 0) found = attach(mpi_comm);
  }
  return found->eligible ? found : nullptr;
}

bool is_joining() { return joining; }

const private_world& world_copy() { return state().own; }

int raise(const attached_comm& comm, const failure& error) {
  rondo_abort(comm.handle(), error.message.c_str());  // in case only this rank knows
  int code = error.code;
  if (code == MPI_SUCCESS) {
    std::fprintf(stderr, "%s\n", error.message.c_str());  // MPI_MAX_ERROR_STRING is too short for all of it
    const std::scoped_lock guard{state().lock};
    if (state().error_code == MPI_SUCCESS && PMPI_Add_error_code(MPI_ERR_OTHER, &state().error_code) != MPI_SUCCESS)
      state().error_code = MPI_ERR_OTHER;
    code = state().error_code;
    if (code != MPI_ERR_OTHER) PMPI_Add_error_string(code, error.message.substr(0, MPI_MAX_ERROR_STRING - 1).c_str());
  }
  PMPI_Comm_call_errhandler(comm.mpi_comm, code);
  return code;
}

}  // namespace rondo_mpi
