// Calls on GPU buffers that return before they have run: those on a user's stream, and async ones, which use the
// communicator's own stream. The calling thread enqueues all their kernels at once, and the communicator's progress
// thread does the host's half later. The two meet only in pinned memory (device/gpu/host_flags.hpp).
//
// This is `comm.on(stream).allreduce(data)` with ranks on several hosts. The paths are under engine/, but for the
// kernel's.
//
//   calling thread
//     1  entry_points.hpp                 in engine/ itself: `entry::submit` checks the arguments, and `submit_ops` in
//                                         async/request.hpp gives the call to the communicator's GPU backend
//     2  gpu/backend.hpp                  passes the call to `submit_stream_op` in this file, which does steps 3 to 5
//     3  plan/selector.hpp                plans the call: reduce in each island, a schedule between them, copy in each
//     4  async/async_queue.hpp            queues the host's half, which is `stream_op::run_host_half`
//     5  gpu/kernel_launch.hpp            enqueues the work kernel on the stream; then the call returns
//   GPU, when the stream gets there
//     6  device/gpu/work_kernel.hpp       the kernel posts its token to its FIFO, and polls that for work
//   progress thread
//     7  gpu/host_half.hpp                waits for the token, numbers the call, and runs the proxy
//     8  gpu/proxy/collective_proxy.hpp   deals the segments to two lanes, and drives the transport
//     9  gpu/proxy/lane.hpp               for each segment, lists the kernel's work (island_stages.hpp), and posts each
//                                         round's messages (round.hpp) when the kernel says that their data is ready
//    10  gpu/proxy/lane.hpp               tells the kernel to exit, and the stream goes on
//
// On one island, step 5 instead enqueues a peer kernel (gpu/peer/launch.hpp) that does the whole call, and the progress
// thread only waits for it. If the communicator fails, gpu/kernel_monitor.hpp halts the kernels, and
// gpu/stream_watchdog.hpp decides what becomes of the stream.
//
// A batch enqueues these kernels. The signal tells the host that all have ended, unless a peer kernel can do that. Its
// sends and receives (gpu/messages/calls.hpp) run beside them.
//
//   | pack, collective, unpack | ... | signal |
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <rondo/engine/async/async_queue.hpp>
#include <rondo/engine/gpu/host_half.hpp>
#include <rondo/engine/gpu/messages/calls.hpp>
#include <utility>
#include <vector>

namespace rondo::detail::gpu {

// The collectives of one call or batch, shared by the calling thread and the progress thread.
class stream_op : public std::enable_shared_from_this<stream_op> {
 public:
  // Takes the collectives out of `calls`, fuses them and plans them. `capture_id` is zero unless the stream is being
  // captured.
  stream_op(gpu_context& gpu, call_list& calls, std::optional<stream_handle> user_stream, std::uint64_t capture_id)
      : gpu_{gpu},
        stream_{user_stream.value_or(gpu.own_stream())},
        on_user_stream_{user_stream.has_value()},
        capture_id_{capture_id},
        queued_{std::exchange(calls.collectives, {})} {
    fuse_on_gpu(gpu, queued_, in_graph(), [&](planned_op call) { collectives_.push_back(std::move(call)); });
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
    for (planned_op& call : collectives_) {
      call.token = call.launch_id = next_id();
      call.sequence = gpu_.comm().predict_sequence(call.op.header);
      if (!in_graph() || !call.uses_proxy()) continue;
      const auto replay = [owner = shared_from_this(), &call] { replay_host_half(owner->gpu_, call); };
      gpu_.comm().guarded([&] { call.token = gpu_.collective_replays().add(gpu_.proxy().first_queue(), replay); });
    }
    last_id_ = next_id();
    if (in_graph()) return;

    const planned_op* const last = collectives_.empty() ? nullptr : &collectives_.back();
    const bool ends_in_peer_kernel =
        on_user_stream_ && last != nullptr && last->uses_peer_kernel() && last->op.unpacking.empty();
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
    gpu_.comm().guarded([&] {
      for (const planned_op& call : collectives_) gpu::run_host_half(gpu_, call);
      if (needs_signal_) gpu_.monitor().await_signal(last_id_);
    });
  } catch (...) {
    if (!on_user_stream_) gpu_.monitor().await_halted(last_id_, has_callback);
    throw;
  }

