// The host's half of a call whose kernels have been enqueued, or are about to be. The progress thread runs it.
//
// It never calls the GPU runtime. Another thread may be blocked inside the runtime, as in a free that waits for all
// kernels, and hold up every other call meanwhile. One of those kernels is waiting for this half, so that would
// deadlock.
#pragma once

#include <cstdint>
#include <rondo/engine/gpu/kernel_launch.hpp>
#include <span>

namespace rondo::detail::gpu {

// The call begins only when its kernel starts. Until then the stream is still busy with the user's earlier work, so
// this rank has not made the call, and no peer is late for it.
inline void proxy_collective(gpu_context& gpu, const planned_op& call) {
  comm_impl& comm = gpu.comm();
  const fused_op& op = call.op;
  const bool awaits_kernel = call.launch_id != 0 && (call.uses_peer_kernel() || call.is_staged());
  if (awaits_kernel) gpu.monitor().await_start(call.launch_id);
  comm.perform(op.header, op.first->where, op.args.all_bytes(comm.size()), [&] {
    if (call.is_staged()) {
      comm.plans().run_gpu_staged(op.args, gpu.copier().with_persistent_kernel());
      gpu.copier().end_persistent_kernel();
    } else if (awaits_kernel) {
      gpu.monitor().await_peer_kernel(call.launch_id, call.stages.channels);
    }
  });
}

// Has the staging kernel with that id copy messages between the GPU and their bounce buffers, and then ends it.
inline void proxy_message_copies(gpu_context& gpu, std::uint64_t launch_id, std::span<const copy_args> copies,
                                 bool to_host) {
  gpu.monitor().await_start(launch_id);
  for (const copy_args& copy : copies) gpu.copier().copy_unpinned(copy, to_host);
  gpu.copier().end_persistent_kernel();
}

}  // namespace rondo::detail::gpu
