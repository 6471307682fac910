// The selector, which turns a call's shape and a communicator's topology into a plan. Start at `select_plan`.
//
// Every choice of a path or an algorithm is made here, and so is every threshold for one. All of it is integer
// arithmetic on values that the ranks share, so they choose alike whatever their compilers. No choice changes the bits
// of a result, but each changes the messages, so a change here needs a new `wire_version`.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <rondo/core/alignment.hpp>
#include <rondo/engine/plan/call_shape.hpp>
#include <rondo/engine/plan/comm_topology.hpp>
#include <rondo/engine/plan/plan.hpp>
#include <rondo/engine/shm/layout.hpp>
#include <rondo/schedule/compressed.hpp>
#include <rondo/schedule/cost_model.hpp>
#include <rondo/schedule/estimates.hpp>
#include <rondo/topology/locality_groups.hpp>
#include <span>
#include <utility>

namespace rondo::detail {
namespace thresholds {

// From here on, looking a plan up is about 2% of a call's time or less.
inline constexpr std::size_t min_planned_bytes = 16 << 10;

// The last rank of a long scan reads n-1 vectors in shared memory, but only two in the direct schedule.
inline constexpr int max_shm_scan_ranks = 4;

// A leader's slice must be this long to repay the messages of one more rail.
inline constexpr std::size_t min_rail_bytes = 32 << 10;

// A hierarchical collective of shares makes one pass through shared memory for each host, which tiny shares do not
// repay.
inline constexpr std::size_t min_hierarchical_share_bytes = 1024;

// A kernel of one step saves a fence and a crossing, a few microseconds, in which a GPU link carries about this much.
inline constexpr std::size_t gpu_step_bytes = 128 << 10;
inline constexpr std::size_t min_gpu_segment_bytes = 2048;

// From this many bytes a rail, a call between islands has two segments at least, so that its stages overlap.
inline constexpr std::size_t min_gpu_pipeline_bytes = 128 << 10;

// Among CPU and GPU ranks, a broadcast up to this size may be of a value that a GPU rank holds in host memory.
inline constexpr std::size_t max_host_value_bytes = 4 << 10;

// The longest buffers that a batch fuses. A GPU copies much in the time of one launch.
inline constexpr std::uint64_t max_shm_fusion_bytes = 2048;
inline constexpr std::uint64_t max_network_fusion_bytes = 128 << 10;
inline constexpr std::uint64_t max_gpu_fusion_bytes = 256 << 10;

// The largest call for which one-shot beats two-shot in shared memory. One-shot reads n-1 vectors from other cores, and
// takes one back from them to write it. Two-shot moves 2(n-1)/n of a vector, but waits for its peers twice, and where
// ranks share cores each wait is a round of the scheduler.
//
// In a one-shot reduce the senders do not wait at all, and run ahead of the root. On a few ranks that is worth more.
inline std::size_t max_one_shot_bytes(collective kind, const comm_topology& topology) {
  const auto n = static_cast<std::size_t>(topology.size());
  const std::size_t bytes_moved_during_a_wait = topology.oversubscribed ? 48 << 10 : 1536;
  const std::size_t extra_moves_times_n = (n * n) - (2 * (n - 1));
  const std::size_t for_reduce = kind == collective::reduce ? 8 * bytes_moved_during_a_wait / ((n - 1) * (n - 1)) : 0;
  return std::max({shm_layout::inline_bytes, bytes_moved_during_a_wait * n / extra_moves_times_n, for_reduce});
}

// A reduction in shared memory needs a slot to hold one element for each rank.
inline std::size_t max_shm_element_bytes(const comm_topology& topology) {
  return topology.workspace_layout().capacity / static_cast<std::size_t>(topology.size()) / cache_line * cache_line;
}

// A slot must hold one element for each rank of a host, also as partial results, which may be four times as wide.
inline std::size_t max_hierarchical_element_bytes(const comm_topology& topology, const participant_list& hosts) {
  return topology.workspace_layout().capacity / 4 / hosts.largest;
}

}  // namespace thresholds

// What the user asks for

inline bool rule_applies(const tuning_rule& rule, collective kind, const comm_topology& topology) {
  return rule.kind == kind && (rule.ranks == 0 || std::cmp_equal(rule.ranks, topology.size())) &&
         (rule.hosts == 0 || std::cmp_equal(rule.hosts, topology.hosts.count()));
}

inline algorithm forced_algorithm(const call_shape& call, const comm_topology& topology) {
  for (const algorithm name : {topology.forced.broadcast, topology.forced.allreduce})
    if (needs_shared_memory(name) || (is_schedule(name) && has_algorithm(call.kind, name))) return name;
  return algorithm::automatic;
}

// A forced algorithm goes before the tuning table. The table does not cover a pairwise call, whose size differs from
// rank to rank.
inline algorithm requested_algorithm(const call_shape& call, const comm_topology& topology) {
  if (const algorithm forced = forced_algorithm(call, topology); forced != algorithm::automatic || call.pairwise)
    return forced;
  for (const tuning_rule& rule : topology.tuning_rules)
    if (rule_applies(rule, call.kind, topology) && call.bytes() >= rule.from && call.bytes() <= rule.to)
      return rule.name;
  return algorithm::automatic;
}

// Schedules

// A GPU rank runs a call such as `allreduce(1.0)` on the host, and a CPU rank cannot tell that from a call on GPU
// memory. So where both kinds of rank meet, any call of such a shape gets a plan that needs no peer memory.
inline bool may_be_host_value(const call_shape& call, const comm_topology& topology) {
  if (!topology.mixes_devices) return false;
  if (call.kind == collective::broadcast) return call.bytes() <= thresholds::max_host_value_bytes;
  return call.kind == collective::allreduce && call.count == 1;
}

// Whether the algorithm can run between hosts or islands, after each has combined its ranks' data.
inline bool runs_hierarchically(const schedule_algorithm& candidate, const call_shape& call,
                                const comm_topology& topology) {
  const participant_list& hosts = topology.groups(call.source);
  if (!topology.is_hierarchical(call.source)) return false;
  if (call.source == call_source::gpu && may_be_host_value(call, topology)) return false;
  if (call.element_size > thresholds::max_hierarchical_element_bytes(topology, hosts)) return false;
  switch (candidate.hierarchy) {
    case host_support::ranks_only: return false;
    case host_support::regular_hosts: return hosts.regular;
    case host_support::consecutive_hosts: return hosts.consecutive;
    case host_support::equal_hosts:
      return hosts.smallest == hosts.largest && call.bytes() >= thresholds::min_hierarchical_share_bytes;
    default: return true;
  }
}

// In a collective of shares, each rank leads the rail of its own share.
inline std::size_t rail_count(const call_shape& call, const participant_list& hosts) {
  if (traits_of(call.kind).has_shares()) return hosts.smallest;
  return std::clamp<std::size_t>(call.bytes() / thresholds::min_rail_bytes, 1, hosts.smallest);
}

inline void add_hierarchical_stages(plan& result, collective kind) {
  result.depth = hierarchical_pipeline_depth;
  if (kind == collective::broadcast) {
    result.add({stage_kind::shm_broadcast, stage_scope::root_host});
  } else if (kind != collective::allgather) {
    result.add({stage_kind::shm_reduce_to_leaders, stage_scope::each_host});
  }
  result.add({stage_kind::schedule, stage_scope::leaders});
  if (kind == collective::broadcast) {
    result.add({stage_kind::shm_copy_from_leaders, stage_scope::other_hosts});
  } else if (kind == collective::reduce) {
    result.add({stage_kind::shm_copy_from_leaders, stage_scope::root_host});
  } else if (kind != collective::reduce_scatter) {
    result.add({stage_kind::shm_copy_from_leaders, stage_scope::each_host});
  }
}

// Unlike in shared memory, each of the root's links carries only one slice of a broadcast, so its island gathers too.
inline void add_island_stages(plan& result, collective kind) {
  if (kind == collective::broadcast) {
    result.add({stage_kind::gpu_scatter_to_leaders, stage_scope::root_host});
  } else if (kind != collective::allgather) {
    result.add({stage_kind::gpu_reduce_to_leaders, stage_scope::each_host});
  }
  result.add({stage_kind::schedule, stage_scope::leaders});
  if (kind != collective::reduce_scatter)
    result.add({stage_kind::gpu_copy_from_leaders,
                kind == collective::reduce ? stage_scope::root_host : stage_scope::each_host});
}

// Each step between a kernel and its proxy takes microseconds, so a GPU's segments are as long as its memory allows.
inline segment_limits limits_of_segments(const call_shape& call, const participant_list& among, bool hierarchical,
                                         const transport::link_costs& link) {
  if (call.source == call_source::host)
    return {link.full_message_bytes, max_scratch_bytes / (hierarchical ? hierarchical_pipeline_depth : pipeline_depth)};
  return {gpu_segment_memory::slice_bytes, gpu_segment_memory::scratch_bytes,
          gpu_segment_memory::inbox_slot_bytes(among.largest)};
}

// Cuts the call into the fewest segments that the schedule allows, of even lengths. The ranks of a pairwise call have
// no length in common, so they all use the longest segment.
inline void cut_into_segments(plan& result, const call_shape& call, const schedule_cost& cost) {
  const bool on_gpu = call.source == call_source::gpu;
  // A GPU moves only aligned packs at full speed.
  const std::size_t allowed = std::max<std::size_t>(cost.segment_bytes / call.partial_size / cost.blocks, 1);
  const std::size_t multiple = on_gpu && allowed >= gpu_pack_bytes ? gpu_pack_bytes : 1;
  const std::size_t longest_block = allowed / multiple * multiple;
  const std::size_t blocks_across =
      traits_of(call.kind).has_shares() ? 1 : cost.blocks * std::max<std::size_t>(result.rails, 1);
  const bool overlaps =
      on_gpu && !call.pairwise && call.bytes() / blocks_across * cost.blocks >= thresholds::min_gpu_pipeline_bytes;
  result.segments = std::max<std::size_t>(divide_up(call.count, longest_block * blocks_across), overlaps ? 2 : 1);
  const std::size_t even_block = divide_up(divide_up(call.count, result.segments), blocks_across);
  result.block_elements = call.pairwise           ? longest_block
                          : even_block < multiple ? even_block
                                                  : round_up(even_block, multiple);
  result.segment_bytes = std::min(call.count, result.block_elements * blocks_across) * call.element_size;
}

// Takes the candidate that the cost model prices lowest, and the first listed in a tie.
[[gnu::noinline]] inline plan select_schedule(const call_shape& call, const comm_topology& topology,
                                              std::span<const schedule_algorithm> candidates) {
  plan result;
  const algorithm requested = call.pairwise ? algorithm::direct : requested_algorithm(call, topology);
  const participant_list& hosts = topology.groups(call.source);
  const transport::link_costs& link = topology.all_share_memory() ? topology.shm_rings : topology.network;

  schedule_cost best_cost{};
  std::uint64_t best_time = 0;
  for (const schedule_algorithm& candidate : candidates) {
    if (is_schedule(requested) && candidate.name != requested) continue;
    const bool hierarchical = runs_hierarchically(candidate, call, topology);
    const participant_list& among = hierarchical ? hosts : topology.ranks;
    const problem_size size{among, call.kind, call.bytes(), call.partial_size / call.element_size,
                            limits_of_segments(call, among, hierarchical, link)};
    const schedule_cost cost = candidate.estimate(size);
    const std::uint64_t senders_per_link = hierarchical || hosts.count() == 1 ? 1 : hosts.largest;
    const std::uint64_t time = estimated_nanoseconds(cost, size, link, senders_per_link);
    if (result.schedule != nullptr && time >= best_time) continue;
    best_cost = cost;
    best_time = time;
    result.schedule = &candidate;
    result.rails = hierarchical ? rail_count(call, hosts) : 0;
  }

  if (result.rails == 0) {
    result.add({stage_kind::schedule});
    result.over_peer_memory =
        call.source == call_source::gpu && hosts.largest > 1 && !may_be_host_value(call, topology);
  } else if (call.source == call_source::gpu) {
    add_island_stages(result, call.kind);
  } else {
    add_hierarchical_stages(result, call.kind);
  }
  cut_into_segments(result, call, best_cost);
  return result;
}

// Calls on host memory

// On a large host these are quicker if each locality group works alone first.
inline bool gains_from_groups(const call_shape& call, const comm_topology& topology) {
  if (!topology.locality_groups) return false;
  if (call.kind != collective::reduce_scatter) return call.kind <= collective::reduce;
  return topology.locality_groups->smallest == topology.locality_groups->largest &&
         call.bytes() >= thresholds::min_hierarchical_share_bytes;
}

inline bool goes_up_tree(collective kind, const comm_topology& topology) {
  return topology.size() > largest_flat_host &&
         (kind == collective::barrier || kind == collective::allreduce || kind == collective::reduce);
}

// The stage for a small call among ranks that all share memory, if it does not go up the tree.
constexpr stage_kind small_call_stage(collective kind) {
  return kind == collective::broadcast ? stage_kind::shm_broadcast : stage_kind::shm_one_shot;
}

// A message has the link's full length once it is encoded, and holds whole blocks of the codec.
inline plan select_compressed(const call_shape& call, const comm_topology& topology) {
  static constexpr schedule_algorithm compressed{algorithm::direct, compressed_allreduce, estimates::direct_allreduce};
  const bool hierarchical = topology.is_hierarchical(call_source::host);
  const auto blocks = static_cast<std::size_t>(hierarchical ? topology.hosts.count() : topology.size());
  plan result{
      .schedule = &compressed, .codec = call.codec, .rails = hierarchical ? rail_count(call, topology.hosts) : 0};
  if (hierarchical) {
    add_hierarchical_stages(result, call.kind);
  } else {
    result.add({stage_kind::schedule});
  }
  // Scratch holds a host's sum, and three encoded copies of it.
  const std::size_t encoded = encoded_bytes(call.codec, codec_block_elements);
  const std::size_t fitting =
      max_scratch_bytes / result.depth / blocks / ((codec_block_elements * sizeof(float)) + (3 * encoded));
  const std::size_t longest =
      codec_block_elements * std::max<std::size_t>(std::min(topology.network.full_message_bytes / encoded, fitting), 1);
  const std::size_t across = blocks * std::max<std::size_t>(result.rails, 1);
  result.segments = std::max<std::size_t>(divide_up(call.count, longest * across), 1);
  result.block_elements = round_up(divide_up(divide_up(call.count, result.segments), across), codec_block_elements);
  result.segment_bytes = std::min(call.count, result.block_elements * across) * call.element_size;
  return result;
}

// The root of a reduce on two ranks reads no more in one shot than in two, whatever the length. Two-shot gains only if
// the other rank can write into the root's output.
inline bool prefers_one_shot(const call_shape& call, const comm_topology& topology) {
  if (call.kind == collective::reduce && topology.size() == 2 && !call.has_allocations) return true;
  return call.bytes() <= thresholds::max_one_shot_bytes(call.kind, topology);
}

inline plan select_on_host(const call_shape& call, const comm_topology& topology,
                           std::span<const schedule_algorithm> candidates) {
  if (call.codec != codec::none && topology.hosts.count() > 1) return select_compressed(call, topology);
  const algorithm requested = requested_algorithm(call, topology);
  if (!topology.all_share_memory() || is_schedule(requested)) return select_schedule(call, topology, candidates);

  const bool automatic = requested == algorithm::automatic;
  const bool small = automatic ? prefers_one_shot(call, topology) : requested == algorithm::one_shot;
  const bool is_scan = call.kind == collective::scan || call.kind == collective::exscan;
  const bool needs_schedule =
      (automatic && gains_from_groups(call, topology)) ||
      (automatic && is_scan && !small && topology.size() > thresholds::max_shm_scan_ranks) ||
      (traits_of(call.kind).reduces && call.element_size > thresholds::max_shm_element_bytes(topology));

  plan result{.segment_bytes = call.bytes()};
  if (automatic && goes_up_tree(call.kind, topology) && call.count * call.partial_size <= max_tree_bytes) {
    result.add({stage_kind::shm_tree});
  } else if (needs_schedule) {
    result = select_schedule(call, topology, candidates);
  } else if (!small && (call.kind == collective::allreduce || call.kind == collective::reduce)) {
    result.add({stage_kind::shm_two_shot});
  } else {
    result.add({small_call_stage(call.kind)});
  }
  return result;
}

// Calls on GPU memory

// A rank reads its peers' inputs while it writes its output, which rules out the calls that may do both to the same
// bytes. And in a reduce only the root has a place for a slice of the result.
inline bool can_be_zero_copy_on_gpu(const call_shape& call) {
  const bool suits = call.kind == collective::allreduce || call.kind == collective::broadcast ||
                     call.kind == collective::reduce_scatter || call.kind == collective::allgather;
  return suits && call.has_allocations && call.bytes() >= thresholds::gpu_step_bytes;
}

inline plan select_gpu_kernel(const call_shape& call, int ranks, const gpu_topology& gpu, algorithm forced) {
  const auto n = static_cast<std::size_t>(ranks);
  const bool small = needs_shared_memory(forced) ? forced == algorithm::one_shot
                                                 : call.bytes() * (n - 1) <= thresholds::gpu_step_bytes;
  const bool long_broadcast = call.kind == collective::broadcast && n > 2 && call.bytes() > thresholds::gpu_step_bytes;

  plan result{.block_bytes = call.bytes()};
  std::size_t cell_bytes = gpu.peer_cell_bytes;
  if (call.kind == collective::allreduce && small) {
    result.add({stage_kind::gpu_one_shot});
    cell_bytes = gpu.one_shot_cell_bytes;
  } else if (call.kind == collective::allreduce || call.kind == collective::reduce || long_broadcast) {
    result.add({stage_kind::gpu_two_shot});
    result.block_bytes = round_up(divide_up(call.bytes(), n), gpu_pack_bytes);
  } else {
    result.add({stage_kind::gpu_exchange});
  }
  result.segment_bytes = std::clamp(std::bit_ceil(divide_up(result.block_bytes, gpu.peer_channels)),
                                    thresholds::min_gpu_segment_bytes, cell_bytes);
  result.segments = std::max<std::size_t>(divide_up(result.block_bytes, result.segment_bytes), 1);
  result.channels = static_cast<unsigned>(std::min<std::size_t>(result.segments, gpu.peer_channels));
  return result;
}

// A peer kernel must know the longest share of all ranks, which in a pairwise call no rank does.
inline plan select_on_gpu(const call_shape& call, const comm_topology& topology,
                          std::span<const schedule_algorithm> candidates) {
  const bool one_kernel =
      topology.gpu.peer_channels != 0 && !call.pairwise && !is_schedule(forced_algorithm(call, topology));
  plan result = one_kernel ? select_gpu_kernel(call, topology.size(), topology.gpu, topology.forced.allreduce)
                           : select_schedule(call, topology, candidates);
  result.tries_zero_copy = can_be_zero_copy_on_gpu(call) &&
                           (result.rails != 0 || (one_kernel && result.first() != stage_kind::gpu_one_shot));
  return result;
}

// The selector

// `candidates` are the collective's schedules. The caller passes them so that a program compiles only those of the
// collectives that it calls.
inline plan select_plan(const call_shape& call, const comm_topology& topology,
                        std::span<const schedule_algorithm> candidates) {
  if (topology.size() == 1) {
    plan copy{.segment_bytes = call.bytes()};
    copy.add({stage_kind::copy_local});
    return copy;
  }
  return call.source == call_source::host ? select_on_host(call, topology, candidates)
                                          : select_on_gpu(call, topology, candidates);
}

// If a call on host memory and each of its elements have fewer bytes than this, its plan is `small_call_stage` alone.
// Such a call takes about as long as a few cache misses, so it runs that stage without looking its plan up.
inline std::size_t small_call_limit(collective kind, const comm_topology& topology) {
  const bool tuned = std::ranges::any_of(topology.tuning_rules,
                                         [&](const tuning_rule& rule) { return rule_applies(rule, kind, topology); });
  if (topology.size() == 1 || !topology.all_share_memory() || topology.mixes_devices || topology.forced.any() ||
      tuned || topology.size() > largest_flat_host)
    return 0;
  constexpr std::size_t limit = thresholds::min_planned_bytes;
  if (!traits_of(kind).reduces) return limit;
  return std::min(
      {limit, thresholds::max_one_shot_bytes(kind, topology) + 1, thresholds::max_shm_element_bytes(topology) + 1});
}

// The most bytes that a buffer in a batch may have and still be fused with others. Up to there, copying it in and out
// again costs less than a call of its own.
inline std::uint64_t select_fusion_limit(const comm_topology& topology, call_source source) {
  constexpr std::uint64_t bytes_copied_per_nanosecond = 8;
  if (topology.size() == 1) return 0;
  if (source == call_source::gpu) return thresholds::max_gpu_fusion_bytes;
  if (topology.all_share_memory()) return thresholds::max_shm_fusion_bytes;
  const std::uint64_t call_ns = topology.network.latency_ns + topology.network.message_ns;
  return std::min(call_ns * bytes_copied_per_nanosecond / 2, thresholds::max_network_fusion_bytes);
}

}  // namespace rondo::detail
