// Blocking collectives on GPU buffers. The calling thread launches a peer kernel on the communicator's own stream, and
// asks the runtime about faults while it waits. The proxy must not do that, so a call that needs it runs as an async
// call.
#pragma once

#include <algorithm>
#include <deque>
#include <rondo/engine/async/request.hpp>
#include <rondo/engine/gpu/call_checks.hpp>
#include <rondo/engine/gpu/kernel_launch.hpp>
#include <rondo/engine/gpu/teardown.hpp>

namespace rondo::detail::gpu {

// The last copies may still be on the stream when this returns.
inline void run_without_proxy(gpu_context& gpu, planned_op call) {
  comm_impl& comm = gpu.comm();
  const fused_op& op = call.op;
  stream_handle stream = gpu.own_stream();
  comm.perform(op.header, op.first->where, op.args.all_bytes(comm.size()), [&] {
    call.launch_id = gpu.monitor().next_launch_id();
    call.sequence = comm.state()->calls.current();
    launch_copies(gpu, op.packing, stream);
    launch_plan(gpu, call, stream, false);
    if (call.uses_peer_kernel()) {
      const auto throw_on_fault = [&] { std::ignore = gpu.rt().finished(stream); };
      gpu.monitor().await_peer_kernel(call.launch_id, call.stages.channels, throw_on_fault);
    }
    launch_copies(gpu, op.unpacking, stream);
  });
}

// Runs the calls after the default stream's work, and waits for their kernels. The communicator's earlier calls must
// have ended. The user gets the buffers back on return, so even after a failure the kernels must have ended first.
inline void run_blocking(gpu_context& gpu, std::deque<queued_call>& calls) {
  comm_impl& comm = gpu.comm();
  const device_guard selected = gpu.select_device();
  const wait_options options = comm.waiter().options;
  check_kernel_error(gpu);
  const bool needs_proxy = std::ranges::any_of(
      calls, [&](const queued_call& call) { return plan_of(gpu, call.args).has(stage_kind::schedule); });
  try {
    comm.guarded([&] {
      gpu.await_stream(gpu.order().join_default_streams(), options);
      if (needs_proxy) return;
      fuse_on_gpu(gpu, calls, false, [&](planned_op call) { run_without_proxy(gpu, std::move(call)); });
      gpu.rt().synchronize(gpu.own_stream());
    });
  } catch (...) {
    halt_and_wait(gpu, false);
    throw;
  }
  if (!needs_proxy) return;
  submit_and_wait(comm, options.timeout, true, {std::move(calls), {}});
  comm.drain_async();
}

inline void run_blocking(gpu_context& gpu, queued_call& call) {
  std::deque<queued_call> one;
  one.push_back(std::move(call));
  run_blocking(gpu, one);
}

// A call on a single value, such as `allreduce(1.0)`, runs on the host and launches nothing. But CPU ranks take a long
// value for a buffer, and expect an island's part of the plan. So among them it is broadcast as one, from GPU
// memory.
inline void run_on_host_value(gpu_context& gpu, queued_call& call) {
  comm_impl& comm = gpu.comm();
  check_kernel_error(gpu);
  const comm_topology& topology = comm.plans().topology();
  if (!topology.mixes_devices || may_be_host_value(shape_of(gpu, call.args), topology))
    return comm.perform(call.header, call.where, call.args.all_bytes(comm.size()),
                        [&] { call.dispatch(comm, call.args); });

  const device_guard selected = gpu.select_device();
  const std::size_t bytes = call.args.bytes();
  const auto copy = [&](void* to, const void* from) {
    gpu.rt().copy(to, from, bytes, gpu.own_stream());
    gpu.rt().synchronize(gpu.own_stream());
  };
  os::mapping on_gpu{os::mapping{}, gpu.fusion_buffer(false)};
  std::byte* const value = call.args.out;
  comm.guarded([&] {
    if (bytes > max_fused_bytes) on_gpu = gpu.pool().allocate(memory_kind::ordinary, bytes, true);
    copy(on_gpu.get(), value);
  });
  call.args.out = on_gpu.get();
  if (call.args.in != nullptr) call.args.in = on_gpu.get();
  run_blocking(gpu, call);
  comm.guarded([&] { copy(value, on_gpu.get()); });
}

// The communicator's `allocate`. Ranks with host memory may share theirs, so this rank takes part in that too, with no
// elements. An array that is too short for a zero-copy call is not worth a block that peers can map.
inline os::mapping allocate_array(gpu_context& gpu, const call_header& header, std::uint64_t count,
                                  std::source_location where) {
  comm_impl& comm = gpu.comm();
  comm.check();  // first, because allocating would wait for a stream that a failed kernel holds up
  const device_guard selected = gpu.select_device();
  const island& group = gpu.peers().group;
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(std::max<std::uint64_t>(count, 1), header.element_size, &bytes)) bytes = SIZE_MAX;
  const bool shares = gpu.may_share_arrays() && bytes >= thresholds::gpu_step_bytes && bytes <= SIZE_MAX / 2;
  os::mapping memory;
  try {
    memory = shares ? allocate_for(group, gpu.rt(), memory_kind::coherent, bytes)
                    : gpu.pool().allocate(memory_kind::ordinary, bytes, true);
  } catch (const error& refusal) {
    comm.refuse(header, where,
                text("GPU ", gpu.device(), " has no room for ", count, " elements: ", refusal.message()));
  }
  comm.guarded([&] {
    gpu.rt().clear(memory.get(), bytes, gpu.own_stream());
    gpu.rt().synchronize(gpu.own_stream());
  });
  std::ignore = comm.allocate(header, 0, where, [&] {
    if (!gpu.may_share_arrays()) return;
    shared_buffers shared = share_among(comm, group, gpu.rt(), shares ? memory : nullptr);
    if (!shared.problem) memory = gpu.arrays().add(std::move(shared.buffers), group.me, bytes);
  });
  return memory;
}

}  // namespace rondo::detail::gpu
