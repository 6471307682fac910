// The collectives that rondo-bench runs, and the shape of each one's buffers.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace bench {

// clang-format off
enum class collective : std::uint8_t {
  barrier, broadcast, allreduce, reduce, scan, exscan, sendrecv, reduce_scatter, allgather, gather, scatter, alltoall
};
// clang-format on

enum class two_rank_test : std::uint8_t { none, pingpong, bandwidth, bibandwidth };

struct collective_kind {
  std::string_view name;
  collective id;
  bool reduces = false, rooted = false;
  bool all_in = false, all_out = false;  // that buffer holds a share for each rank
  bool uneven = false;
  two_rank_test test = two_rank_test::none;

  // The factor from algorithm bandwidth to bus bandwidth, as in nccl-tests.
  [[nodiscard]] double bus_factor(int ranks) const {
    const double others = (ranks - 1.0) / ranks;
    return id == collective::allreduce ? 2 * others : all_in || all_out ? others : 1;
  }
};

inline constexpr std::array<collective_kind, 17> collective_kinds{{
    {.name = "barrier", .id = collective::barrier},
    {.name = "broadcast", .id = collective::broadcast, .rooted = true},
    {.name = "allreduce", .id = collective::allreduce, .reduces = true},
    {.name = "reduce", .id = collective::reduce, .reduces = true, .rooted = true},
    {.name = "scan", .id = collective::scan, .reduces = true},
    {.name = "exscan", .id = collective::exscan, .reduces = true},
    {.name = "sendrecv", .id = collective::sendrecv},
    {.name = "reduce_scatter", .id = collective::reduce_scatter, .reduces = true, .all_in = true},
    {.name = "allgather", .id = collective::allgather, .all_out = true},
    {.name = "gather", .id = collective::gather, .rooted = true, .all_out = true},
    {.name = "scatter", .id = collective::scatter, .rooted = true, .all_in = true},
    {.name = "alltoall", .id = collective::alltoall, .all_in = true, .all_out = true},
    {.name = "reduce_scatterv", .id = collective::reduce_scatter, .reduces = true, .all_in = true, .uneven = true},
    {.name = "allgatherv", .id = collective::allgather, .all_out = true, .uneven = true},
    {.name = "gatherv", .id = collective::gather, .rooted = true, .all_out = true, .uneven = true},
    {.name = "scatterv", .id = collective::scatter, .rooted = true, .all_in = true, .uneven = true},
    {.name = "alltoallv", .id = collective::alltoall, .all_in = true, .all_out = true, .uneven = true},
}};

// Their buffers are those of a sendrecv between two ranks.
inline constexpr std::array<collective_kind, 3> two_rank_kinds{{
    {.name = "pingpong", .id = collective::sendrecv, .test = two_rank_test::pingpong},
    {.name = "bandwidth", .id = collective::sendrecv, .test = two_rank_test::bandwidth},
    {.name = "bibandwidth", .id = collective::sendrecv, .test = two_rank_test::bibandwidth},
}};

}  // namespace bench
