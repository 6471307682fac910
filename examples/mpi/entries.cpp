// The functions that the program calls in place of MPI's: LD_PRELOAD=librondo-mpi.so
#include <algorithm>
#include <exception>

#include "collectives.hpp"
#include "report.hpp"

namespace {

namespace ours = rondo_mpi;
using ours::part;
using ours::shares;

// Nothing if the call must go to MPI.
std::optional<int> attempt(MPI_Comm ranks, auto take) noexcept {
  ours::link* on = nullptr;
  ours::failure problem;
  try {
    on = ours::link_of(ranks);
    return on != nullptr && take(*on) ? std::optional{MPI_SUCCESS} : std::nullopt;
  } catch (ours::failure& thrown) {
    problem = std::move(thrown);
  } catch (const std::exception&) {
    problem.code = MPI_ERR_NO_MEM;
  }
  return on != nullptr ? std::optional{ours::raise(*on, problem)} : std::nullopt;
}

// Each function's lambdas have types of their own, and so each has its own tally.
int route(const char* name, MPI_Comm ranks, auto take, auto pass) noexcept {
  static ours::tally calls{name};
  const std::optional<int> result = attempt(ranks, take);
  if (!ours::is_joining()) calls.count(result.has_value());
  return result ? *result : pass();
}

shares each_rank(const ours::link& on, bool meaningful, auto share_of) {
  shares all;
  for (int rank = 0; meaningful && rank < on.size; ++rank) all.push_back(share_of(rank));
  return std::ranges::all_of(all, &part::valid) ? all : shares{};
}

// `places` are in elements.
shares spread(const ours::link& on, const void* first, const auto* counts, const auto* places, MPI_Datatype type,
              bool meaningful = true) {
  const part whole{first, 0, type};
  return each_rank(on, meaningful && counts != nullptr && places != nullptr && whole.valid(),
                   [&](int rank) { return whole.slice(places[rank], counts[rank]); });
}

// `places` are in bytes.
shares spread(const ours::link& on, const void* first, const auto* counts, const auto* places,
              const MPI_Datatype* types) {
  return each_rank(on, counts != nullptr && places != nullptr && types != nullptr && first != MPI_IN_PLACE,
                   [&](int rank) { return part{part{first}.slice(places[rank], 0).first, counts[rank], types[rank]}; });
}

std::optional<shares> unless_in_place(const ours::link& on, const void* first, const auto* counts, const auto* places,
                                      auto types) {
  return first == MPI_IN_PLACE ? std::nullopt : std::optional{spread(on, first, counts, places, types)};
}

shares at_front(const ours::link& on, const void* first, const auto* counts, MPI_Datatype type) {
  return each_rank(on, counts != nullptr, [&](int rank) { return part{first, counts[rank], type}; });
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses): MPI's names vary
extern "C" {

int MPI_Init(int* argc, char*** argv) {
  const int code = PMPI_Init(argc, argv);
  if (code == MPI_SUCCESS) ours::start();
  return code;
}

int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  const int code = PMPI_Init_thread(argc, argv, required, provided);
  if (code == MPI_SUCCESS) ours::start();
  return code;
}

int MPI_Finalize() {
  int rank = 0;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int code = PMPI_Finalize();
  ours::finish();
  if (rank == 0) ours::print_report();
  return code;
}

// clang-format off
#define RONDO_ENTRY(name, parameters, arguments, ...) \
  int name parameters { return route(#name, ranks, [&](ours::link& on) { return ours::__VA_ARGS__; }, [&] { return P##name arguments; }); }

RONDO_ENTRY(MPI_Barrier, (MPI_Comm ranks), (ranks), barrier(on))

// MPI 4 has each of these twice, and ranks may mix the two in one call.
#define RONDO_ENTRIES(suffix, Count, Place)                                                                            \
  RONDO_ENTRY(MPI_Bcast##suffix, (void* data, Count count, MPI_Datatype type, int root, MPI_Comm ranks),               \
              (data, count, type, root, ranks), broadcast(on, {data, count, type}, root))                              \
  RONDO_ENTRY(MPI_Allreduce##suffix,                                                                                   \
              (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm ranks),                  \
              (in, out, count, type, op, ranks), reduce(on, ours::fold::allreduce, in, {out, count, type}, op))        \
  RONDO_ENTRY(MPI_Reduce##suffix,                                                                                      \
              (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm ranks),        \
              (in, out, count, type, op, root, ranks),                                                                 \
              reduce(on, ours::fold::reduce, in, {out, count, type}, op, root))                                        \
  RONDO_ENTRY(MPI_Scan##suffix,                                                                                        \
              (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm ranks),                  \
              (in, out, count, type, op, ranks), reduce(on, ours::fold::scan, in, {out, count, type}, op))             \
  RONDO_ENTRY(MPI_Exscan##suffix,                                                                                      \
              (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm ranks),                  \
              (in, out, count, type, op, ranks), reduce(on, ours::fold::exscan, in, {out, count, type}, op))           \
  RONDO_ENTRY(MPI_Reduce_scatter_block##suffix,                                                                        \
              (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, MPI_Comm ranks),                  \
              (in, out, count, type, op, ranks), reduce_scatter(on, in, {out, count, type}, op))                       \
  RONDO_ENTRY(MPI_Reduce_scatter##suffix,                                                                              \
              (const void* in, void* out, const Count* counts, MPI_Datatype type, MPI_Op op, MPI_Comm ranks),          \
              (in, out, counts, type, op, ranks), reduce_scatterv(on, in, at_front(on, out, counts, type), op))        \
  RONDO_ENTRY(MPI_Allgather##suffix,                                                                                   \
              (const void* in, Count in_count, MPI_Datatype in_type, void* out, Count count, MPI_Datatype type,        \
               MPI_Comm ranks),                                                                                        \
              (in, in_count, in_type, out, count, type, ranks),                                                        \
              gather(on, {in, in_count, in_type}, {out, count, type}, std::nullopt))                                   \
  RONDO_ENTRY(MPI_Gather##suffix,                                                                                      \
              (const void* in, Count in_count, MPI_Datatype in_type, void* out, Count count, MPI_Datatype type,        \
               int root, MPI_Comm ranks),                                                                              \
              (in, in_count, in_type, out, count, type, root, ranks),                                                  \
              gather(on, {in, in_count, in_type}, {out, count, type}, root))                                           \
  RONDO_ENTRY(MPI_Scatter##suffix,                                                                                     \
              (const void* in, Count in_count, MPI_Datatype in_type, void* out, Count count, MPI_Datatype type,        \
               int root, MPI_Comm ranks),                                                                              \
              (in, in_count, in_type, out, count, type, root, ranks),                                                  \
              scatter(on, {in, in_count, in_type}, {out, count, type}, root))                                          \
  RONDO_ENTRY(MPI_Alltoall##suffix,                                                                                    \
              (const void* in, Count in_count, MPI_Datatype in_type, void* out, Count count, MPI_Datatype type,        \
               MPI_Comm ranks),                                                                                        \
              (in, in_count, in_type, out, count, type, ranks),                                                        \
              alltoall(on, {in, in_count, in_type}, {out, count, type}))                                               \
  RONDO_ENTRY(MPI_Allgatherv##suffix,                                                                                  \
              (const void* in, Count in_count, MPI_Datatype in_type, void* out, const Count* counts,                   \
               const Place* places, MPI_Datatype type, MPI_Comm ranks),                                                \
              (in, in_count, in_type, out, counts, places, type, ranks),                                               \
              gatherv(on, {in, in_count, in_type}, spread(on, out, counts, places, type), std::nullopt))               \
  RONDO_ENTRY(MPI_Gatherv##suffix,                                                                                     \
              (const void* in, Count in_count, MPI_Datatype in_type, void* out, const Count* counts,                   \
               const Place* places, MPI_Datatype type, int root, MPI_Comm ranks),                                      \
              (in, in_count, in_type, out, counts, places, type, root, ranks),                                         \
              gatherv(on, {in, in_count, in_type}, spread(on, out, counts, places, type, on.rank == root), root))      \
  RONDO_ENTRY(MPI_Scatterv##suffix,                                                                                    \
              (const void* in, const Count* counts, const Place* places, MPI_Datatype in_type, void* out, Count count, \
               MPI_Datatype type, int root, MPI_Comm ranks),                                                           \
              (in, counts, places, in_type, out, count, type, root, ranks),                                            \
              scatterv(on, spread(on, in, counts, places, in_type, on.rank == root), {out, count, type}, root))        \
  RONDO_ENTRY(MPI_Alltoallv##suffix,                                                                                   \
              (const void* in, const Count* in_counts, const Place* in_places, MPI_Datatype in_type, void* out,        \
               const Count* counts, const Place* places, MPI_Datatype type, MPI_Comm ranks),                           \
              (in, in_counts, in_places, in_type, out, counts, places, type, ranks),                                   \
              alltoallv(on, unless_in_place(on, in, in_counts, in_places, in_type),                                    \
                        spread(on, out, counts, places, type)))                                                        \
  RONDO_ENTRY(MPI_Alltoallw##suffix,                                                                                   \
              (const void* in, const Count* in_counts, const Place* in_places, const MPI_Datatype* in_types,           \
               void* out, const Count* counts, const Place* places, const MPI_Datatype* types, MPI_Comm ranks),        \
              (in, in_counts, in_places, in_types, out, counts, places, types, ranks),                                 \
              alltoallv(on, unless_in_place(on, in, in_counts, in_places, in_types),                                   \
                        spread(on, out, counts, places, types)))

RONDO_ENTRIES(, int, int)
#if MPI_VERSION >= 4
RONDO_ENTRIES(_c, MPI_Count, MPI_Aint)
#endif
// clang-format on
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)
