// How kernels stop, and the two one-thread kernels that only set a word.
#pragma once

#include <cstdint>
#include <rondo/device/gpu/kernel_args.hpp>
#include <rondo/device/gpu/vendor.hpp>

namespace rondo::detail::gpu {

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
  V::store_release(args.word, args.value);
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
