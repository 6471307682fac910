#include "attached_comm.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <deque>
#include <functional>
#include <mutex>
#include <numeric>
#include <string>
#include <utility>

#include "session.hpp"

namespace rondo_mpi {
namespace {

// Each communicator on rondo takes 4 MiB of shared memory for each rank.
constexpr std::size_t max_moved = 64;

struct registry {
  std::atomic<bool> started = false;
  int key = MPI_KEYVAL_INVALID;
  std::atomic<unsigned> made = 0;

  // Saves most calls the attribute lookup. Any thread may follow these pointers, since no attached_comm is ever freed.
  std::array<std::atomic<attached_comm*>, 64> recent{};

  std::mutex lock;  // guards the rest
  std::deque<attached_comm> all;
  std::vector<attached_comm*> unused;
  std::size_t moved = 0;
  int error_code = MPI_SUCCESS;
};

registry& state = *new registry;  // never destroyed, like the session

std::atomic<attached_comm*>& recent_slot(MPI_Comm mpi_comm) {
  return state.recent[(std::hash<MPI_Comm>{}(mpi_comm) * 0x9e3779b97f4a7c15) >> 58];
}

int delete_attribute(MPI_Comm /*mpi_comm*/, int /*key*/, void* attribute, void* /*context*/) {
  auto* const deleted = static_cast<attached_comm*>(attribute);
  const std::shared_ptr<rondo_side> side = std::move(deleted->side);
  deleted->mpi_comm = MPI_COMM_NULL;
  const std::scoped_lock guard{state.lock};
  if (side) --state.moved;
  state.unused.push_back(deleted);
  return MPI_SUCCESS;
}

attached_comm* take_unused() {
  const std::scoped_lock guard{state.lock};
  if (state.unused.empty()) return &state.all.emplace_back();
  attached_comm* const taken = state.unused.back();
  state.unused.pop_back();
  return taken;
}

attached_comm* attach(MPI_Comm mpi_comm) {
  attached_comm* const created = take_unused();
  int between_groups = 0;
  check_mpi(PMPI_Comm_test_inter(mpi_comm, &between_groups));
  check_mpi(PMPI_Comm_rank(mpi_comm, &created->rank));
  check_mpi(PMPI_Comm_size(mpi_comm, &created->size));
  check_mpi(PMPI_Comm_set_attr(mpi_comm, state.key, created));
  created->tag = static_cast<int>(state.made++ % first_reserved_tag);
  created->eligible = between_groups == 0 && created->size > 1;
  created->work = {};
  created->mpi_comm = mpi_comm;
  return created;
}

// Null for a handle that MPI does not know.
[[gnu::noinline]] attached_comm* look_up(MPI_Comm mpi_comm) noexcept try {
  attached_comm* found = nullptr;
  int has = 0;
  check_mpi(PMPI_Comm_get_attr(mpi_comm, state.key, static_cast<void*>(&found), &has));
  if (has == 0) found = attach(mpi_comm);
  recent_slot(mpi_comm) = found;
  return found;
} catch (...) {
  return nullptr;
}

// A process that came by MPI_Comm_spawn or MPI_Comm_connect has MPI_UNDEFINED.
std::vector<int> ranks_in_world(const attached_comm& comm) {
  std::vector<int> own(static_cast<std::size_t>(comm.size));
  std::vector<int> in_world(own.size());
  std::iota(own.begin(), own.end(), 0);
  MPI_Group members = MPI_GROUP_NULL;
  MPI_Group world = MPI_GROUP_NULL;
  check_mpi(PMPI_Comm_group(comm.mpi_comm, &members));
  check_mpi(PMPI_Comm_group(this_session.world_copy, &world));
  check_mpi(PMPI_Group_translate_ranks(members, comm.size, own.data(), world, in_world.data()));
  for (MPI_Group* group : {&members, &world}) check_mpi(PMPI_Group_free(group));
  return in_world;
}

// Makes the connections and takes the page faults now, while a failure can still leave the communicator with MPI.
void warm_up(const rondo::communicator& ranks) {
  std::array<float, 1024> data{};
  ranks.allreduce(data, rondo::max, {});
}

// A trial of barriers that need not wait for the program to make any.
void compare_latency(MPI_Comm mpi_comm, rondo_side& side) {
  while (!side.routes.wants_agreement()) {
    const router::choice chosen = side.routes.choose(collective::barrier, 0);
    trial_clock clock;
    clock.start(chosen);
    if (chosen.on_rondo) {
      side.ranks->barrier({});
    } else {
      check_mpi(mpi.Barrier(mpi_comm));
    }
    clock.stop();
  }
  side.routes.agree(*side.ranks);
  side.has_lower_latency = side.routes.prefers_rondo(collective::barrier, 0);
}

}  // namespace

void attached_comm::move_to_rondo() {
  eligible = false;
  const std::vector<int> members = ranks_in_world(*this);
  if (std::ranges::count(members, MPI_UNDEFINED) != 0) return;  // they may not even have the interposer

  // The first member's serial number tells this subgroup from others of the same ranks. A rank that ran out of
  // descriptors in the set-up would fail the whole job.
  const bool lacks_descriptors = attempt_set_up([&] { require_descriptors(8 + size); }).has_value();
  std::array<unsigned, 2> refuses_and_serial{0, rank == 0 ? state.made++ : 0};
  {
    const std::scoped_lock guard{state.lock};
    refuses_and_serial[0] = lacks_descriptors || state.moved >= max_moved ? 1 : 0;
  }
  MPI_Request pending = MPI_REQUEST_NULL;
  check_mpi(mpi.Iallreduce(MPI_IN_PLACE, refuses_and_serial.data(), 2, MPI_UNSIGNED, MPI_MAX, mpi_comm, &pending));
  wait_or_explain(pending,
                  "still waits for the other ranks of a communicator, to move it to rondo. Do they make their "
                  "collectives on several communicators in another order?");
  if (refuses_and_serial[0] != 0) return;

  auto made = std::make_shared<rondo_side>();
  const std::optional<set_up_problem> problem = attempt_set_up([&] {
    made->ranks = mpi_comm == MPI_COMM_WORLD ? this_session.job
                                             : std::make_shared<rondo::communicator>(this_session.job->subgroup(
                                                   members, {.tag = std::to_string(refuses_and_serial[1])}));
    warm_up(*made->ranks);
  });
  const std::optional<int> failed_rank = find_failed_rank(mpi_comm, problem);
  if (problem && failed_rank == rank)
    std::fprintf(stderr, "rondo: warning: a communicator of %d ranks stays with MPI: %s\n", size,
                 problem->message.c_str());
  if (failed_rank) return;

  if (this_session.wanted.always == 0 && made->ranks->local_size() != size) compare_latency(mpi_comm, *made);
  side = std::move(made);
  eligible = true;
  const std::scoped_lock guard{state.lock};
  ++state.moved;
}

void start_attaching() {
  check_mpi(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, delete_attribute, &state.key, nullptr));
  attach(MPI_COMM_WORLD)->move_to_rondo();
  state.started = true;
}

