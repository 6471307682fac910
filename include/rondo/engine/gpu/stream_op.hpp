// Calls on GPU buffers that return before they have run: those on a user's stream, and async ones, which use the
// communicator's own stream. The calling thread enqueues all their kernels at once, and the communicator's progress
// thread does the host's half later. The two meet only in pinned memory (device/gpu/host_flags.hpp).
//
// This is `comm.on(stream).allreduce(data)` with ranks on several hosts, where the data is staged through the host.
// The paths are under engine/, but for step 6.
//
//   calling thread
//     1  entry_points.hpp             in engine/ itself: `entry::submit` checks the arguments, and `submit_ops` in
//                                     async/request.hpp gives the call to the communicator's GPU backend
//     2  gpu/backend.hpp              passes the call to `submit_stream_op` in this file, which does steps 3 to 5
//     3  plan/selector.hpp            plans the call: copy to the host, allreduce there, copy back
//     4  async/async_queue.hpp        queues the host's half, which is `stream_op::run_host_half`
//     5  gpu/kernel_launch.hpp        enqueues the staging kernel on the stream; then the call returns
//   GPU, when the stream gets there
//     6  device/gpu/copy_kernels.hpp  the staging kernel says that it has started, and polls a FIFO for copies
//   progress thread
//     7  gpu/host_proxy.hpp           waits for that start, numbers the call, and calls `run_gpu_staged`
//     8  plan/staging.hpp             cuts the buffer into segments, and pipelines steps 9 to 11 over them
//     9  gpu/staging_copier.hpp       posts a copy to the FIFO, which brings a segment from the GPU into a pinned ring
//    10  plan/plan_runner.hpp         allreduces the segment like any host buffer: shm/leader_stages.hpp reduces within
//                                     each host, net/schedule_executor.hpp runs a schedule between the hosts through
//                                     p2p/comm_endpoint.hpp, and shm/leader_stages.hpp hands the result out
//    11  gpu/staging_copier.hpp       posts a copy of the result back to the GPU
//    12  gpu/host_proxy.hpp           tells the staging kernel to exit, and the stream goes on
//
// On one host, step 5 instead enqueues a peer kernel (gpu/peer/launch.hpp) that does the whole call, and the progress
// thread only waits for it. If the communicator fails, gpu/kernel_monitor.hpp halts the kernels, and
// gpu/stream_watchdog.hpp decides what becomes of the stream.
//
// A batch enqueues these kernels. The last one tells the host that all have ended, unless a peer kernel can do that.
//
//   | copy sends to the host | pack, collective, unpack | ... | copy receives to the GPU | signal |
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <rondo/engine/async/async_queue.hpp>
#include <rondo/engine/gpu/host_proxy.hpp>
#include <rondo/engine/gpu/send_recv.hpp>
#include <utility>
#include <vector>

namespace rondo::detail::gpu {

// One call or one batch, shared by the calling thread and the progress thread.
class stream_op {
 public:
  // Takes the collectives out of `calls`, fuses them and plans them. On a user's stream it takes the messages too.
  // `capture_id` is zero unless the stream is being captured.
  stream_op(gpu_context& gpu, call_list& calls, std::optional<stream_handle> user_stream, std::uint64_t capture_id)
      : gpu_{gpu},
        stream_{user_stream.value_or(gpu.own_stream())},
        on_user_stream_{user_stream.has_value()},
        capture_id_{capture_id},
        queued_{std::move(calls.collectives)},
        messages_{on_user_stream_ ? std::exchange(calls.messages, {}) : std::vector<p2p_pair>{}},
        bounce_{messages_} {
    calls.collectives.clear();
    const auto buffer = [&] { return gpu.fusion_buffer(in_graph()); };
    fusion{gpu.comm(), buffer, [&](fused_op op) { collectives_.emplace_back(gpu.comm(), std::move(op)); }}.run(queued_);
  }

