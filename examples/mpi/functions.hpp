// The MPI functions that the interposer takes over, and the interface between its two libraries.
#pragma once

#include <mpi.h>

#include <array>
#include <cstddef>
#include <cstdint>

// Each list calls EACH(name, number of parameters).
// clang-format off
#define RONDO_COLLECTIVES_WITH_COUNTS(EACH, suffix)                                                                    \
  EACH(Bcast##suffix, 5)                EACH(Ibcast##suffix, 6)                                                        \
  EACH(Allreduce##suffix, 6)            EACH(Iallreduce##suffix, 7)                                                    \
  EACH(Reduce##suffix, 7)               EACH(Ireduce##suffix, 8)                                                       \
  EACH(Scan##suffix, 6)                 EACH(Iscan##suffix, 7)                                                         \
  EACH(Exscan##suffix, 6)               EACH(Iexscan##suffix, 7)                                                       \
  EACH(Reduce_scatter_block##suffix, 6) EACH(Ireduce_scatter_block##suffix, 7)                                         \
  EACH(Reduce_scatter##suffix, 6)       EACH(Ireduce_scatter##suffix, 7)                                               \
  EACH(Allgather##suffix, 7)            EACH(Iallgather##suffix, 8)                                                    \
  EACH(Gather##suffix, 8)               EACH(Igather##suffix, 9)                                                       \
  EACH(Scatter##suffix, 8)              EACH(Iscatter##suffix, 9)                                                      \
  EACH(Alltoall##suffix, 7)             EACH(Ialltoall##suffix, 8)                                                     \
  EACH(Allgatherv##suffix, 8)           EACH(Iallgatherv##suffix, 9)                                                   \
  EACH(Gatherv##suffix, 9)              EACH(Igatherv##suffix, 10)                                                     \
  EACH(Scatterv##suffix, 9)             EACH(Iscatterv##suffix, 10)                                                    \
  EACH(Alltoallv##suffix, 9)            EACH(Ialltoallv##suffix, 10)                                                   \
  EACH(Alltoallw##suffix, 9)

// MPI 4 has a large-count form of each, and ranks may mix the two in one call.
#if MPI_VERSION >= 4
#define RONDO_LARGE_COUNT_COLLECTIVES(EACH) RONDO_COLLECTIVES_WITH_COUNTS(EACH, _c)
#else
#define RONDO_LARGE_COUNT_COLLECTIVES(EACH)
#endif

#if MPI_VERSION * 100 + MPI_SUBVERSION >= 401
#define RONDO_STATUS_OF_SEVERAL(EACH)                                                                                  \
  EACH(Request_get_status_all, 4) EACH(Request_get_status_any, 5) EACH(Request_get_status_some, 5)
#else
#define RONDO_STATUS_OF_SEVERAL(EACH)
#endif

#define RONDO_FORWARDED_FUNCTIONS(EACH)                                                                                \
  EACH(Barrier, 1) EACH(Ibarrier, 2) RONDO_COLLECTIVES_WITH_COUNTS(EACH, ) RONDO_LARGE_COUNT_COLLECTIVES(EACH)         \
  EACH(Wait, 2) EACH(Waitall, 3) EACH(Waitany, 4) EACH(Waitsome, 5) EACH(Request_get_status, 3)                        \
  EACH(Test, 3) EACH(Testall, 4) EACH(Testany, 5) EACH(Testsome, 5) RONDO_STATUS_OF_SEVERAL(EACH)                       \
  EACH(Alloc_mem, 3) EACH(Free_mem, 1)

#define RONDO_FUNCTIONS(EACH) EACH(Init, 2) EACH(Init_thread, 4) EACH(Finalize, 0) RONDO_FORWARDED_FUNCTIONS(EACH)
// clang-format on

namespace rondo_mpi {

#define RONDO_ENUMERATOR(name, parameters) name,
enum class function : std::uint8_t { RONDO_FUNCTIONS(RONDO_ENUMERATOR) };
#undef RONDO_ENUMERATOR

#define RONDO_NAME(name, parameters) "PMPI_" #name,
inline constexpr std::array function_names{RONDO_FUNCTIONS(RONDO_NAME)};
#undef RONDO_NAME

using function_table = std::array<void*, function_names.size()>;

}  // namespace rondo_mpi

// The core library's two exports. The first runs after MPI_Init: it gets MPI's own functions, and replaces those of
// `taken` that it handles. The second runs after MPI_Finalize.
extern "C" [[gnu::visibility("default")]] void rondo_mpi_start(const rondo_mpi::function_table& of_mpi,
                                                               rondo_mpi::function_table& taken) noexcept;
extern "C" [[gnu::visibility("default")]] void rondo_mpi_finish() noexcept;
