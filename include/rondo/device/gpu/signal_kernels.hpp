// How kernels wait and how they stop, and the two one-thread kernels that only set a word.
#pragma once

#include <cstdint>
#include <rondo/device/gpu/kernel_args.hpp>
#include <rondo/device/gpu/vendor.hpp>

namespace rondo::detail::gpu {

// Every wait in a kernel. It returns false if `should_stop` came true before `ready`. That is seldom asked, because it
// reads host memory across the bus.
template <class V, class Ready, class ShouldStop>
RONDO_ON_GPU bool spin(Ready ready, ShouldStop should_stop) {
  RONDO_ROLLED
  for (unsigned polls = 1; !ready(); ++polls) {
    if (polls % 256 == 0 && should_stop()) return false;
    V::pause();
  }
  return true;
}

// How a failed kernel on a user's stream ends. Later work on the stream would read a wrong output, so the kernel keeps
// running until the host says that the program has been given the error, or tells it to stop the GPU.
template <class V>
RONDO_ON_GPU void hold_stream(host_flags* host) {
  if (V::thread() != 0) return;
  V::store_relaxed(&host->holding, 1);
  RONDO_ROLLED
  while (V::load_relaxed(&host->hold) == hold_state::undecided) V::pause();
  if (V::load_relaxed(&host->hold) == hold_state::trap) V::trap();
}

// Tells the host that all earlier work on the stream has ended.
template <class V>
RONDO_KERNEL signal_kernel(RONDO_ARGUMENT signal_args args) {
  V::store_release(&args.host->drained, args.launch_id);
}

// Locks or unlocks the fusion buffer that a communicator's graphs share. It never waits: finding the buffer locked
// means that the user runs two graphs at once, which is an error.
template <class V>
RONDO_KERNEL graph_lock_kernel(RONDO_ARGUMENT graph_lock_args args) {
  if (V::exchange(args.word, args.lock ? 1 : 0) == 0 || !args.lock) return;
  V::store_relaxed(&args.host->error_word, kernel_error::overlap | kernel_error::in_graph);
  hold_stream<V>(args.host);
}

}  // namespace rondo::detail::gpu
