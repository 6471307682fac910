// The collectives, and the shape of each one's buffers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace rondo::detail {

// clang-format off
enum class collective : std::uint8_t {
  refused, barrier, allocate, split, shrink, close, connect_gpus, open, grow,
  broadcast, allreduce, reduce, scan, exscan,            // of whole vectors
  reduce_scatter, allgather, gather, scatter, alltoall,  // of one share for each rank
  allreduce_parts, sum_array,                            // of numbered parts: accumulators, or an array's elements
};
// clang-format on

// Whether the data goes from a root, or to one.
enum class root_role : std::uint8_t { none, from, to };

struct collective_traits {
  std::string_view name;
  bool reduces = false;
  root_role root = root_role::none;
  bool all_in = false, all_out = false;  // the buffer holds every rank's share, and not only this rank's

  [[nodiscard]] constexpr bool has_shares() const { return all_in || all_out; }
  // Whether, if the shares are uneven, only a share's sender and receiver know its length.
  [[nodiscard]] constexpr bool is_pairwise() const { return root != root_role::none || (all_in && all_out); }
  [[nodiscard]] constexpr bool reads(bool at_root) const { return at_root || root != root_role::from; }
  [[nodiscard]] constexpr bool writes(bool at_root) const { return at_root || root != root_role::to; }
};

inline constexpr std::array<collective_traits, static_cast<std::size_t>(collective::sum_array) + 1> collectives{{
    {.name = "a call refused for a bad argument"},
    {.name = "barrier"},
    {.name = "allocate"},
    {.name = "split"},
    {.name = "shrink"},
    {.name = "close"},
    {.name = "the set-up for a first call on GPU memory"},
    {.name = "open"},
    {.name = "grow"},
    {.name = "broadcast", .root = root_role::from},
    {.name = "allreduce", .reduces = true},
    {.name = "reduce", .reduces = true, .root = root_role::to},
    {.name = "scan", .reduces = true},
    {.name = "exscan", .reduces = true},
    {.name = "reduce_scatter", .reduces = true, .all_in = true},
    {.name = "allgather", .all_out = true},
    {.name = "gather", .root = root_role::to, .all_out = true},
    {.name = "scatter", .root = root_role::from, .all_in = true},
    {.name = "alltoall", .all_in = true, .all_out = true},
    {.name = "allreduce", .reduces = true},
    {.name = "sum or dot", .reduces = true},
}};

constexpr const collective_traits& traits_of(collective kind) { return collectives[static_cast<std::size_t>(kind)]; }

// Whether no rank can end the call before all have begun it.
constexpr bool waits_for_all(collective kind) {
  return traits_of(kind).root == root_role::none && kind != collective::scan && kind != collective::exscan &&
         kind != collective::refused;
}

// Whether `rank` gets data from ranks that need not wait for it, as a broadcast's receivers do. Those ranks may already
// have left when it makes the call.
constexpr bool receives_from_earlier_callers(collective kind, int root, int rank) {
  if (kind == collective::scan || kind == collective::exscan) return rank != 0;
  return traits_of(kind).root == (rank == root ? root_role::to : root_role::from);
}

}  // namespace rondo::detail
