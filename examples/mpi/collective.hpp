// The collectives that the interposer tells apart. A non-blocking one counts as its blocking form.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace rondo_mpi {

// clang-format off
enum class collective : std::uint8_t {
  barrier, allreduce, reduce_scatter_block, reduce_scatter, allgather, allgatherv, alltoall,
  alltoallv, alltoallw, gatherv, scatterv,
  bcast, reduce, scan, exscan, gather, scatter,
};

inline constexpr std::array<std::string_view, 17> collective_names{
  "barrier", "allreduce", "reduce_scatter_block", "reduce_scatter", "allgather", "allgatherv", "alltoall",
  "alltoallv", "alltoallw", "gatherv", "scatterv",
  "bcast", "reduce", "scan", "exscan", "gather", "scatter"};
// clang-format on

constexpr std::size_t index_of(collective kind) { return static_cast<std::size_t>(kind); }

// Whether no rank can end the call before all have begun it. Only there can the interposer make the ranks agree on
// something without making any of them wait where MPI would not.
constexpr bool synchronizes(collective kind) { return kind <= collective::alltoallw; }

// Whether a rank knows only the lengths of the shares that it sends or receives.
constexpr bool is_pairwise(collective kind) { return kind >= collective::alltoallv && kind <= collective::scatterv; }

// Whether all ranks know that the call does nothing. `bytes` is the length of the vector or of the longest share.
constexpr bool is_empty(collective kind, std::uint64_t bytes) {
  return bytes == 0 && !is_pairwise(kind) && kind != collective::barrier;
}

// Whether one count describes the whole call, on every rank.
constexpr bool has_one_length(collective kind) {
  return !is_pairwise(kind) && kind != collective::barrier && kind != collective::allgatherv &&
         kind != collective::reduce_scatter;
}

}  // namespace rondo_mpi
