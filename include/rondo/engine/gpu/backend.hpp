// The `device_backend` of a communicator on a GPU: where every GPU call enters, and is passed on to the file for its
// kind. To follow a call, start with stream_op.hpp.
#pragma once

#include <memory>
#include <rondo/api/entry_points.hpp>
#include <rondo/engine/comm/device_backend.hpp>
#include <rondo/engine/gpu/accumulate.hpp>
#include <rondo/engine/gpu/blocking_calls.hpp>
#include <rondo/engine/gpu/stream_op.hpp>
#include <source_location>
#include <span>

namespace rondo::detail {
namespace gpu {

class backend final : public device_backend {
 public:
  // `device` must be the current one.
  backend(comm_impl& comm, const runtime& rt, int device, const gpu_context* parent) : gpu_{comm, rt, device, parent} {}
  ~backend() override { stop_kernels(gpu_); }  // NOLINT(bugprone-exception-escape): only a mutex can throw

  // Collective. Gives a communicator that has joined as GPU ranks its backend.
  static void attach(comm_impl& comm, const runtime& rt, int device, const gpu_context* parent) {
    const device_guard selected{rt, device};
    auto made = std::make_unique<backend>(comm, rt, device, parent);
    made->gpu_.connect();
    comm.attach(std::move(made));
  }

  // In a job that has joined without GPUs, only this rank may have one so far, so the child connects later.
  void attach_child(comm_impl& child) const override {
    child.guarded([&] {
      if (child.job()->gpu.for_all_calls) return attach(child, gpu_.rt(), gpu_.device(), &gpu_);
      const device_guard selected = gpu_.select_device();
      child.attach(std::make_unique<backend>(child, gpu_.rt(), gpu_.device(), &gpu_));
    });
  }

  [[nodiscard]] bool is_on(const runtime& rt, int device) const override {
    return &rt == &gpu_.rt() && device == gpu_.device();
  }
  [[nodiscard]] std::string describe() const override { return gpu_.describe(); }

  [[nodiscard]] std::string describe_plan(const coll_args& args) const override {
    return detail::describe_plan(shape_of(gpu_, args), gpu_.comm().plans().topology(), code_of(args.kind).schedules);
  }
  [[nodiscard]] std::string describe_path(int peer) const override {
    return gpu_.messages().has_peer_memory_to(peer) ? "over peer memory" : "";
  }

  arg_error check_buffers(collective kind, const arguments& args) override {
    return check_collective(gpu_, kind, args);
  }
  arg_error check_buffers(const p2p_pair& pair) override { return check_messages(gpu_, pair); }

  void run(queued_call& call, bool host_value) override {
    if (host_value) return run_on_host_value(gpu_, call);
    if (const arg_error bad = check_default_stream(gpu_)) gpu_.comm().refuse(call.header, call.where, explain(bad));
    connect_once(call.where);
    run_blocking(gpu_, call);
  }
  void run(std::deque<queued_call>& batch) override {
    require_default_stream(gpu_, batch, {});
    if (!batch.empty()) connect_once(batch[0].where);
    run_blocking(gpu_, batch);
  }
  void sendrecv(std::span<p2p_pair> pairs, interval timeout) override { exchange_blocking(gpu_, pairs, timeout); }
  void post_from_host(p2p_pair& pair) override { gpu_.messages().post_from_host(pair); }
  os::mapping allocate(const call_header& header, std::uint64_t count, std::source_location where) override {
    connect_once(where);
    return allocate_array(gpu_, marked(gpu_, header), count, where);
  }

  void submit(const std::shared_ptr<pending_ops>& ops, any_stream stream) override {
    if (!ops->calls.collectives.empty()) connect_once(ops->calls.collectives[0].where);
    submit_stream_op(gpu_, ops, stream);
  }
  void synchronize(void* stream) override { synchronize_stream(gpu_, stream); }

  void check_kernel_error() override { gpu::check_kernel_error(gpu_); }
  void check_gpu_fault() override { gpu::check_gpu_fault(gpu_); }
  [[nodiscard]] bool has_unreported_failure() const override { return has_unreported_stream_failure(gpu_); }
  void unmap_peers() override { unmap_peer_buffers(gpu_); }
  void finish_stream_calls() noexcept override {
    gpu::finish_stream_calls(gpu_);
    stop_replays(gpu_);
  }

 private:
  // A communicator that has joined without GPUs connects them in a call of its own, so that a rank which passes host
  // memory instead is a mismatch.
  void connect_once(std::source_location where) {
    if (gpu_.is_connected()) return;
    comm_impl& comm = gpu_.comm();
    comm.drain_async();
    const device_guard selected = gpu_.select_device();
    comm.perform({.kind = collective::connect_gpus}, where, 0, [&] { gpu_.connect(); });
  }

  gpu_context gpu_;
};

// `name` is what the program calls its choice of a device.
inline int choose_device(const runtime& rt, std::optional<int> requested, const char* name, const char* without_any) {
  const int count = rt.device_count();
  if (count == 0)
    fail(errc::device, "there is no ", rt.name(), " GPU or driver here, or all GPUs are hidden: ", rt.why_no_device(),
         without_any);
  const int device = requested ? *requested : rt.current_device();
  if (device < 0 || device >= count)
    fail(errc::invalid_argument, name, " is ", device, ", but this process sees GPUs 0 to ", count - 1);
  return device;
}

}  // namespace gpu

// A rank with no such GPU joins all the same, so that the others hear of that at once.
inline std::string entry::locate_gpu(const gpu::runtime& rt, std::optional<int> device) try {
  return rt.properties_of(gpu::choose_device(rt, device, "", "")).bus;
} catch (const error&) {
  return "";
}

inline void entry::attach_gpu(comm_impl& comm, const gpu::runtime& rt) {
  comm.guarded([&] {
    const int device =
        gpu::choose_device(rt, comm.job()->config.user_options.device, "options.device",
                           "\nAsk rondo::device::gpu::count() first, and without one use rondo::communicator.");
    gpu::backend::attach(comm, rt, device, nullptr);
  });
}

inline void entry::attach_gpu_late(comm_impl& comm, const gpu::runtime& rt, std::optional<int> requested) {
  comm.require_open();
  if (comm.device && (!requested || comm.device->is_on(rt, *requested))) return;
  const int device = gpu::choose_device(rt, requested, "the device", "");
  if (comm.device)
    fail(errc::invalid_argument, "GPU ", device,
         " is not this communicator's, which keeps the first that it is given\n", trimmed(comm.device->describe()));
  if (comm.state()->gpus() != 0)
    fail(errc::invalid_argument,
         "this rank has joined a job of GPU ranks as a CPU rank, so its buffers must be in host memory");
  const gpu::device_guard selected{rt, device};
  comm.attach(std::make_unique<gpu::backend>(comm, rt, device, nullptr));
}

}  // namespace rondo::detail
