// Selects the plan for an allreduce of accumulators, from the parts that each rank holds. As in selector.hpp, all ranks
// choose alike, and a change here needs a new `wire_version`.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <rondo/engine/plan/describe_plan.hpp>
#include <rondo/schedule/parts_allreduce.hpp>
#include <span>
#include <string>

namespace rondo::detail {

// Whether rank r holds subtree r of one level of the tree. The canonical order of the ranks is then that of the parts,
// so a plain allreduce of host memory can do the call, unless partial results are wider than the output.
inline bool is_plain_allreduce(const call_shape& call, std::span<const part_range> ranges) {
  const std::uint64_t each = ranges[0].count;
  if (call.source != call_source::host || call.partial_size != call.element_size || !std::has_single_bit(each))
    return false;
  for (std::size_t rank = 0; rank < ranges.size(); ++rank)
    if (ranges[rank].first != rank * each || ranges[rank].count == 0 || ranges[rank].count > each) return false;
  return true;
}

// All that is known before the ranks have told each other their parts, and all that the launch of a GPU's kernel needs.
inline plan outline_parts_plan(const comm_topology& topology, call_source source) {
  plan result;
  result.add({topology.size() == 1 ? stage_kind::copy_local : stage_kind::schedule});
  if (source == call_source::gpu) {
    result.segments = pipeline_depth;  // the kernel has a lane for each, and a lane ends only after a segment
    result.over_peer_memory = topology.groups(source).largest > 1;
  }
  return result;
}

// What bounds the segments of a `parts_allreduce`, in blocks.
struct parts_footprint {
  std::size_t blocks = 1, held = 1, partial = 1;
};

inline plan select_parts_plan(const call_shape& call, const comm_topology& topology, parts_footprint footprint) {
  const transport::link_costs& link = topology.all_share_memory() ? topology.shm_rings : topology.network;
  const segment_limits limits = limits_of_segments(call, topology.ranks, false, link);
  std::size_t block_bytes = std::min(limits.full_message_bytes, limits.scratch_bytes / footprint.partial);
  if (call.source == call_source::gpu) {
    block_bytes = std::min(block_bytes, gpu_segment_memory::slice_bytes / footprint.held);
    if (block_bytes < call.partial_size)
      fail(errc::invalid_argument, "a GPU's scratch memory is too small for this call on ", topology.size(), " ranks");
  }
  plan result = outline_parts_plan(topology, call.source);
  const std::size_t least_segments = result.segments;
  schedule_cost cut{};
  cut.segment_bytes = block_bytes * footprint.blocks;
  cut.blocks = footprint.blocks;
  cut_into_segments(result, call, cut);
  result.segments = std::max(result.segments, least_segments);
  return result;
}

inline std::string describe_parts_plan(const comm_topology& topology) {
  if (topology.size() == 1) return "copy: accumulator to output on this rank\n";
  const std::string ranks = counted(static_cast<std::size_t>(topology.size()), "rank");
  return text("allgather: each rank's range of parts, among ", ranks,
              "\nallreduce: by a plan that depends on those ranges, among ", ranks, "\n");
}

}  // namespace rondo::detail