// MPI_Finalize runs callbacks that may still make collectives, so this is called only after it.
void release_all() {
  state.started = false;
  const std::scoped_lock guard{state.lock};
  for (attached_comm& left : state.all) left.side.reset();
}

attached_comm* find_attached(MPI_Comm mpi_comm) {
  if (!state.started.load(std::memory_order_relaxed) || mpi_comm == MPI_COMM_NULL) return nullptr;
  attached_comm* found = recent_slot(mpi_comm);
  if (found == nullptr || found->mpi_comm != mpi_comm) found = look_up(mpi_comm);
  return found != nullptr && found->eligible ? found : nullptr;
}

int raise_current_exception(MPI_Comm mpi_comm, rondo::communicator* ranks) noexcept {  // NOLINT(*-exception-escape)
  failure error;
  try {
    throw;
  } catch (const failure& thrown) {
    error = thrown;
  } catch (const rondo::error& thrown) {
    error.message = thrown.what();
  } catch (const std::exception& thrown) {
    error = {thrown.what(), MPI_ERR_NO_MEM};
  }
  try {
    if (ranks != nullptr) ranks->abort(error.message);  // in case only this rank knows
  } catch (const rondo::error&) {                       // NOLINT(bugprone-empty-catch): in a forked child
  }
  if (error.code == MPI_SUCCESS) {
    std::fprintf(stderr, "%s\n", error.message.c_str());  // MPI_MAX_ERROR_STRING is too short for all of it
    const std::scoped_lock guard{state.lock};
    if (state.error_code == MPI_SUCCESS && PMPI_Add_error_code(MPI_ERR_OTHER, &state.error_code) != MPI_SUCCESS)
      state.error_code = MPI_ERR_OTHER;
    error.code = state.error_code;
    if (error.code != MPI_ERR_OTHER)
      PMPI_Add_error_string(error.code, error.message.substr(0, MPI_MAX_ERROR_STRING - 1).c_str());
  }
  PMPI_Comm_call_errhandler(mpi_comm, error.code);
  return error.code;
}

}  // namespace rondo_mpi
