// The `device_backend` of a communicator on a GPU: where every GPU call enters, and is passed on to the file for its
// kind. To follow a call, start with stream_op.hpp.
#pragma once

#include <memory>
#include <rondo/api/entry_points.hpp>
#include <rondo/engine/comm/device_backend.hpp>
#include <rondo/engine/gpu/blocking_calls.hpp>
#include <rondo/engine/gpu/stream_op.hpp>
#include <source_location>
#include <span>

namespace rondo::detail {
namespace gpu {

class backend final : public device_backend {
 public:
  // Collective, and `device` must be the current one.
  backend(comm_impl& comm, const runtime& rt, int device, const gpu_context* parent) : gpu_{comm, rt, device, parent} {}
  ~backend() override { stop_kernels(gpu_); }  // NOLINT(bugprone-exception-escape): only a mutex can throw

  void attach_child(comm_impl& child) const override {
    child.guarded([&] {
      const device_guard selected = gpu_.select_device();
      child.device = std::make_unique<backend>(child, gpu_.rt(), gpu_.device(), &gpu_);
    });
  }

  [[nodiscard]] std::string describe() const override { return gpu_.describe(); }

  arg_error check_buffers(collective kind, const arguments& args) override {
    return check_collective(gpu_, kind, args);
  }
  arg_error check_buffers(const p2p_pair& pair) override { return check_messages(gpu_, pair); }

  void run(queued_call& call, bool host_value) override {
    if (host_value) return run_on_host_value(gpu_, call);
    run_blocking(gpu_, call);
  }
  void run(const std::deque<queued_call>& batch) override { run_blocking_batch(gpu_, batch); }
  void sendrecv(std::span<p2p_pair> pairs, interval timeout) override { exchange_blocking(gpu_, pairs, timeout); }
  os::mapping allocate(const call_header& header, std::uint64_t count, std::source_location where) override {
    return allocate_array(gpu_, header, count, where);
  }

  void submit(const std::shared_ptr<pending_ops>& ops, any_stream stream) override {
    submit_stream_op(gpu_, ops, stream);
  }
  void synchronize(void* stream) override { synchronize_stream(gpu_, stream); }

  void check_kernel_error() override { gpu::check_kernel_error(gpu_); }
  void check_gpu_fault() override { gpu::check_gpu_fault(gpu_); }
  [[nodiscard]] bool has_unreported_failure() const override { return has_unreported_stream_failure(gpu_); }
  void unmap_peers() override { unmap_peer_buffers(gpu_); }
  void finish_stream_calls() noexcept override { gpu::finish_stream_calls(gpu_); }

 private:
  gpu_context gpu_;
};

}  // namespace gpu

inline void entry::attach_gpu(comm_impl& comm, const gpu::runtime& rt) {
  comm.guarded([&] {
    const int count = rt.device_count();
    if (count == 0)
      fail(errc::device, "there is no ", rt.name(), " GPU or driver here, or all GPUs are hidden: ", rt.why_no_device(),
           "\nAsk rondo::device::gpu::count() first, and without one use rondo::communicator.");
    const std::optional<int> requested = comm.job()->config.user_options.device;
    const int device = requested ? *requested : rt.current_device();
    if (device < 0 || device >= count)
      fail(errc::invalid_argument, "options.device is ", device, ", but this process sees GPUs 0 to ", count - 1);
    const gpu::device_guard selected{rt, device};
    comm.device = std::make_unique<gpu::backend>(comm, rt, device, nullptr);
  });
}

}  // namespace rondo::detail
