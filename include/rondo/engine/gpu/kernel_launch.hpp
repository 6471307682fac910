// The GPU's half of a collective: which kernels the calling thread enqueues for it. host_half.hpp has the other half.
#pragma once

#include <cstdint>
#include <deque>
#include <rondo/engine/gpu/context.hpp>
#include <rondo/engine/gpu/peer/launch.hpp>
#include <span>

namespace rondo::detail::gpu {

inline call_shape shape_of(const gpu_context& gpu, const coll_args& args) {
  return call_shape::of(args, call_source::gpu, gpu.arrays().any());
}

inline plan plan_of(const gpu_context& gpu, const coll_args& args) {
  if (args.parts != nullptr) return outline_parts_plan(gpu.comm().plans().topology(), call_source::gpu);
  return select_plan(shape_of(gpu, args), gpu.comm().plans().topology(), code_of(args.kind).schedules);
}

// CPU ranks pair their calls on host memory with these, so among them there is no mark.
inline call_header marked(const gpu_context& gpu, call_header header) {
  if (!gpu.comm().plans().topology().mixes_devices) header.mark(call_variant::on_gpu);
  return header;
}

// A collective with its plan, and the numbers that tie its two halves together.
struct planned_op {
  planned_op(const gpu_context& gpu, fused_op fused)
      : op{std::move(fused)}, stages{plan_of(gpu, op.args)}, call{op.args, shape_of(gpu, op.args)} {
    const comm_impl& comm = gpu.comm();
    op.header = marked(gpu, op.header);
    if (stages.tries_zero_copy) call.arrays = find_arrays_of(gpu.arrays(), op.args, comm.size(), uses_peer_kernel());
  }

  [[nodiscard]] bool uses_peer_kernel() const { return is_peer_kernel(stages.first()); }
  [[nodiscard]] bool uses_proxy() const { return stages.has(stage_kind::schedule); }

  fused_op op;
  plan stages;
  proxied_call call;
  call_sequence sequence;
  std::uint64_t launch_id = 0;  // stays zero in a graph
  std::uint64_t token = 0;      // of its work kernel, if it has one
};

// Calls `emit` with each planned call of a batch.
void fuse_on_gpu(const gpu_context& gpu, const std::deque<queued_call>& calls, bool in_graph, auto emit) {
  const comm_impl& comm = gpu.comm();
  const auto buffer = [&] { return gpu.fusion_buffer(in_graph); };
  const auto plan_and_emit = [&](fused_op op) { emit(planned_op{gpu, std::move(op)}); };
  fusion{comm, select_fusion_limit(comm.plans().topology(), call_source::gpu), buffer, plan_and_emit}.run(calls);
}

inline void launch_copies(const gpu_context& gpu, std::span<const copy_args> copies, stream_handle stream) {
  launch_copies(gpu.rt(), copies, gpu.block_threads(), stream);
}

// The allreduce of an accumulator on a communicator of one rank.
inline void launch_lone_accumulator(const gpu_context& gpu, const fused_op& op, stream_handle stream) {
  const held_parts& parts = *op.args.parts;
  if (const parts_check check{*gpu.comm().state(), {&parts.range, 1}, parts.total, "part"}; !check.passed())
    throw check.mismatch(to_string(op.header, op.first->where));
  const operand root{op.args.in, true};
  launch_fold(gpu.rt(), op.args.fold, lone_rank_task(op.args, root), stream);
}

// Enqueues the one kernel that runs the plan.
inline void launch_plan(gpu_context& gpu, const planned_op& call, stream_handle stream, bool on_user_stream) {
  const coll_args& args = call.op.args;
  const launch_context launch = gpu.monitor().context_for(call.launch_id, on_user_stream);
  if (call.uses_peer_kernel()) {
    launch_peer_kernel(gpu.rt(), gpu.peers(), args, call.stages, call.call.arrays, stream, launch,
                       call.sequence.signature);
  } else if (call.uses_proxy()) {
    gpu.proxy().launch(args, call.stages, call.token, launch, stream);
  } else if (args.parts != nullptr) {
    launch_lone_accumulator(gpu, call.op, stream);
  } else if (args.kind != collective::exscan) {  // on a communicator of one rank
    const chunk input = args.input(0);
    const copy_args whole{args.output(0).data, input.data, input.count * args.element_size};
    if (input.data != whole.to) launch_copies(gpu, {&whole, 1}, stream);
  }
}

// Enqueues all kernels of a collective that does not block. If it is fused from a batch's small calls, one kernel packs
// their buffers before it and another unpacks them after it. Nothing orders one graph with another, so in a graph all
// that happens under the fusion buffer's lock.
inline void launch_collective(gpu_context& gpu, const planned_op& call, stream_handle stream, bool on_user_stream,
                              bool in_graph) {
  const auto set_lock = [&](bool lock) {
    if (!in_graph || !call.op.header.is(call_variant::fused)) return;
    gpu.rt().launch(gpu.rt().kernels().graph_lock, {1, 1}, stream,
                    graph_lock_args{gpu.graph_lock_word(), lock, gpu.monitor().flags()});
  };
  set_lock(true);
  launch_copies(gpu, call.op.packing, stream);
  launch_plan(gpu, call, stream, on_user_stream);
  launch_copies(gpu, call.op.unpacking, stream);
  set_lock(false);
}

}  // namespace rondo::detail::gpu
