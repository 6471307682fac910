// Sends and receives of GPU memory. A transport takes a message whole, so each message that it cannot take from the GPU
// passes through a bounce buffer in host memory.
#pragma once

#include <cstddef>
#include <memory>
#include <rondo/engine/gpu/call_checks.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail::gpu {

class bounce_buffers {
 public:
  // Allocates a buffer for each message that needs one, and points the message at it.
  explicit bounce_buffers(std::span<p2p_pair> pairs) {
    for (p2p_pair& pair : pairs)
      for (p2p_op* const op : {&pair.receive, &pair.send}) {
        p2p_args& args = op->args;
        const std::size_t bytes = args.data.count * args.data.element_size;
        if (args.peer == no_rank || bytes == 0 || !op->where.on_host()) continue;
        std::byte* const buffer = buffers_.emplace_back(static_cast<std::byte*>(::operator new(bytes))).get();
        if (args.sends) {
          to_host.push_back({buffer, args.data.bytes(), bytes});
        } else {
          to_device.push_back({args.data.bytes(), buffer, bytes});
        }
        args.data.data = buffer;
      }
  }

  std::vector<copy_args> to_host;    // to be made before the messages are posted
  std::vector<copy_args> to_device;  // to be made after they have ended

 private:
  struct deleter {
    void operator()(std::byte* buffer) const { ::operator delete(buffer); }
  };

  std::vector<std::unique_ptr<std::byte, deleter>> buffers_;
};

// Makes the copies and waits for them. A copy to or from unpinned memory blocks inside the runtime, where a failure of
// the communicator cannot end it, so the stream's earlier work is awaited first.
inline void copy_messages(const gpu_context& gpu, std::span<const copy_args> copies, wait_options options) {
  if (copies.empty()) return;
  const device_guard selected = gpu.select_device();
  gpu.await_stream(gpu.message_stream(), options);
  for (const copy_args& copy : copies) gpu.rt().copy(copy.to, copy.from, copy.bytes, gpu.message_stream());
  gpu.rt().synchronize(gpu.message_stream());
}

// For messages that name no stream: copies the sends to the host, once the default stream's work has ended.
inline bounce_buffers stage_sends(gpu_context& gpu, std::span<p2p_pair> pairs, interval timeout) {
  if (std::exchange(gpu.messages_on_stream, false)) gpu.comm().drain_async();
  bounce_buffers bounce{pairs};
  gpu.comm().guarded([&] {
    gpu.order().follow_default_streams(gpu.message_stream());
    copy_messages(gpu, bounce.to_host, {timeout});
  });
  return bounce;
}

inline void exchange_blocking(gpu_context& gpu, std::span<p2p_pair> pairs, interval timeout) {
  comm_impl& comm = gpu.comm();
  require_default_stream(gpu, {}, pairs);
  for (p2p_pair& pair : pairs)
    for (p2p_op* const op : {&pair.receive, &pair.send})
      if (op->args.peer != no_rank && (op == &pair.receive || !pair.in_place()))
        op->where = gpu.direct().residence_for(op->args.peer, op->args.data);
  const device_guard selected = gpu.select_device();
  const bounce_buffers bounce = stage_sends(gpu, pairs, timeout);

  // With GPUDirect the transport touches the user's buffers itself, so earlier work on them must have ended.
  comm.guarded([&] { gpu.await_stream(gpu.message_stream(), {timeout}); });
  exchange_messages(comm, pairs, timeout);
  comm.guarded([&] { copy_messages(gpu, bounce.to_device, {timeout}); });
}

}  // namespace rondo::detail::gpu
