// What a communicator asks of its GPU. engine/gpu/ implements it, and a communicator on host memory has none.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <rondo/api/entry_points.hpp>
#include <rondo/os/memory.hpp>
#include <source_location>
#include <span>
#include <string>

namespace rondo::detail {

struct queued_call;
struct p2p_pair;

class device_backend {
 public:
  device_backend() = default;
  device_backend(const device_backend&) = delete;
  device_backend& operator=(const device_backend&) = delete;
  virtual ~device_backend() = default;

  // Collective over `child`, which was split or shrunk from this communicator. Gives it a backend on the same GPU.
  virtual void attach_child(comm_impl& child) const = 0;

  [[nodiscard]] virtual bool is_on(const gpu::runtime& rt, int device) const = 0;
  [[nodiscard]] virtual std::string describe() const = 0;
  [[nodiscard]] virtual std::string describe_plan(const coll_args& args) const = 0;
  [[nodiscard]] virtual std::string describe_path(int peer) const = 0;  // of a message; empty if it takes the transport

  // Whether the buffers that a call uses lie on this GPU.
  virtual arg_error check_buffers(collective kind, const arguments& args) = 0;
  virtual arg_error check_buffers(const p2p_pair& pair) = 0;

  // Blocking calls. Their arguments have been validated, and for all but `sendrecv` earlier async calls have ended.
  // With `host_value`, the call's one element lies in host memory.
  virtual void run(queued_call& call, bool host_value) = 0;
  virtual void run(std::deque<queued_call>& batch) = 0;
  virtual void sendrecv(std::span<p2p_pair> pairs, interval timeout) = 0;
  virtual os::mapping allocate(const call_header& header, std::uint64_t count, std::source_location where) = 0;

  // Posts a message of host memory, which must not overtake one of GPU memory that is waiting for its copy.
  virtual void post_from_host(p2p_pair& pair) = 0;

  // Enqueues calls on the user's stream, or with no stream on the communicator's own, and returns at once.
  virtual void submit(const std::shared_ptr<pending_ops>& ops, any_stream stream) = 0;
  virtual void synchronize(void* stream) = 0;

  // Each fails the communicator if it finds a reason. `check_kernel_error` reads what the kernels have reported.
  // `check_gpu_fault` asks the vendor's runtime, which a thread must not do while it runs the host's half of a call.
  virtual void check_kernel_error() = 0;
  virtual void check_gpu_fault() = 0;

  // Whether a call on a stream has failed, and the program has been given no error.
  [[nodiscard]] virtual bool has_unreported_failure() const = 0;

  // Called before the barrier in `close`, because a rank's GPU memory must outlive its peers' mappings of it.
  virtual void unmap_peers() = 0;

  // Called before the communicator ends. It lets the host catch up with the calls that the GPU has finished, and
  // decides what becomes of streams that still hold unfinished ones.
  virtual void finish_stream_calls() noexcept = 0;
};

}  // namespace rondo::detail
