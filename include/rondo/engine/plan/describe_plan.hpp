// Puts a call's plan in words, one line for each stage:
//
//   shared memory: reduce to the leaders on each of 2 hosts, in 2 segments of 2097152 bytes
//   schedule: halving_doubling among 2 hosts with 4 leaders each, in 2 segments of 2097152 bytes
//   shared memory: copy from the leaders on each of 2 hosts, in 2 segments of 2097152 bytes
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
    case stage_kind::shm_one_shot: return has_two_shot ? "shared memory: one_shot" : "shared memory: single pass";
    case stage_kind::shm_two_shot: return "shared memory: two_shot";
    case stage_kind::shm_tree: return "shared memory: tree";
    case stage_kind::shm_broadcast: return "shared memory: broadcast";
    case stage_kind::shm_reduce_to_leaders: return "shared memory: reduce to the leaders";
    case stage_kind::shm_copy_from_leaders: return "shared memory: copy from the leaders";
    case stage_kind::gpu_one_shot: return "GPU kernel: one_shot";
    case stage_kind::gpu_two_shot: return "GPU kernel: two_shot";
    case stage_kind::gpu_exchange: return "GPU kernel: direct exchange";
    case stage_kind::gpu_scatter_to_leaders: return "peer memory: scatter to the leaders";
    case stage_kind::gpu_reduce_to_leaders: return "peer memory: reduce to the leaders";
    case stage_kind::gpu_copy_from_leaders: return "peer memory: copy from the leaders";
    default: break;
  }
  const std::string name = text("schedule: ", name_of(call_plan.schedule->name));
  return call_plan.codec == codec::none ? name : text(name, ", compressed to ", name_of(call_plan.codec), ",");
}

// "among 8 ranks"
inline std::string describe_ranks(stage which, const plan& call_plan, call_source source,
                                  const comm_topology& topology) {
  const std::string_view group = source == call_source::gpu ? "island" : topology.locality_groups ? "group" : "host";
  const auto groups = static_cast<std::size_t>(topology.groups(source).count());
  const std::string ranks = counted(static_cast<std::size_t>(topology.size()), "rank");
  switch (which.scope) {
    case stage_scope::leaders:
      return text("among ", counted(groups, group), " with ", counted(call_plan.rails, "leader"), " each");
    case stage_scope::each_host: return text("on each of ", counted(groups, group));
    case stage_scope::root_host: return text("on the root's ", group);
    case stage_scope::other_hosts: return text("on ", counted(groups - 1, text("other ", group)));
    default: break;
  }
  if (which.kind == stage_kind::copy_local) return "on this rank";
  if (call_plan.channels != 0)
    return text("among ", ranks, " with ", counted(call_plan.channels, "thread block"), " each");
  return text("among ", ranks, call_plan.over_peer_memory ? " and over peer memory where they have it" : "");
}

inline std::string describe_stage(stage which, const plan& call_plan, const call_shape& call,
                                  const comm_topology& topology) {
  if (which.kind == stage_kind::copy_local && (call.kind == collective::barrier || call.kind == collective::exscan))
    return "nothing, on one rank\n";
  const bool of_each_block = call_plan.channels != 0;
  const std::size_t bytes =
      of_each_block ? std::min(call_plan.segment_bytes, call_plan.block_bytes) : call_plan.segment_bytes;
  const std::string_view unit = of_each_block ? " a peer" : traits_of(call.kind).has_shares() ? " a rank" : "";
  return text(describe_algorithm(which.kind, call_plan, call.kind), " ",
              describe_ranks(which, call_plan, call.source, topology), ", in ", counted(call_plan.segments, "segment"),
              " of ", counted(bytes, "byte"), unit, "\n");
}

// An alltoallv is described by this rank's longest share.
inline std::string describe_plan(const call_shape& call, const comm_topology& topology,
                                 std::span<const schedule_algorithm> candidates) {
  const plan call_plan = select_plan(call, topology, candidates);
  std::string lines;
  if (call_plan.tries_zero_copy) lines = "peer memory: zero-copy, if all buffers of an island come from allocate\n";
  for (const stage& each : call_plan.stages()) lines += describe_stage(each, call_plan, call, topology);
  return lines;
}

}  // namespace rondo::detail
