// The checks that only a call on a GPU needs: that its buffers are on the communicator's device, and that the default
// stream is not being captured.
#pragma once

#include <deque>
#include <rondo/device/gpu/buffer_location.hpp>
#include <rondo/engine/gpu/context.hpp>
#include <span>

namespace rondo::detail::gpu {

inline arg_error check_buffer(const gpu_context& gpu, buffer_view buffer) {
  gpu.comm().require_open();
  if (buffer.count == 0 || buffer.data == nullptr) return {};
  arg_error bad;
  gpu.comm().guarded([&] {
    const device_guard selected = gpu.select_device();
    bad = check_location(gpu.rt(), buffer.data, gpu.device());
  });
  return bad;
}

// Checks only the buffers that this rank uses in the call, and asks the runtime once if they are the same.
inline arg_error check_collective(const gpu_context& gpu, collective kind, const arguments& args) {
  const bool at_root = gpu.comm().rank() == args.root;
  const bool reads = traits_of(kind).reads(at_root);
  if (const arg_error bad = reads ? check_buffer(gpu, args.in) : arg_error{}) return bad;
  const bool in_place = reads && args.in.count != 0 && args.in.data == args.out.data;
  return !in_place && traits_of(kind).writes(at_root) ? check_buffer(gpu, args.out) : arg_error{};
}

inline arg_error check_messages(const gpu_context& gpu, const p2p_pair& pair) {
  for (const p2p_op* op : {&pair.send, &pair.receive}) {
    if (op->args.peer == no_rank) continue;
    if (const arg_error bad = check_buffer(gpu, op->args.data)) return bad;
  }
  return {};
}

// A call that names no stream waits for the default stream, whose work does not run while it is being captured.
inline arg_error check_default_stream(const gpu_context& gpu) {
  gpu.comm().require_open();
  bool captured = false;
  gpu.comm().guarded([&] {
    const device_guard selected = gpu.select_device();
    captured = gpu.rt().capture_id(gpu.rt().default_stream()) != 0;
  });
  if (!captured) return {};
  return {"this thread's default stream is being captured; to capture the call, put on(stream) first"};
}

// Refuses a group of calls. That takes a call number if there is a collective among them; sends and receives have none.
[[noreturn]] inline void refuse_all(const gpu_context& gpu, const std::deque<queued_call>& collectives,
                                    std::span<const p2p_pair> messages, arg_error bad) {
  comm_impl& comm = gpu.comm();
  if (!collectives.empty()) {
    const queued_call& first = collectives[0];
    comm.refuse_async(first.where, text(to_string(first.header, first.where), ": ", explain(bad)));
  }
  comm.reject(messages.empty() ? explain(bad) : messages[0].refusal_text(comm.size(), bad));
}

inline void require_default_stream(const gpu_context& gpu, const std::deque<queued_call>& collectives,
                                   std::span<const p2p_pair> messages) {
  if (const arg_error bad = check_default_stream(gpu)) refuse_all(gpu, collectives, messages, bad);
}

}  // namespace rondo::detail::gpu
