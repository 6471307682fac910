// Blocking collectives on GPU buffers. The calling thread launches their kernels on the communicator's own stream and
// does the host's half too, so it may call the GPU runtime throughout.
#pragma once

#include <deque>
#include <rondo/engine/gpu/call_checks.hpp>
#include <rondo/engine/gpu/kernel_launch.hpp>
#include <rondo/engine/gpu/teardown.hpp>

namespace rondo::detail::gpu {

// Runs one collective's plan. Its last copies may still be on the stream when this returns.
inline void run_stages(gpu_context& gpu, fused_op fused) {
  comm_impl& comm = gpu.comm();
  planned_op call{comm, std::move(fused)};
  const fused_op& op = call.op;
  stream_handle stream = gpu.own_stream();
  comm.perform(op.header, op.first->where, op.args.all_bytes(comm.size()), [&] {
    call.launch_id = gpu.monitor().next_launch_id();
    call.signature = comm.state()->calls.current().signature;
    launch_copies(gpu, op.packing, stream);
    if (!call.is_staged()) {
      launch_first_stage(gpu, call, stream, false);
    } else if (call.stages.has(stage_kind::gpu_direct_call) && gpu.direct().accepts_buffers(op.args)) {
      gpu.direct().run(op.args);
    } else {
      comm.plans().run_gpu_staged(op.args, gpu.copier().with_kernel_per_copy(stream));
    }
    if (call.uses_peer_kernel()) {
      const auto throw_on_fault = [&] { std::ignore = gpu.rt().finished(stream); };
      gpu.monitor().await_peer_kernel(call.launch_id, call.stages.channels, throw_on_fault);
    }
    launch_copies(gpu, op.unpacking, stream);
  });
}

// Runs `collectives` after the default stream's work, and waits for their kernels. The communicator's earlier calls
// must have ended. The user gets the buffers back on return, so even after a failure the kernels must have ended first.
void run_and_wait(gpu_context& gpu, auto collectives) {
  comm_impl& comm = gpu.comm();
  const device_guard selected = gpu.select_device();
  check_kernel_error(gpu);
  try {
    comm.guarded([&] {
      gpu.await_stream(gpu.order().join_default_streams(), comm.waiter().options);
      collectives();
      gpu.rt().synchronize(gpu.own_stream());
    });
  } catch (...) {
    halt_and_wait(gpu, false);
    throw;
  }
}

inline void run_blocking(gpu_context& gpu, const queued_call& call) {
  if (const arg_error bad = check_default_stream(gpu)) gpu.comm().refuse(call.header, call.where, explain(bad));
  run_and_wait(gpu, [&] { run_stages(gpu, {&call}); });
}

// A call on a single value, such as `allreduce(1.0)`, runs on the host and launches nothing. Where calls on buffers
// take peer kernels, it cannot pair up with such a call on another rank, so its signature says which of the two it is.
inline void run_on_host_value(gpu_context& gpu, queued_call& call) {
  comm_impl& comm = gpu.comm();
  check_kernel_error(gpu);
  if (gpu.peers().usable()) call.header.variant = call_variant::host_value;
  comm.perform(call.header, call.where, call.args.all_bytes(comm.size()), [&] { call.dispatch(comm, call.args); });
}

inline void run_blocking_batch(gpu_context& gpu, const std::deque<queued_call>& calls) {
  require_default_stream(gpu, calls, {});
  run_and_wait(gpu, [&] {
    const auto buffer = [&] { return gpu.fusion_buffer(false); };
    fusion{gpu.comm(), buffer, [&](fused_op op) { run_stages(gpu, std::move(op)); }}.run(calls);
  });
}

// The communicator's `allocate`. Ranks with host memory may share theirs, so this rank takes part in that too, with no
// elements.
inline os::mapping allocate_array(gpu_context& gpu, const call_header& header, std::uint64_t count,
                                  std::source_location where) {
  comm_impl& comm = gpu.comm();
  comm.check();  // first, because allocating would wait for a stream that a failed kernel holds up
  const device_guard selected = gpu.select_device();
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(std::max<std::uint64_t>(count, 1), header.element_size, &bytes)) bytes = SIZE_MAX;
  os::mapping memory;
  try {
    memory = gpu.pool().allocate(memory_kind::ordinary, bytes, true);
  } catch (const error& refusal) {
    comm.refuse(header, where,
                text("GPU ", gpu.device(), " has no room for ", count, " elements: ", refusal.message()));
  }
  comm.guarded([&] {
    gpu.rt().clear(memory.get(), bytes, gpu.own_stream());
    gpu.rt().synchronize(gpu.own_stream());
  });
  std::ignore = comm.allocate(header, 0, where);
  return memory;
}

}  // namespace rondo::detail::gpu
