// The host's half of a collective whose kernels have been enqueued, or are about to be. The progress thread runs it,
// and the replay thread does so again at each launch of a graph. Neither calls the GPU runtime.
#pragma once

#include <optional>
#include <rondo/engine/gpu/kernel_launch.hpp>

namespace rondo::detail::gpu {

// The call begins only when its kernel starts. Until then the stream is still busy with the user's earlier work, so
// this rank has not made the call, and no peer is late for it. A call that is being captured only takes its number.
inline void run_host_half(gpu_context& gpu, const planned_op& call) {
  comm_impl& comm = gpu.comm();
  const fused_op& op = call.op;
  const bool proxied = call.launch_id != 0 && call.uses_proxy();
  const bool over_peers = call.launch_id != 0 && call.uses_peer_kernel();
  if (proxied)
    gpu.monitor().await_gpu(comm.waiter().options, [&] { return gpu.proxy().first_queue().started() == call.token; });
  if (over_peers) gpu.monitor().await_start(call.launch_id);
  comm.perform(op.header, op.first->where, op.args.all_bytes(comm.size()), [&] {
    if (over_peers) gpu.monitor().await_peer_kernel(call.launch_id, call.stages.channels);
    if (!proxied) return;
    if (const auto broken = gpu.proxy().run(call.call, call_context::of(comm)))
      throw_failure_of(*broken, op.args, comm.waiter());
  });
}

// A replay has no number, so the control threads cannot say who is late. It blames the rank whose message it awaits,
// and its messages keep the signature that the call had when it was captured.
inline void replay_host_half(gpu_context& gpu, const planned_op& call) {
  const comm_impl& comm = gpu.comm();
  const comm_state& state = *comm.state();
  int awaited = -1;
  peer_left_check probe;
  bool had_left = false;
  wait_deadline deadline{comm.job()->config, comm.job()->config.timeout};
  wait_context waiter = comm.make_waiter({.timeout = never, .background = true});
  waiter.on_stall = [&](interval waited) {
    if (awaited < 0 || !probe.due()) return;
    const bool has_left = waiter.probe_left(awaited);
    if (std::exchange(had_left, has_left) && has_left) waiter.fail({graph_errors::left(state, {awaited}, waited)});
    const auto diagnose = [&](interval length) {
      return stall_report{.timeout = graph_errors::late(state, {awaited}, length)};
    };
    if (const std::optional<error> timeout = deadline.check(waited, diagnose)) waiter.fail({*timeout});
  };
  const auto broken = gpu.proxy().run(call.call, {waiter, call.sequence, tag_bits::in_graph, &awaited});
  if (!broken) return;
  const int peer = state.find(broken->peer);
  if (broken->state == transport::transfer::status::lost) waiter.throw_peer_lost(peer, broken->cause);
  waiter.fail({graph_errors::mismatch(waiter, peer)});
}

}  // namespace rondo::detail::gpu
