// The pinned words through which a communicator's kernels and its host talk, with no call to the vendor.
//
// The host gives each kernel that it will wait for a ticket, counting from 1. One that is captured in a graph has none.
#pragma once

#include <cstdint>
#include <rondo/device/gpu/packs.hpp>

namespace rondo::detail::gpu {

inline constexpr unsigned max_peers = 16;
inline constexpr unsigned max_channels = 32;

// Why a kernel gave up by itself, with the peer's rank in the low byte.
struct kernel_error {
  static constexpr std::uint64_t peer = 0xff, mismatch = 1 << 8, overlap = 1 << 9, in_graph = 1 << 10;
};

// What the host has decided for a stream on which a call has failed.
struct hold_state {
  static constexpr std::uint64_t undecided = 0, release = 1, trap = 2;
};

struct host_flags {
  alignas(128) std::uint64_t halt;  // these two are the host's words; the others are the kernels'
  std::uint64_t hold;               // a `hold_state`

  alignas(128) std::uint64_t started;            // the last ticket
  std::uint64_t drained;                         // all work before this ticket has ended, well or not
  std::uint64_t error_word;                      // zero while there is none
  std::uint64_t holding;                         // a kernel that failed has begun to hold its stream
  array<std::uint64_t, max_channels> succeeded;  // each channel's last ticket; releases, which the host acquires
  array<std::uint64_t, max_peers> awaited;       // the step for which a kernel in a graph has long waited, or zero
};

// Every wait in a kernel. It is false if `hopeless` said so first, which it is seldom asked, since that crosses the
// bus.
template <class V, class Ready, class Hopeless>
RONDO_ON_GPU bool spin(Ready ready, Hopeless hopeless) {
  RONDO_ROLLED
  for (unsigned looks = 1; !ready(); ++looks) {
    if (looks % 256 == 0 && hopeless()) return false;
    V::pause();
  }
  return true;
}

// How a kernel on a user's stream ends when it has failed. Later work there would read an output that is wrong, so the
// kernel stays until the program has been given the error, or until the host has it stop the GPU.
template <class V>
RONDO_ON_GPU void hold_stream(host_flags* host) {
  if (V::thread() != 0) return;
  V::store_relaxed(&host->holding, 1);
  RONDO_ROLLED
  while (V::load_relaxed(&host->hold) == hold_state::undecided) V::pause();
  if (V::load_relaxed(&host->hold) == hold_state::trap) V::trap();
}

// Which call a kernel belongs to, for the host's side of the board.
struct launch_context {
  host_flags* host;
  std::uint64_t launch_id;  // or zero
  bool on_users_stream;
};

struct signal_args {
  host_flags* host;
  std::uint64_t launch_id;
};

template <class V>
RONDO_KERNEL signal_kernel(RONDO_ARGUMENT signal_args o) {
  V::store_release(&o.host->drained, o.launch_id);
}

struct graph_lock_args {
  std::uint64_t* word;
  bool takes;  // or leaves
  host_flags* host;
};

template <class V>
RONDO_KERNEL graph_lock_kernel(RONDO_ARGUMENT graph_lock_args o) {
  if (V::exchange(o.word, o.takes ? 1 : 0) == 0 || !o.takes) return;
  V::store_relaxed(&o.host->error_word, kernel_error::overlap | kernel_error::in_graph);
  hold_stream<V>(o.host);
}

}  // namespace rondo::detail::gpu
