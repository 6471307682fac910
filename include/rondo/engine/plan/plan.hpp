// A plan says how one collective call runs: a short list of stages, and how the call is cut into segments.
//
// It is plain data with no pointer to a buffer, and ranks whose buffers lie in the same kind of memory get the same
// one. selector.hpp makes plans, and plan_runner.hpp runs them. Three plans for an allreduce:
//
//   one host        shm_two_shot
//   several hosts   shm_reduce_to_leaders, schedule, shm_copy_from_leaders
//   GPUs of those   gpu_reduce_to_leaders, schedule, gpu_copy_from_leaders
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <rondo/core/codec.hpp>
#include <rondo/schedule/cost_model.hpp>
#include <span>

namespace rondo::detail {

enum class stage_kind : std::uint8_t {
  copy_local,  // from the input to the output, in a communicator of one

  shm_one_shot,           // ranks post their data in shared memory once, and each reads what it needs
  shm_two_shot,           // a reduce-scatter and then a gather, in shared memory
  shm_tree,               // on a large host, blocks of ranks fold in turn, and all read the result from rank 0
  shm_broadcast,          // the root writes to shared memory, and the others read right behind it
  shm_reduce_to_leaders,  // each leader of a host folds one slice of that host's inputs
  shm_copy_from_leaders,  // a host's ranks copy the slices of the result from its leaders

  schedule,  // rounds of messages over the transport

  gpu_one_shot,  // a kernel over peer memory, in which every GPU folds all inputs
  gpu_two_shot,  // one in which GPU p folds slice p and passes it on
  gpu_exchange,  // one in which every block goes straight to the GPU that needs it

  // Over the peer memory of each island, around a schedule between the islands.
  gpu_scatter_to_leaders,  // the root gives each leader its slice
  gpu_reduce_to_leaders,
  gpu_copy_from_leaders,
};

// The ranks that run a stage. An island of GPUs counts as a host, and so does each group where one large host is
// grouped by cache or NUMA node.
enum class stage_scope : std::uint8_t { all_ranks, leaders, each_host, root_host, other_hosts };

struct stage {
  stage_kind kind = stage_kind::copy_local;
  stage_scope scope = stage_scope::all_ranks;

  bool operator==(const stage&) const = default;
};

struct plan {
  void add(stage next) { stage_list.at(stage_count++) = next; }

  [[nodiscard]] std::span<const stage> stages() const { return {stage_list.data(), stage_count}; }
  [[nodiscard]] stage_kind first() const { return stage_list[0].kind; }

  [[nodiscard]] bool has(stage_kind kind) const {
    return std::ranges::find(stages(), kind, &stage::kind) != stages().end();
  }

  std::array<stage, 3> stage_list{};
  std::size_t stage_count = 0;

  // On GPUs: before the first stage, the ranks tell each other where their buffers lie. If all come from `allocate`,
  // the call reads them there.
  bool tries_zero_copy = false;

  // A segment is so many bytes of the vector, or of every share. The last one may be shorter. The shared-memory
  // algorithms take a whole segment, and pass it through their slots in chunks of their own.
  std::size_t segments = 1, segment_bytes = 0;
  std::size_t depth = pipeline_depth;  // how many are in flight

  // The next five describe the schedule stage, if there is one.
  const schedule_algorithm* schedule = nullptr;
  std::size_t block_elements = 0;    // how much of each of the schedule's blocks one segment covers
  rondo::codec codec = codec::none;  // of its encoded blocks
  bool over_peer_memory = false;     // a message between the GPUs of one island goes by their link
  // Zero if the schedule's participants are single ranks. Otherwise they are hosts, and the first `rails` ranks of each
  // host are its leaders: leader i runs the schedule on slice i of every segment, with leader i of the other hosts.
  std::size_t rails = 0;

  // The next two describe the GPU kernel, if there is one. Its segments are those of a block.
  std::size_t block_bytes = 0;  // the most that any GPU sends to one peer
  unsigned channels = 0;        // thread blocks, which take the segments in turn
};

// The most that goes up the tree, counted as a partial result.
inline constexpr std::size_t max_tree_bytes = 8 << 10;

// A GPU has fixed memory for each segment in flight, which bounds a plan's segments.
struct gpu_segment_memory {
  static constexpr std::size_t scratch_bytes = 4 << 20;  // for the schedule
  static constexpr std::size_t slice_bytes = 2 << 20;    // for one rail's part of the input, and again of the output
  static constexpr std::size_t inbox_bytes = 8 << 20;    // for a slice from each GPU of the island

  static constexpr bool holds(std::size_t slice, std::size_t scratch) {
    return slice <= slice_bytes && scratch <= scratch_bytes;
  }

  static constexpr std::size_t inbox_slot_bytes(std::size_t members) {
    return std::min(slice_bytes, inbox_bytes / members / 256 * 256);
  }
};

// What a GPU thread loads at once. No element on a GPU is wider.
inline constexpr std::size_t gpu_pack_bytes = 16;

}  // namespace rondo::detail
