// Words in pinned memory through which a communicator's kernels and host threads signal each other, so that waiting
// for a kernel needs no call to the GPU runtime.
//
// Each kernel that the host will wait for gets a launch id, counting from 1. A kernel that is captured in a graph has
// the id 0, because no host thread waits for a replay.
#pragma once

#include <atomic>
#include <cstdint>
#include <rondo/device/gpu/types.hpp>

namespace rondo::detail::gpu {

inline constexpr unsigned max_peers = 16;
inline constexpr unsigned max_channels = 32;

// The bits of `host_flags::error_word`, which says why a kernel gave up by itself.
struct kernel_error {
  static constexpr std::uint64_t peer = 0xff;         // the mask of the peer's place in its island, in a mismatch
  static constexpr std::uint64_t mismatch = 1 << 8;   // the peer's signature differs
  static constexpr std::uint64_t overlap = 1 << 9;    // two calls of the communicator ran at once
  static constexpr std::uint64_t in_graph = 1 << 10;  // a graph launched the kernel
};

// A flag that one GPU sets on another holds the call's signature, and below it enough of the step's number to tell it
// from the step before last.
struct peer_flag {
  static constexpr std::uint64_t step_bits = 8, step_mask = (1 << step_bits) - 1;
};

// What the host has decided for a user's stream that a failed kernel is holding up.
struct hold_state {
  static constexpr std::uint64_t undecided = 0, release = 1, trap = 2;
};

struct host_flags {
  // The host writes these.
  alignas(128) std::uint64_t halt;  // nonzero ends every wait in a kernel, for good
  std::uint64_t hold;               // a `hold_state`

  // Kernels write these.
  alignas(128) std::uint64_t started;  // the id of the last peer kernel that has started
  std::uint64_t drained;               // all work before this id has ended, whether it succeeded or not
  std::uint64_t default_stream;        // how many async messages have had the default stream's earlier work end
  std::uint64_t error_word;            // a `kernel_error`, or zero
  std::uint64_t holding;               // nonzero once a failed kernel holds up its stream
  array<std::uint64_t, max_channels> succeeded;  // the last id that each channel has finished; stored with release
  array<std::uint64_t, max_peers> awaited;       // the step that a kernel in a graph has long awaited of a peer, or 0
};

// How the host reads a word that a kernel writes.
inline std::uint64_t load_flag(std::uint64_t& word) { return std::atomic_ref{word}.load(std::memory_order_acquire); }

// Tells a kernel where and under which id to report to the host.
struct launch_context {
  host_flags* host;
  std::uint64_t* failed;  // a word on the GPU; a kernel that gives up sets it, so that no later one passes on bad data
  std::uint64_t launch_id;
  bool on_user_stream;  // so after a failure the kernel must hold up the stream
};

}  // namespace rondo::detail::gpu
