// The core's two exports, and the collectives as the program calls them.
#include <algorithm>
#include <bit>
#include <cstdio>
#include <optional>
#include <span>
#include <type_traits>

#include "collectives.hpp"
#include "memory.hpp"
#include "report.hpp"
#include "screening.hpp"
#include "session.hpp"
#include "switches.hpp"

namespace rondo_mpi {
namespace {

// Runs the call on rondo or else in MPI, and returns MPI's error code. What an error handler throws in MPI passes
// through.
[[gnu::noinline]] int route(function which, collective kind, attached_comm& comm, MPI_Request* request, auto on_rondo,
                            auto on_mpi) {
  bool is_taken = false;
  trial_clock clock;
  try {
    call now{comm, kind, request, clock};
    is_taken = on_rondo(now);
  } catch (...) {
    return raise_current_exception(comm.mpi_comm, comm.side->ranks.get());
  }
  report.count(which, is_taken);
  const int code = is_taken ? MPI_SUCCESS : on_mpi();
  clock.stop();
  return code;
}

struct elements {
  MPI_Count count;
  MPI_Datatype type;
};

// The length of a share, from whichever of a call's two buffers this rank has.
std::uint64_t share_bytes(const void* own, elements if_given, elements if_in_place) {
  const auto [count, type] = own != MPI_IN_PLACE ? if_given : if_in_place;
  return bytes_of(count, type);
}

// `types` is one datatype, or one for each rank.
template <class Types>
std::uint64_t longest_share(int ranks, const auto* counts, Types types) {
  if (counts == nullptr) return 0;
  if constexpr (std::is_same_v<Types, MPI_Datatype>) {
    return bytes_of(*std::max_element(counts, counts + ranks), types);
  } else {
    std::uint64_t longest = 0;
    for (int rank = 0; types != nullptr && rank < ranks; ++rank)
      longest = std::max(longest, bytes_of(counts[rank], types[rank]));
    return longest;
  }
}

shares shares_at(const call& now, const void* first, const auto* counts, const auto* displacements, auto types,
                 bool is_significant = true) {
  return is_significant ? shares{now.comm.size, first, counts, displacements, types} : shares{};
}

std::optional<shares> unless_in_place(const call& now, const void* first, const auto* counts, const auto* displacements,
                                      auto types) {
  return first == MPI_IN_PLACE ? std::nullopt : std::optional{shares_at(now, first, counts, displacements, types)};
}

// A buffer that is not significant on this rank may have any datatype, also an invalid one.
typed_buffer at_root(const call& now, int root, const void* first, MPI_Count count, MPI_Datatype type) {
  return now.comm.rank == root ? typed_buffer{first, count, type} : typed_buffer{};
}

std::span<const MPI_Count> counts_of(const call& now, const auto* counts) {
  now.comm.counts.assign(counts, counts != nullptr ? counts + now.comm.size : counts);
  return now.comm.counts;
}

// A non-blocking call needs a place for its request.
constexpr bool is_valid(std::nullptr_t /*blocking*/) { return true; }
bool is_valid(const MPI_Request* request) { return request != nullptr; }

// NOLINTBEGIN(bugprone-macro-parentheses, readability-function-cognitive-complexity)
// clang-format off
#define RONDO_LIST(...) __VA_ARGS__

// Takes over an MPI function. After its name and kind come its length for `screen`, which may use the number of
// `ranks`, its parameters, those as arguments, and the call on rondo. The lambdas for `route` copy the arguments, so
// that those can stay in registers on the short way to MPI.
#define RONDO_ENTRY(name, kind, request, bytes, parameters, arguments, ...)                                            \
  taken.name = [] parameters {                                                                                         \
    constexpr bool blocks = std::is_null_pointer_v<decltype(request)>;                                                 \
    const auto length = [&]([[maybe_unused]] int ranks) -> std::uint64_t { return bytes; };                            \
    if (attached_comm* const attached = is_valid(request) ? screen(comm, collective::kind, blocks, length) : nullptr)  \
      return route(function::name, collective::kind, *attached, request, [=](call& now) { return __VA_ARGS__; },       \
                   [=] { return mpi.name arguments; });                                                                \
    report.count(function::name, false);                                                                               \
    return mpi.name arguments;                                                                                         \
  };

// The same for a function and its non-blocking form, whose name is I and the kind.
#define RONDO_BOTH(name, suffix, kind, bytes, parameters, arguments, ...)                                              \
  RONDO_ENTRY(name##suffix, kind, nullptr, bytes, parameters, arguments, __VA_ARGS__)                                  \
  RONDO_ENTRY(I##kind##suffix, kind, request, bytes, (RONDO_LIST parameters, MPI_Request* request),                    \
              (RONDO_LIST arguments, request), __VA_ARGS__)

#define RONDO_TAKE_OVER(suffix, Count, Displacement)                                                                   \
  RONDO_BOTH(Bcast, suffix, bcast, bytes_of(count, type),                                                              \
    (void* data, Count count, MPI_Datatype type, int root, MPI_Comm comm),                                             \
    (data, count, type, root, comm),                                                                                   \
    broadcast(now, {data, count, type}, root))                                                                         \
  RONDO_BOTH(Allreduce, suffix, allreduce, bytes_of(count, type),                                                      \
    (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),                             \
    (in, out, count, type, op, comm),                                                                                  \
    reduce(now, in, out, count, type, op))                                                                             \
  RONDO_BOTH(Reduce, suffix, reduce, bytes_of(count, type),                                                            \
    (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm),                   \
    (in, out, count, type, op, root, comm),                                                                            \
    reduce(now, in, out, count, type, op, root))                                                                       \
  RONDO_BOTH(Scan, suffix, scan, bytes_of(count, type),                                                                \
    (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),                             \
    (in, out, count, type, op, comm),                                                                                  \
    reduce(now, in, out, count, type, op))                                                                             \
  RONDO_BOTH(Exscan, suffix, exscan, bytes_of(count, type),                                                            \
    (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),                             \
    (in, out, count, type, op, comm),                                                                                  \
    reduce(now, in, out, count, type, op))                                                                             \
  RONDO_BOTH(Reduce_scatter_block, suffix, reduce_scatter_block, bytes_of(count, type),                                \
    (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),                             \
    (in, out, count, type, op, comm),                                                                                  \
    reduce_scatter(now, in, out, count, {}, type, op))                                                                 \
  RONDO_BOTH(Reduce_scatter, suffix, reduce_scatter, longest_share(ranks, counts, type),                               \
    (const void* in, void* out, const Count* counts, MPI_Datatype type, MPI_Op op, MPI_Comm comm),                     \
    (in, out, counts, type, op, comm),                                                                                 \
    reduce_scatter(now, in, out, 0, counts_of(now, counts), type, op))                                                 \
  RONDO_BOTH(Allgather, suffix, allgather, bytes_of(count, type),                                                      \
    (const void* in, Count in_count, MPI_Datatype in_type, void* out, Count count, MPI_Datatype type, MPI_Comm comm),  \
    (in, in_count, in_type, out, count, type, comm),                                                                   \
    gather(now, {in, in_count, in_type}, {out, count, type}, std::nullopt))                                            \
  RONDO_BOTH(Gather, suffix, gather, share_bytes(in, {in_count, in_type}, {count, type}),                              \
    (const void* in, Count in_count, MPI_Datatype in_type, void* out, Count count, MPI_Datatype type, int root,        \
     MPI_Comm comm),                                                                                                   \
    (in, in_count, in_type, out, count, type, root, comm),                                                             \
    gather(now, {in, in_count, in_type}, at_root(now, root, out, count, type), root))                                  \
  RONDO_BOTH(Scatter, suffix, scatter, share_bytes(out, {count, type}, {in_count, in_type}),                           \
    (const void* in, Count in_count, MPI_Datatype in_type, void* out, Count count, MPI_Datatype type, int root,        \
     MPI_Comm comm),                                                                                                   \
    (in, in_count, in_type, out, count, type, root, comm),                                                             \
    scatter(now, at_root(now, root, in, in_count, in_type), {out, count, type}, root))                                 \
  RONDO_BOTH(Alltoall, suffix, alltoall, bytes_of(count, type),                                                        \
    (const void* in, Count in_count, MPI_Datatype in_type, void* out, Count count, MPI_Datatype type, MPI_Comm comm),  \
    (in, in_count, in_type, out, count, type, comm),                                                                   \
    alltoall(now, {in, in_count, in_type}, {out, count, type}))                                                        \
  RONDO_BOTH(Allgatherv, suffix, allgatherv, longest_share(ranks, counts, type),                                       \
    (const void* in, Count in_count, MPI_Datatype in_type, void* out, const Count* counts,                             \
     const Displacement* displacements, MPI_Datatype type, MPI_Comm comm),                                             \
    (in, in_count, in_type, out, counts, displacements, type, comm),                                                   \
    gatherv(now, {in, in_count, in_type}, shares_at(now, out, counts, displacements, type), std::nullopt))             \
  RONDO_BOTH(Gatherv, suffix, gatherv, share_bytes(in, {in_count, in_type}, {0, type}),                                \
    (const void* in, Count in_count, MPI_Datatype in_type, void* out, const Count* counts,                             \
     const Displacement* displacements, MPI_Datatype type, int root, MPI_Comm comm),                                   \
    (in, in_count, in_type, out, counts, displacements, type, root, comm),                                             \
    gatherv(now, {in, in_count, in_type}, shares_at(now, out, counts, displacements, type, now.comm.rank == root),     \
            root))                                                                                                     \
  RONDO_BOTH(Scatterv, suffix, scatterv, share_bytes(out, {count, type}, {0, in_type}),                                \
    (const void* in, const Count* counts, const Displacement* displacements, MPI_Datatype in_type, void* out,          \
     Count count, MPI_Datatype type, int root, MPI_Comm comm),                                                         \
    (in, counts, displacements, in_type, out, count, type, root, comm),                                                \
    scatterv(now, shares_at(now, in, counts, displacements, in_type, now.comm.rank == root), {out, count, type}, root))\
  RONDO_BOTH(Alltoallv, suffix, alltoallv, longest_share(ranks, counts, type),                                         \
    (const void* in, const Count* in_counts, const Displacement* in_displacements, MPI_Datatype in_type, void* out,    \
     const Count* counts, const Displacement* displacements, MPI_Datatype type, MPI_Comm comm),                        \
    (in, in_counts, in_displacements, in_type, out, counts, displacements, type, comm),                                \
    alltoallv(now, unless_in_place(now, in, in_counts, in_displacements, in_type),                                     \
              shares_at(now, out, counts, displacements, type)))                                                       \
  RONDO_ENTRY(Alltoallw##suffix, alltoallw, nullptr, longest_share(ranks, counts, types),                              \
    (const void* in, const Count* in_counts, const Displacement* in_displacements, const MPI_Datatype* in_types,       \
     void* out, const Count* counts, const Displacement* displacements, const MPI_Datatype* types, MPI_Comm comm),     \
    (in, in_counts, in_displacements, in_types, out, counts, displacements, types, comm),                              \
    alltoallv(now, unless_in_place(now, in, in_counts, in_displacements, in_types),                                    \
              shares_at(now, out, counts, displacements, types)))

// MPI_Ialltoallw is left out, because Open MPI's Fortran bindings treat its request as one of their own.
void take_over_collectives(mpi_functions& taken) {
  RONDO_BOTH(Barrier, , barrier, 0, (MPI_Comm comm), (comm), barrier(now))
  RONDO_TAKE_OVER(, int, int)
#if MPI_VERSION >= 4
  RONDO_TAKE_OVER(_c, MPI_Count, MPI_Aint)
#endif
}
// clang-format on
// NOLINTEND(bugprone-macro-parentheses, readability-function-cognitive-complexity)

// Each family of MPI libraries has its own name for this function, so the core loads only beside one of its family.
[[gnu::used]] MPI_Comm_copy_attr_function* const of_this_family = MPI_COMM_DUP_FN;

void start() {
  try {
    start_session();
    if (!this_session.job) return;
    list_predefined_types();
    start_attaching();
    return;
  } catch (const failure& error) {
    this_session.why_idle = error.message;
  } catch (const std::exception& error) {
    this_session.why_idle = error.what();
  }
  this_session.job.reset();
  if (this_session.rank == 0)
    std::fprintf(stderr, "rondo: warning: the MPI interposer leaves every call to MPI: %s\n",
                 this_session.why_idle.c_str());
}

}  // namespace
}  // namespace rondo_mpi

void rondo_mpi_start(const rondo_mpi::function_table& of_mpi, rondo_mpi::function_table& taken) noexcept {
  using namespace rondo_mpi;
  mpi = std::bit_cast<mpi_functions>(of_mpi);
  start();
  report.enabled = this_session.rank == 0 && is_switched_on("RONDO_MPI_REPORT");
  mpi_functions own = mpi;
  if (this_session.job || report.enabled) take_over_collectives(own);
  if (this_session.job) {
    take_over_completion(own);
    take_over_memory(own);
  }
  taken = std::bit_cast<function_table>(own);
}

void rondo_mpi_finish() noexcept {
  using namespace rondo_mpi;
  this_session.world_copy = MPI_COMM_NULL;
  release_all();
  this_session.job.reset();
  if (report.enabled) report.print();
}