 private:
  [[nodiscard]] bool in_graph() const { return capture_id_ != 0; }

  void enqueue_all() const {
    for (const planned_op& call : collectives_) launch_collective(gpu_, call, stream_, on_user_stream_, in_graph());

    // A kernel may leave its writes in the GPU's caches, and recording an event writes those back. An async call needs
    // that before its signal, because the user may start a DMA copy of the output as soon as the request has ended.
    if (!on_user_stream_) gpu_.order().record_call(stream_);
    if (needs_signal_)
      gpu_.rt().launch(gpu_.rt().kernels().signal, {1, 1}, stream_,
                       signal_args{&gpu_.monitor().flags()->drained, last_id_});
    if (!in_graph()) gpu_.order().record_call(stream_);
  }

  gpu_context& gpu_;
  stream_handle stream_;
  bool on_user_stream_;
  std::uint64_t capture_id_;
  std::deque<queued_call> queued_;  // owns what `collectives_` points to
  std::vector<planned_op> collectives_;
  std::uint64_t last_id_ = 0;  // of the signal
  bool needs_signal_ = false;
};

// Returns the queue for the messages of a call on a user's stream, or null if it has none. It refuses the call if that
// cannot run there.
inline stream_queue* admit_on_stream(gpu_context& gpu, const call_list& calls, stream_handle stream, bool in_graph) {
  if (in_graph && !calls.collectives.empty() && gpu.comm().plans().topology().mixes_devices)
    refuse_all(gpu, calls.collectives, {},
               {"it cannot be captured in a graph, because some ranks have no GPU to replay it"});
  if (in_graph && std::ranges::any_of(calls.collectives, [](const queued_call& call) { return call.parts != nullptr; }))
    refuse_all(gpu, calls.collectives, {},
               {"an accumulator cannot be captured in a graph, because its parts may differ from step to step"});
  if (calls.messages.empty()) return nullptr;
  stream_queue* const queue = gpu.message_queues().queue_for(stream);
  if (queue == nullptr)
    refuse_all(gpu, calls.collectives, calls.messages,
               {"at most # streams can have sends or receives that are under way or captured in a graph",
                stream_queues::count});
  return queue;
}

// Without a `user_stream` the calls are async.
inline void submit_stream_op(gpu_context& gpu, const std::shared_ptr<pending_ops>& ops,
                             std::optional<stream_handle> user_stream) {
  comm_impl& comm = gpu.comm();
  call_list& calls = ops->calls;
  const device_guard selected = gpu.select_device();
  std::uint64_t capture_id = 0;
  std::optional<stream_messages> messages;
  if (user_stream) {
    std::erase_if(calls.messages, [](const p2p_pair& pair) {
      return pair.send.args.peer == no_rank && pair.receive.args.peer == no_rank;
    });
    comm.guarded([&] { capture_id = gpu.rt().capture_id(*user_stream); });
    stream_queue* const queue = admit_on_stream(gpu, calls, *user_stream, capture_id != 0);
    if (capture_id != 0) gpu.captured = true;
    if (queue != nullptr) comm.guarded([&] { messages.emplace(gpu, *ops, *queue, *user_stream, capture_id != 0); });
  } else {
    require_default_stream(gpu, calls.collectives, calls.messages);
    if (!calls.messages.empty()) prepare_async_messages(gpu, calls.messages);
  }

  // A batch's messages must advance while its collectives run, because a peer may make them one by one. In a graph all
  // ranks make the same calls, so there the messages simply go first.
  std::shared_ptr<stream_op> op;
  if (!calls.collectives.empty() || (calls.messages.empty() && !messages)) {
    op = std::make_shared<stream_op>(gpu, calls, user_stream, capture_id);
    comm.guarded([&] {
      if (capture_id == 0 && messages) messages->fork();
      if (capture_id == 0) op->follow_earlier_work(ops->timeout);
    });
    ops->device_work = [op, has_callback = static_cast<bool>(ops->on_completion)] { op->run_host_half(has_callback); };
    op->assign_ids();
  }

  // Queue the host's half before launching. A launch blocks when the GPU's queue is full, and only the progress thread
  // can let earlier kernels finish.
  if (op || !calls.messages.empty()) async_queue::of(comm)->submit(ops);
  comm.guarded([&] {
    if (messages) messages->launch();
    if (op) op->launch_kernels();
    if (messages) messages->join();
  });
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
