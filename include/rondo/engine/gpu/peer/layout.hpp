// What lies where in a rank's peer buffer: the GPU memory that its island's other ranks map, and its adapter reads.
//
//   | flags | lane 0 | lane 1 | eager messages | message slots | inboxes, or the peer kernels' channels |
//
//   lane:  | the schedule's scratch | input that is being sent | output that is being sent or received |
//
// A lane holds one segment of a call that goes through the proxy. A rank that is an island by itself has only the
// lanes.
#pragma once

#include <bit>
#include <cstddef>
#include <rondo/core/alignment.hpp>
#include <rondo/device/gpu/work_fifo.hpp>
#include <rondo/engine/plan/plan.hpp>

namespace rondo::detail::gpu {

struct peer_buffer_layout {
  struct flags {
    array<barrier_flags, pipeline_depth> barriers;  // by lane
    array<int, max_peers> test_words;               // which each peer writes once, at start-up
  };

  static constexpr std::size_t lanes = round_up(sizeof(flags), 4096);
  static constexpr std::size_t lane_input = gpu_segment_memory::scratch_bytes;
  static constexpr std::size_t lane_output = lane_input + gpu_segment_memory::slice_bytes;
  static constexpr std::size_t lane_bytes = lane_output + gpu_segment_memory::slice_bytes;

  static constexpr std::size_t eager = lanes + (pipeline_depth * lane_bytes);
  static constexpr std::size_t eager_bytes = 8 << 20;  // for all senders together
  static constexpr std::size_t message_slots = eager + eager_bytes;
  static constexpr std::size_t message_slot_count = 8, message_slot_bytes = 1 << 20;

  // There are two inboxes for each lane. Only an island that holds all ranks has channels, and it needs no inbox.
  static constexpr std::size_t inboxes = message_slots + (message_slot_count * message_slot_bytes);
  static constexpr std::size_t inboxes_bytes = 2 * pipeline_depth * gpu_segment_memory::inbox_bytes;
  static constexpr std::size_t channels = inboxes;

  static constexpr channel_layout channel_for(std::size_t ranks) {
    constexpr std::size_t slots_of_one_step = 512 << 10;
    const std::size_t slot_bytes = std::bit_floor(slots_of_one_step / ranks);
    return {slot_bytes, sizeof(channel_header) + (2 * ranks * ((2 * channel_layout::ll_payload_bytes) + slot_bytes))};
  }
};

}  // namespace rondo::detail::gpu
