// The functions that the program calls in place of MPI's: LD_PRELOAD=librondo-mpi.so
#include <algorithm>
#include <exception>

#include "collectives.hpp"
#include "report.hpp"

namespace {

namespace interposer = rondo_mpi;
using interposer::reduction_kind;
using interposer::shares;
using interposer::typed_buffer;

// Tries the call on rondo. Returns MPI's error code, or nothing if the call must go to MPI.
std::optional<int> attempt(MPI_Comm mpi_comm, auto on_rondo) noexcept {
  interposer::attached_comm* comm = nullptr;
  interposer::failure error;
  try {
    comm = interposer::find_attached(mpi_comm);
    return comm != nullptr && on_rondo(*comm) ? std::optional{MPI_SUCCESS} : std::nullopt;
  } catch (interposer::failure& thrown) {
    error = std::move(thrown);
  } catch (const std::exception&) {
    error.code = MPI_ERR_NO_MEM;
  }
  return comm != nullptr ? std::optional{interposer::raise(*comm, error)} : std::nullopt;
}

// Each MPI function passes lambdas of its own types, so each gets its own instantiation and its own counter.
int route(const char* name, MPI_Comm mpi_comm, auto on_rondo, auto on_mpi) noexcept {
  static interposer::call_counter calls{name};
  const std::optional<int> result = attempt(mpi_comm, on_rondo);
  if (!interposer::is_joining()) calls.count(result.has_value());
  return result ? *result : on_mpi();
}

shares each_rank(const interposer::attached_comm& comm, bool meaningful, auto share_of) {
  shares all;
  for (int rank = 0; meaningful && rank < comm.size; ++rank) all.push_back(share_of(rank));
  return std::ranges::all_of(all, &typed_buffer::valid) ? all : shares{};
}

// `displacements` are in elements.
shares shares_at(const interposer::attached_comm& comm, const void* first, const auto* counts,
                 const auto* displacements, MPI_Datatype type, bool meaningful = true) {
  const typed_buffer whole{first, 0, type};
  return each_rank(comm, meaningful && counts != nullptr && displacements != nullptr && whole.valid(),
                   [&](int rank) { return whole.slice(displacements[rank], counts[rank]); });
}

// `displacements` are in bytes.
shares shares_at(const interposer::attached_comm& comm, const void* first, const auto* counts,
                 const auto* displacements, const MPI_Datatype* types) {
  return each_rank(
      comm, counts != nullptr && displacements != nullptr && types != nullptr && first != MPI_IN_PLACE, [&](int rank) {
        return typed_buffer{typed_buffer{first}.slice(displacements[rank], 0).first, counts[rank], types[rank]};
      });
}

std::optional<shares> unless_in_place(const interposer::attached_comm& comm, const void* first, const auto* counts,
                                      const auto* displacements, auto types) {
  return first == MPI_IN_PLACE ? std::nullopt : std::optional{shares_at(comm, first, counts, displacements, types)};
}

shares shares_at_start(const interposer::attached_comm& comm, const void* first, const auto* counts,
                       MPI_Datatype type) {
  return each_rank(comm, counts != nullptr, [&](int rank) { return typed_buffer{first, counts[rank], type}; });
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses): MPI's names vary
extern "C" {

int MPI_Init(int* argc, char*** argv) {
  const int code = PMPI_Init(argc, argv);
  if (code == MPI_SUCCESS) interposer::start();
  return code;
}

int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  const int code = PMPI_Init_thread(argc, argv, required, provided);
  if (code == MPI_SUCCESS) interposer::start();
  return code;
}

int MPI_Finalize() {
  int rank = 0;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int code = PMPI_Finalize();
  interposer::finish();
  if (rank == 0) interposer::print_report();
  return code;
}

// Defines an MPI function. After its name come its parameters, those as arguments for PMPI, and the call on rondo.
// clang-format off
#define RONDO_ENTRY(name, parameters, arguments, ...)                                                                  \
  int name parameters {                                                                                                \
    return route(#name, mpi_comm, [&](interposer::attached_comm& comm) { return interposer::__VA_ARGS__; },            \
                 [&] { return P##name arguments; });                                                                   \
  }

RONDO_ENTRY(MPI_Barrier, (MPI_Comm mpi_comm), (mpi_comm), barrier(comm))

// MPI 4 has a large-count form of each of these, ending in _c, and ranks may mix the two in one call.
#define RONDO_ENTRIES(suffix, Count, Displacement)                                                                     \
  RONDO_ENTRY(MPI_Bcast##suffix,                                                                                       \
    (void* data, Count count, MPI_Datatype type, int root, MPI_Comm mpi_comm),                                         \
    (data, count, type, root, mpi_comm),                                                                               \
    broadcast(comm, {data, count, type}, root))                                                                        \
  RONDO_ENTRY(MPI_Allreduce##suffix,                                                                                   \
    (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm mpi_comm),                         \
    (in, out, count, type, op, mpi_comm),                                                                              \
    reduce(comm, reduction_kind::allreduce, in, {out, count, type}, op))                                               \
  RONDO_ENTRY(MPI_Reduce##suffix,                                                                                      \
    (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm mpi_comm),               \
    (in, out, count, type, op, root, mpi_comm),                                                                        \
    reduce(comm, reduction_kind::reduce, in, {out, count, type}, op, root))                                            \
  RONDO_ENTRY(MPI_Scan##suffix,                                                                                        \
    (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm mpi_comm),                         \
    (in, out, count, type, op, mpi_comm),                                                                              \
    reduce(comm, reduction_kind::scan, in, {out, count, type}, op))                                                    \
  RONDO_ENTRY(MPI_Exscan##suffix,                                                                                      \
    (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm mpi_comm),                         \
    (in, out, count, type, op, mpi_comm),                                                                              \
    reduce(comm, reduction_kind::exscan, in, {out, count, type}, op))                                                  \
  RONDO_ENTRY(MPI_Reduce_scatter_block##suffix,                                                                        \
    (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm mpi_comm),                         \
    (in, out, count, type, op, mpi_comm),                                                                              \
    reduce_scatter(comm, in, {out, count, type}, op))                                                                  \
  RONDO_ENTRY(MPI_Reduce_scatter##suffix,                                                                              \
    (const void* in, void* out, const Count* counts, MPI_Datatype type, MPI_Op op, MPI_Comm mpi_comm),                 \
    (in, out, counts, type, op, mpi_comm),                                                                             \
    reduce_scatterv(comm, in, shares_at_start(comm, out, counts, type), op))                                           \
  RONDO_ENTRY(MPI_Allgather##suffix,                                                                                   \
    (const void* in, Count in_count, MPI_Datatype in_type, void* out, Count count, MPI_Datatype type,                  \
     MPI_Comm mpi_comm),                                                                                               \
    (in, in_count, in_type, out, count, type, mpi_comm),                                                               \
    gather(comm, {in, in_count, in_type}, {out, count, type}, std::nullopt))                                           \
  RONDO_ENTRY(MPI_Gather##suffix,                                                                                      \
    (const void* in, Count in_count, MPI_Datatype in_type, void* out, Count count, MPI_Datatype type, int root,        \
     MPI_Comm mpi_comm),                                                                                               \
    (in, in_count, in_type, out, count, type, root, mpi_comm),                                                         \
    gather(comm, {in, in_count, in_type}, {out, count, type}, root))                                                   \
  RONDO_ENTRY(MPI_Scatter##suffix,                                                                                     \
    (const void* in, Count in_count, MPI_Datatype in_type, void* out, Count count, MPI_Datatype type, int root,        \
     MPI_Comm mpi_comm),                                                                                               \
    (in, in_count, in_type, out, count, type, root, mpi_comm),                                                         \
    scatter(comm, {in, in_count, in_type}, {out, count, type}, root))                                                  \
  RONDO_ENTRY(MPI_Alltoall##suffix,                                                                                    \
    (const void* in, Count in_count, MPI_Datatype in_type, void* out, Count count, MPI_Datatype type,                  \
     MPI_Comm mpi_comm),                                                                                               \
    (in, in_count, in_type, out, count, type, mpi_comm),                                                               \
    alltoall(comm, {in, in_count, in_type}, {out, count, type}))                                                       \
  RONDO_ENTRY(MPI_Allgatherv##suffix,                                                                                  \
    (const void* in, Count in_count, MPI_Datatype in_type, void* out, const Count* counts,                             \
     const Displacement* displacements, MPI_Datatype type, MPI_Comm mpi_comm),                                         \
    (in, in_count, in_type, out, counts, displacements, type, mpi_comm),                                               \
    gatherv(comm, {in, in_count, in_type}, shares_at(comm, out, counts, displacements, type), std::nullopt))           \
  RONDO_ENTRY(MPI_Gatherv##suffix,                                                                                     \
    (const void* in, Count in_count, MPI_Datatype in_type, void* out, const Count* counts,                             \
     const Displacement* displacements, MPI_Datatype type, int root, MPI_Comm mpi_comm),                               \
    (in, in_count, in_type, out, counts, displacements, type, root, mpi_comm),                                         \
    gatherv(comm, {in, in_count, in_type},                                                                             \
            shares_at(comm, out, counts, displacements, type, comm.rank == root), root))                               \
  RONDO_ENTRY(MPI_Scatterv##suffix,                                                                                    \
    (const void* in, const Count* counts, const Displacement* displacements, MPI_Datatype in_type, void* out,          \
     Count count, MPI_Datatype type, int root, MPI_Comm mpi_comm),                                                     \
    (in, counts, displacements, in_type, out, count, type, root, mpi_comm),                                            \
    scatterv(comm, shares_at(comm, in, counts, displacements, in_type, comm.rank == root), {out, count, type}, root))  \
  RONDO_ENTRY(MPI_Alltoallv##suffix,                                                                                   \
    (const void* in, const Count* in_counts, const Displacement* in_displacements, MPI_Datatype in_type, void* out,    \
     const Count* counts, const Displacement* displacements, MPI_Datatype type, MPI_Comm mpi_comm),                    \
    (in, in_counts, in_displacements, in_type, out, counts, displacements, type, mpi_comm),                            \
    alltoallv(comm, unless_in_place(comm, in, in_counts, in_displacements, in_type),                                   \
              shares_at(comm, out, counts, displacements, type)))                                                      \
  RONDO_ENTRY(MPI_Alltoallw##suffix,                                                                                   \
    (const void* in, const Count* in_counts, const Displacement* in_displacements, const MPI_Datatype* in_types,       \
     void* out, const Count* counts, const Displacement* displacements, const MPI_Datatype* types, MPI_Comm mpi_comm), \
    (in, in_counts, in_displacements, in_types, out, counts, displacements, types, mpi_comm),                          \
    alltoallv(comm, unless_in_place(comm, in, in_counts, in_displacements, in_types),                                  \
              shares_at(comm, out, counts, displacements, types)))

RONDO_ENTRIES(, int, int)
#if MPI_VERSION >= 4
RONDO_ENTRIES(_c, MPI_Count, MPI_Aint)
#endif
// clang-format on
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)
