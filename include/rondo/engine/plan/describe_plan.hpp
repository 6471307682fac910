// Puts a call's plan in words, one line for each stage:
//
//   shared memory: reduce to the leaders on each of 2 hosts, in 2 segments of 2097152 bytes
//   schedule: halving_doubling among 2 hosts with 4 leaders each, in 2 segments of 2097152 bytes
//   shared memory: copy from the leaders on each of 2 hosts, in 2 segments of 2097152 bytes
//
// Where each segment is a call of its own, that call's stages are indented.
#pragma once

#include <rondo/engine/plan/selector.hpp>
#include <rondo/util/text.hpp>
#include <span>
#include <string>
#include <string_view>

namespace rondo::detail {

// "1 segment" or "4 segments"
inline std::string counted(std::size_t count, std::string_view noun) {
  return text(count, " ", noun, count == 1 ? "" : "s");
}

// "shared memory: two_shot"
inline std::string describe_algorithm(stage_kind kind, const plan& call_plan, collective call) {
  const bool has_two_shot = call == collective::allreduce || call == collective::reduce;
  switch (kind) {
    case stage_kind::copy_local: return "copy: input to output";
    case stage_kind::copy_to_host: return "copy: into host memory";
    case stage_kind::copy_from_host: return "copy: out of host memory";
    case stage_kind::shm_one_shot: return has_two_shot ? "shared memory: one_shot" : "shared memory: single pass";
    case stage_kind::shm_two_shot: return "shared memory: two_shot";
    case stage_kind::shm_broadcast: return "shared memory: broadcast";
    case stage_kind::shm_reduce_to_leaders: return "shared memory: reduce to the leaders";
    case stage_kind::shm_copy_from_leaders: return "shared memory: copy from the leaders";
    case stage_kind::gpu_one_shot: return "GPU kernel: one_shot";
    case stage_kind::gpu_two_shot: return "GPU kernel: two_shot";
    case stage_kind::gpu_exchange: return "GPU kernel: direct exchange";
    default: return text("schedule: ", name_of(call_plan.schedule->name));
  }
}

// "among 8 ranks"
inline std::string describe_ranks(stage which, const plan& call_plan, const comm_topology& topology) {
  const std::string_view group = topology.locality_groups ? "group" : "host";
  const auto groups = static_cast<std::size_t>(topology.groups().count());
  const std::string ranks = counted(static_cast<std::size_t>(topology.size()), "rank");
  switch (which.scope) {
    case stage_scope::leaders:
      return text("among ", counted(groups, group), " with ", counted(call_plan.rails, "leader"), " each");
    case stage_scope::each_host: return text("on each of ", counted(groups, group));
    case stage_scope::root_host: return text("on the root's ", group);
    case stage_scope::other_hosts: return text("on ", counted(groups - 1, text("other ", group)));
    default: break;
  }
  if (which.kind <= stage_kind::copy_from_host) return "on this rank";
  if (call_plan.channels != 0)
    return text("among ", ranks, " with ", counted(call_plan.channels, "thread block"), " each");
  return "among " + ranks;
}

inline std::string describe_stage(stage which, const plan& call_plan, const call_shape& call,
                                  const comm_topology& topology) {
  if (which.kind == stage_kind::copy_local && (call.kind == collective::barrier || call.kind == collective::exscan))
    return "nothing, on one rank\n";
  const bool of_each_block = call_plan.channels != 0;
  const std::size_t bytes =
      of_each_block ? std::min(call_plan.segment_bytes, call_plan.block_bytes) : call_plan.segment_bytes;
  const std::string_view unit = of_each_block ? " a peer" : traits_of(call.kind).has_shares() ? " a rank" : "";
  const std::string_view condition =
      call_plan.has(stage_kind::gpu_direct_call) ? ", unless the call blocks and the transport takes its buffers" : "";
  return text(describe_algorithm(which.kind, call_plan, call.kind), " ", describe_ranks(which, call_plan, topology),
              ", in ", counted(call_plan.segments, "segment"), " of ", counted(bytes, "byte"), unit, condition, "\n");
}

// For a plan that nests no calls.
inline std::string describe_stages(const plan& call_plan, const call_shape& call, const comm_topology& topology,
                                   std::string_view indent) {
  std::string lines;
  if (call_plan.tries_zero_copy)
    lines = text(indent, "shared memory: zero-copy among ", topology.size(),
                 " ranks, if all buffers come from allocate; otherwise\n");
  for (const stage& each : call_plan.stages()) lines += text(indent, describe_stage(each, call_plan, call, topology));
  return lines;
}

// An alltoallv is described as if this rank's longest share were the longest of all.
inline std::string describe_plan(const call_shape& call, const comm_topology& topology,
                                 std::span<const schedule_algorithm> candidates) {
  const plan outer = select_plan(call, topology, candidates);
  if (!outer.has(stage_kind::host_call) && !outer.has(stage_kind::gpu_direct_call))
    return describe_stages(outer, call, topology, "");

  const bool copies = outer.has(stage_kind::copy_to_host);
  call_shape segment = call;
  segment.source = nested_source(outer);
  segment.count = outer.segment_bytes / call.element_size;
  segment.has_allocations = call.has_allocations && !copies;  // the staging ring is no shared array
  std::string nested =
      describe_stages(select_plan(segment, topology, candidates), segment, topology, copies ? "  " : "");
  if (!copies) return nested;
  return describe_stage(outer.stages().front(), outer, call, topology) + nested +
         describe_stage(outer.stages().back(), outer, call, topology);
}

}  // namespace rondo::detail
