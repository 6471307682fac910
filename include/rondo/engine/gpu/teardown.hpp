// How a communicator notices that its GPU or a kernel has failed, and how it winds down its kernels when it ends.
#pragma once

#include <exception>
#include <rondo/engine/async/async_queue.hpp>
#include <rondo/engine/gpu/context.hpp>

namespace rondo::detail::gpu {

// Fails the communicator if a kernel has reported an error. The progress thread goes first, because it knows which call
// the kernel belongs to, and so writes a better message.
inline void check_kernel_error(gpu_context& gpu) {
  comm_impl& comm = gpu.comm();
  if (!gpu.monitor().has_error() || comm.state()->health.failed()) return;
  comm.drain_async();
  comm.waiter().declare_failure(gpu.monitor().explain_error());
}

// Fails the communicator if the GPU has faulted. Any stream reports a fault, and the communicator's own is never being
// captured.
inline void check_gpu_fault(gpu_context& gpu) try {
  const device_guard selected = gpu.select_device();
  std::ignore = gpu.rt().finished(gpu.own_stream());
} catch (const error& fault) {
  gpu.comm().waiter().declare_failure({gpu.comm().state()->as_own_failure(fault)});
  gpu.monitor().stop_expecting();
}

// Whether a call on a user's stream has failed, and the program has been given no error.
inline bool has_unreported_stream_failure(const gpu_context& gpu) {
  const stream_watchdog& watchdog = gpu.monitor().watchdog();
  return gpu.comm().state()->health.failed() && (gpu.user_streams_busy() || watchdog.has_held()) &&
         !watchdog.program_knows();
}

// Halts all kernels for good, and waits for those on the communicator's own stream. With `all_streams` it also waits
// for those on users' streams. Returns whether they are known to have ended.
inline bool halt_and_wait(gpu_context& gpu, bool all_streams) noexcept try {
  gpu.monitor().halt_kernels();
  const device_guard selected = gpu.select_device();
  bool follows = !all_streams || gpu.order().follow_earlier_calls(gpu.own_stream());
  for (const stream_queue& queue : gpu.message_queues().all)
    if (all_streams && queue.is_busy()) follows &= gpu.rt().try_wait(gpu.own_stream(), queue.last_kernel.get());
  gpu.rt().synchronize(gpu.own_stream());
  return follows;
} catch (const std::exception&) {
  return false;
}

// The rest are the steps of ending a communicator, in their order.

// Only `close` does this, before its barrier, so that each rank can then free a buffer that no peer has mapped. No
// graph of the communicator may run after it.
inline void unmap_peer_buffers(gpu_context& gpu) {
  gpu.captured = false;
  if (!gpu.is_connected()) return;
  peer_memory& peers = gpu.peers();
  for (std::size_t member = 0; member < peers.buffers.size(); ++member)
    if (member != peers.group.me) peers.buffers[member].reset();
}

// Lets calls on users' streams end, each within its own timeout, and then has the watchdog release or stop the streams
// of those that have not. During unwinding or after an error the peers may never make their calls, so then the wait is
// only one second.
inline void finish_stream_calls(gpu_context& gpu) noexcept try {
  comm_impl& comm = gpu.comm();
  kernel_monitor& monitor = gpu.monitor();
  const comm_health& health = comm.state()->health;
  const bool hurried = std::uncaught_exceptions() != 0 || monitor.watchdog().program_knows();
  for (const instant start = clock::now(); gpu.user_streams_busy() && !health.failed(); os::sleep_for(1ms)) {
    if (hurried && clock::now() - start > 1s) break;
    check_gpu_fault(gpu);
  }
  if (comm.async_queue && monitor.idle() && !health.failed()) comm.async_queue->finish_collectives();
  const bool unfinished = gpu.user_streams_busy();
  if (comm.async_queue && !unfinished && !health.failed()) async_queue::of(comm)->finish_stream_messages();
  monitor.watchdog().conclude(unfinished);
  if (gpu.collective_replays().is_replaying())
    comm.abort_internally("it destroyed the communicator while a graph was running");
} catch (...) {  // from on_log
  gpu.monitor().watchdog().trap();
}

inline void stop_replays(gpu_context& gpu) {
  gpu.collective_replays().stop();
  gpu.message_replays().stop();
}

// The pool may hand the communicator's memory out again only if all kernels that touch it are known to have ended.
inline void stop_kernels(gpu_context& gpu) {
  if (!halt_and_wait(gpu, true) || gpu.captured || gpu.order().has_pending_signal()) gpu.forbid_memory_reuse();
}

}  // namespace rondo::detail::gpu
