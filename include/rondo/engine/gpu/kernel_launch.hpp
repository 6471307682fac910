// The GPU's half of a collective: which kernels the calling thread enqueues for it. host_proxy.hpp has the other half.
#pragma once

#include <cstdint>
#include <rondo/engine/gpu/context.hpp>
#include <span>

namespace rondo::detail::gpu {

// A collective with its plan, and the numbers that tie its two halves together.
struct planned_op {
  planned_op(const comm_impl& comm, fused_op fused)
      : op{std::move(fused)}, stages{comm.plans().select_for_gpu(op.args)} {}

  [[nodiscard]] bool uses_peer_kernel() const { return is_peer_kernel(stages.first()); }
  [[nodiscard]] bool is_staged() const { return stages.first() == stage_kind::copy_to_host; }

  fused_op op;
  plan stages;
  std::uint64_t launch_id = 0;  // stays zero in a graph
  std::uint64_t signature = 0;
};

inline void launch_copies(const gpu_context& gpu, std::span<const copy_args> copies, stream_handle stream) {
  launch_copies(gpu.rt(), copies, gpu.block_threads(), stream);
}

// The kernel copies whatever the host half posts to it, until that ends it.
inline void launch_persistent_copier(gpu_context& gpu, stream_handle stream, const launch_context& launch) {
  const peer_memory& peers = gpu.peers();
  gpu.copier().launch_kernel(stream, launch,
                             peers.usable() ? peers.buffers[static_cast<std::size_t>(peers.rank)].get() : nullptr);
}

// Enqueues the kernel for the first stage of the plan.
inline void launch_first_stage(gpu_context& gpu, const planned_op& call, stream_handle stream, bool on_user_stream) {
  const coll_args& args = call.op.args;
  const launch_context launch{gpu.monitor().flags(), call.launch_id, on_user_stream};
  if (call.uses_peer_kernel()) {
    launch_peer_kernel(gpu.rt(), gpu.peers(), args, call.stages, stream, launch, call.signature);
  } else if (call.is_staged()) {
    launch_persistent_copier(gpu, stream, launch);
  } else if (const chunk input = args.input(0); args.kind != collective::exscan && input.data != args.out) {
    const copy_args whole{args.out, input.data, input.count * args.element_size};  // a communicator of one rank
    launch_copies(gpu, {&whole, 1}, stream);
  }
}

// Enqueues all kernels of a collective that does not block. If it is fused from a batch's small calls, one kernel packs
// their buffers before it and another unpacks them after it. Nothing orders one graph with another, so in a graph all
// that happens under the fusion buffer's lock.
inline void launch_collective(gpu_context& gpu, const planned_op& call, stream_handle stream, bool on_user_stream,
                              bool in_graph) {
  const auto set_lock = [&](bool lock) {
    if (!in_graph || call.op.header.variant != call_variant::fused) return;
    gpu.rt().launch(gpu.rt().kernels().graph_lock, {1, 1}, stream,
                    graph_lock_args{gpu.graph_lock_word(), lock, gpu.monitor().flags()});
  };
  set_lock(true);
  launch_copies(gpu, call.op.packing, stream);
  launch_first_stage(gpu, call, stream, on_user_stream);
  launch_copies(gpu, call.op.unpacking, stream);
  set_lock(false);
}

}  // namespace rondo::detail::gpu
