// Starts sends and receives of GPU memory, in each of the ways to make a call.
//
//                   begins once                      its copies are made by
//   blocking        the caller has waited for the    the runtime, on the copy thread
//                   default stream
//   async           a signal behind that stream      the same
//   on a stream     its kernel has started           that kernel, which ends with the messages
//   in a graph      the same, at each replay         the same
#pragma once

#include <algorithm>
#include <memory>
#include <rondo/engine/async/async_queue.hpp>
#include <rondo/engine/gpu/call_checks.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail::gpu {

// Decides for each message whether the transport gets the user's buffer itself.
inline void choose_routes(gpu_context& gpu, std::span<p2p_pair> pairs, reader first) {
  const gpu_direct& direct = gpu.direct();
  for (p2p_pair& pair : pairs)
    for (p2p_op* const op : {&pair.receive, &pair.send}) {
      const p2p_args& args = op->args;
      const std::size_t bytes = args.data.count * args.data.element_size;
      if (args.peer == no_rank || bytes == 0 || pair.in_place() || !direct.reaches(args.peer)) continue;
      if (!args.sends && !direct.may_receive_for(first)) continue;
      if (bytes >= direct.least_bytes(args.data.bytes(), bytes).value_or(SIZE_MAX)) op->direct = direct.residence;
    }
}

inline void give_to_layer(gpu_context& gpu, std::span<p2p_pair> pairs, message_batch batch) {
  const std::shared_ptr<device_messages> poster = gpu.messages().poster_for(std::move(batch));
  for (p2p_pair& pair : pairs) pair.on_device = poster;
}

inline void exchange_blocking(gpu_context& gpu, std::span<p2p_pair> pairs, interval timeout) {
  comm_impl& comm = gpu.comm();
  require_default_stream(gpu, {}, pairs);
  const device_guard selected = gpu.select_device();
  choose_routes(gpu, pairs, reader::later_launch);
  comm.guarded([&] { gpu.await_stream(gpu.order().join_default_streams(), {timeout}); });
  give_to_layer(gpu, pairs, {gpu.copies(), {}});
  exchange_messages(comm, pairs, timeout);
}

// The async queue then posts them, and waits for them.
inline void prepare_async_messages(gpu_context& gpu, std::span<p2p_pair> pairs) {
  choose_routes(gpu, pairs, reader::later_launch);
  std::uint64_t signal = 0;
  gpu.comm().guarded([&] { signal = gpu.order().signal_after_default_streams(); });
  const auto has_begun = [&flag = gpu.monitor().flags()->default_stream, signal] { return load_flag(flag) >= signal; };
  give_to_layer(gpu, pairs, {gpu.copies(), has_begun});
}

// The sends and receives of one call or batch on a user's stream.
class stream_messages {
 public:
  // In a graph it takes the messages out of `ops`, since they run at each replay and not now. Otherwise the async queue
  // must get `ops` before `launch` is called.
  stream_messages(gpu_context& gpu, pending_ops& ops, stream_queue& queue, stream_handle stream, bool in_graph)
      : gpu_{gpu}, queue_{queue}, stream_{stream}, kernel_stream_{stream}, in_graph_{in_graph} {
    choose_routes(gpu, ops.calls.messages, reader::running_kernel);
    if (in_graph) {
      queue.in_graph = true;
      gpu.messages().expect_replays();
      token_ =
          gpu.message_replays().add(queue.copies.queue, replay_of(std::exchange(ops.calls.messages, {}), ops.timeout));
      return;
    }
    token_ = ++queue.last_token;
    gpu.monitor().watchdog().note_call();
    prepare(gpu, ops, queue, [&fifo = queue.copies.queue, token = token_] { return fifo.started() == token; });
  }

  // Lets the messages run beside the work that goes on the stream from here to `join`.
  void fork() {
    const runtime& rt = gpu_.rt();
    if (!queue_.side_stream) queue_.side_stream = owned_stream{rt.make_stream(true), {&rt}};
    kernel_stream_ = queue_.side_stream.get();
    rt.record(queue_.last_kernel.get(), stream_);
    follow_event(kernel_stream_);
  }

  void launch() const {
    work_args args = queue_.args;
    args.token = token_;
    args.launch = gpu_.monitor().context_for(in_graph_ ? 0 : token_, true);
    const runtime& rt = gpu_.rt();
    rt.launch_remote(rt.kernels().bytes.work, {args.blocks_each, gpu_.block_threads()}, kernel_stream_, args);
    if (!in_graph_) rt.record(queue_.last_kernel.get(), kernel_stream_);
  }

  void join() const {
    if (kernel_stream_ != stream_) follow_event(stream_);
  }

 private:
  // A replay has no `has_begun`, since its kernel has been seen to start.
  static void prepare(gpu_context& gpu, pending_ops& ops, stream_queue& queue, std::function<bool()> has_begun) {
    const auto end_kernel = [&queue] {
      queue.copies.queue.exit();
      queue.copies.queue.flush();
      --queue.kernels;
    };
    ++queue.kernels;
    const bool is_replay = !has_begun;
    give_to_layer(gpu, ops.calls.messages, {queue.copies, std::move(has_begun), end_kernel, is_replay});
    ops.on_stall = [request = p2p_request{gpu.comm(), ops.calls.messages}, timeout = ops.timeout]() mutable {
      request.check_timeout(timeout);
    };
  }

  [[nodiscard]] std::function<void()> replay_of(std::vector<p2p_pair> pairs, interval timeout) const {
    return
        [&gpu = gpu_, &queue = queue_, async = async_queue::of(gpu_.comm()).get(), pairs = std::move(pairs), timeout] {
          const auto ops = std::make_shared<pending_ops>();
          ops->calls.messages = pairs;
          ops->timeout = timeout;
          prepare(gpu, *ops, queue, {});
          async->submit(ops);
        };
  }

  void follow_event(stream_handle stream) const {
    if (!gpu_.rt().try_wait(stream, queue_.last_kernel.get()))
      fail(errc::device, "cannot make one stream wait for another");
  }

  gpu_context& gpu_;
  stream_queue& queue_;
  stream_handle stream_, kernel_stream_;
  bool in_graph_;
  std::uint64_t token_ = 0;
};

}  // namespace rondo::detail::gpu