  // Refuses whatever needs the host's half to move data, since a graph replays no host code.
  void require_capturable() const {
    comm_impl& comm = gpu_.comm();
    if (!messages_.empty()) {
      const p2p_args& first = messages_[0].send.args.sends ? messages_[0].send.args : messages_[0].receive.args;
      const std::string reason = text(first.to_string(), ": a send or receive cannot be captured in a graph");
      if (queued_.empty()) comm.reject(reason);
      comm.refuse_async(first.where, reason);
    }
    const peer_memory& peers = gpu_.peers();
    for (const planned_op& call : collectives_)
      if (call.is_staged())
        comm.refuse_async(call.op.first->where,
                          text(to_string(call.op.header, call.op.first->where),
                               ": it cannot be captured in a graph, because it passes ",
                               "through the host: ", peers.usable() ? "alltoallv always does" : peers.problem.reason));
  }

  // Makes the stream wait for the communicator's earlier calls, and an async call also for the default stream.
  void follow_earlier_work(interval timeout) const {
    if (!on_user_stream_) gpu_.order().follow_default_streams(stream_);
    if (!gpu_.order().follow_earlier_calls(stream_))
      gpu_.monitor().await_gpu({timeout}, [&] { return gpu_.monitor().idle(); });
  }

  // Gives each kernel its launch id, and the signature that its call will have when the progress thread numbers it.
  // After this the host's half must run.
  void assign_ids() {
    const auto next_id = [&] { return in_graph() ? 0 : gpu_.monitor().next_launch_id(); };
    gpu_.comm().mark_async();
    first_id_ = next_id();
    for (planned_op& call : collectives_) {
      call.launch_id = next_id();
      call.signature = gpu_.comm().predict_signature(call.op.header);
    }
    last_id_ = next_id();
    if (in_graph()) return;

    const planned_op* const last = collectives_.empty() ? nullptr : &collectives_.back();
    const bool ends_in_peer_kernel = on_user_stream_ && messages_.empty() && last != nullptr &&
                                     last->uses_peer_kernel() && last->op.unpacking.empty();
    needs_signal_ = !ends_in_peer_kernel;
    completion end{};
    end.launch_id = (ends_in_peer_kernel ? last->launch_id : last_id_) & completion::max_launch_id;
    end.channels = static_cast<std::uint8_t>(ends_in_peer_kernel ? last->stages.channels : 0);
    gpu_.monitor().expect(end, on_user_stream_);
  }

  // The calling thread's half.
  void launch_kernels() const {
    if (in_graph()) gpu_.order().follow_captured_calls(stream_, capture_id_);
    try {
      enqueue_all();
    } catch (...) {
      gpu_.monitor().stop_expecting();
      if (!in_graph()) gpu_.order().record_call(stream_);
      throw;
    }
    if (in_graph()) gpu_.order().record_captured_call(stream_, capture_id_);
  }

  // The progress thread's half. The user gets an async call's buffers back when its request ends, so even after a
  // failure its kernels must have ended first.
  void run_host_half(bool has_callback) try {
    comm_impl& comm = gpu_.comm();
    comm.guarded([&] {
      p2p_request request{comm, messages_};
      if (!messages_.empty()) {
        proxy_message_copies(gpu_, first_id_, bounce_.to_host, true);
        request.post();
      }
      for (const planned_op& call : collectives_) proxy_collective(gpu_, call);
      if (!messages_.empty()) {
        request.wait(comm.waiter().options, false);
        proxy_message_copies(gpu_, last_id_, bounce_.to_device, false);
      }
      if (needs_signal_) gpu_.monitor().await_signal(last_id_);
    });
  } catch (...) {
    if (!on_user_stream_) gpu_.monitor().await_halted(last_id_, has_callback);
    throw;
  }

 private:
  [[nodiscard]] bool in_graph() const { return capture_id_ != 0; }

  void enqueue_all() const {
    host_flags* const flags = gpu_.monitor().flags();
    if (!messages_.empty()) launch_persistent_copier(gpu_, stream_, {flags, first_id_, on_user_stream_});
    for (const planned_op& call : collectives_) launch_collective(gpu_, call, stream_, on_user_stream_, in_graph());
    if (!messages_.empty()) launch_persistent_copier(gpu_, stream_, {flags, last_id_, on_user_stream_});

    // A kernel may leave its writes in the GPU's caches, and recording an event writes those back. An async call needs
    // that before its signal, because the user may start a DMA copy of the output as soon as the request has ended.
    if (!on_user_stream_) gpu_.order().record_call(stream_);
    if (needs_signal_) gpu_.rt().launch(gpu_.rt().kernels().signal, {1, 1}, stream_, signal_args{flags, last_id_});
    if (!in_graph()) gpu_.order().record_call(stream_);
  }

  gpu_context& gpu_;
  stream_handle stream_;
  bool on_user_stream_;
  std::uint64_t capture_id_;
  std::deque<queued_call> queued_;  // owns what `collectives_` points to
  std::vector<p2p_pair> messages_;
  bounce_buffers bounce_;
  std::vector<planned_op> collectives_;
  std::uint64_t first_id_ = 0;  // of the kernel that copies the sends
  std::uint64_t last_id_ = 0;   // of the kernel that copies the receives, and of the signal
  bool needs_signal_ = false;
};

// Async sends and receives need no kernel. The sends are copied to the host now, the async queue moves the messages as
// it does for host memory, and the receives are copied to the GPU when they have arrived.
inline void stage_async_messages(gpu_context& gpu, pending_ops& ops) {
  const auto bounce = std::make_shared<bounce_buffers>(stage_sends(gpu, ops.calls.messages, ops.timeout));
  ops.delivery = [&gpu, bounce, timeout = ops.timeout] {
    copy_messages(gpu, bounce->to_device, {.timeout = timeout, .background = os::thread::is_rondo_thread});
  };
}

// Without a `user_stream` the calls are async.
inline void submit_stream_op(gpu_context& gpu, const std::shared_ptr<pending_ops>& ops,
                             std::optional<stream_handle> user_stream) {
  comm_impl& comm = gpu.comm();
  const device_guard selected = gpu.select_device();
  const bool has_messages = !ops->calls.messages.empty();
  std::uint64_t capture_id = 0;
  if (user_stream) {
    comm.guarded([&] { capture_id = gpu.rt().capture_id(*user_stream); });
  } else {
    require_default_stream(gpu, ops->calls.collectives, ops->calls.messages);
  }
  const auto queue = async_queue::of(comm);
  if (!user_stream && has_messages) {
    stage_async_messages(gpu, *ops);
    if (ops->calls.collectives.empty()) return queue->submit(ops);
  }

  const auto op = std::make_shared<stream_op>(gpu, ops->calls, user_stream, capture_id);
  if (capture_id != 0) {
    op->require_capturable();
    gpu.captured = true;
  } else {
    comm.guarded([&] { op->follow_earlier_work(ops->timeout); });
  }
  gpu.messages_on_stream |= user_stream && has_messages;
  ops->device_work = [op, has_callback = static_cast<bool>(ops->on_completion)] { op->run_host_half(has_callback); };
  op->assign_ids();

  // Queue the host's half before launching. A launch blocks when the GPU's queue is full, and only the progress thread
  // can let earlier kernels finish.
  queue->submit(ops);
  comm.guarded([&] { op->launch_kernels(); });
}

// Waits for all work on a user's stream. It has no timeout of its own, since the work is the user's, and each of
// rondo's calls among it has one. It also throws the failure of any other communicator of the job that holds up a
// stream; otherwise the wait would last until that one stopped the GPU.
inline void synchronize_stream(gpu_context& gpu, stream_handle stream) {
  comm_impl& comm = gpu.comm();
  comm.check_with_device();
  const device_guard selected = gpu.select_device();
  if (gpu.rt().capture_id(stream) != 0) comm.reject("synchronize: the stream is being captured");
  std::optional<error> other_failure;
  comm.guarded([&] {
    const auto ended = [&] { return other_failure || comm.state()->health.failed() || gpu.rt().finished(stream); };
    gpu.monitor().await_gpu({never}, ended, [&] { other_failure = gpu.monitor().watchdog().take_error(); });
  });
  comm.check();
  if (other_failure) throw error{*other_failure};
}

}  // namespace rondo::detail::gpu
