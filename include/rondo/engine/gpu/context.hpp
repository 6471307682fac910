// The streams and the memory that one communicator has on its GPU, and their set-up.
#pragma once

#include <atomic>
#include <memory>
#include <rondo/engine/async/fusion.hpp>
#include <rondo/engine/gpu/gpudirect/transfers.hpp>
#include <rondo/engine/gpu/peer/verify.hpp>
#include <rondo/engine/gpu/staging_copier.hpp>
#include <rondo/engine/gpu/stream_order.hpp>
#include <string>

namespace rondo::detail::gpu {

class gpu_context {
 public:
  // Collective, and `device` must be the current one. `parent` is the context of the communicator that this one is
  // split or shrunk from, or null.
  gpu_context(comm_impl& comm, const runtime& rt, int device, const gpu_context* parent)
      : comm_{comm},
        rt_{rt},
        pool_{memory_pool::of(rt)},
        device_{device},
        properties_{load_kernels(rt, device)},
        warned_{parent != nullptr ? parent->warned_ : std::make_shared<std::atomic_flag>()},
        fusion_buffers_{pool_.allocate(memory_kind::ordinary, (4 * max_fused_bytes) + sizeof(pack), true)},
        monitor_{pool_.allocate(memory_kind::pinned, sizeof(host_flags), true), comm.waiter()},
        copier_{rt, properties_, comm.waiter(), monitor_},
        peers_{comm, rt, properties_, own_stream()} {
    rt.clear(graph_lock_word(), sizeof(pack), own_stream());
    rt.synchronize(own_stream());
    if (peers_.usable()) verify_peer_writes(comm, rt, peers_, fusion_buffer(false), own_stream());
    direct_ = std::make_unique<gpu_direct>(comm, rt, device, properties_, own_stream(),
                                           std::span{fusion_buffer(false), max_fused_bytes});
    gpu_topology topology = peers_.topology();
    topology.direct = direct_->on_all_ranks();
    comm.plans().set_gpu_topology(topology);
    if (comm.size() > 1) warn_of_setup(parent == nullptr);
  }

  [[nodiscard]] comm_impl& comm() const { return comm_; }
  [[nodiscard]] const runtime& rt() const { return rt_; }
  [[nodiscard]] memory_pool& pool() const { return pool_; }
  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] device_guard select_device() const { return {rt_, device_}; }
  [[nodiscard]] unsigned block_threads() const { return properties_.threads; }

  [[nodiscard]] kernel_monitor& monitor() { return monitor_; }
  [[nodiscard]] const kernel_monitor& monitor() const { return monitor_; }
  [[nodiscard]] stream_order& order() { return order_; }
  [[nodiscard]] staging_copier& copier() { return copier_; }
  [[nodiscard]] peer_memory& peers() { return peers_; }
  [[nodiscard]] gpu_direct& direct() { return *direct_; }

  // For blocking and async collectives.
  [[nodiscard]] stream_handle own_stream() const { return own_stream_.get(); }

  // For the copies of blocking and async sends and receives, which must not queue behind a collective that waits.
  [[nodiscard]] stream_handle message_stream() const { return message_stream_.get(); }

  // Unlike the runtime's own wait, this one ends when the communicator fails.
  void await_stream(stream_handle stream, wait_options options) const {
    monitor_.await_gpu(options, [&] { return rt_.finished(stream); });
  }

  // Where a batch's small collectives are packed. Graphs have a buffer of their own, because nothing orders their
  // launches with other calls.
  //
  //   | input, output | input, output for graphs | the graphs' lock word |
  [[nodiscard]] std::byte* fusion_buffer(bool in_graph) const {
    return fusion_buffers_.get() + (in_graph ? 2 * max_fused_bytes : 0);
  }
  [[nodiscard]] std::uint64_t* graph_lock_word() const {
    return reinterpret_cast<std::uint64_t*>(fusion_buffers_.get() + (4 * max_fused_bytes));
  }

  // For when a kernel may outlive the communicator.
  void forbid_memory_reuse() {
    for (const os::mapping& memory : {fusion_buffers_, monitor_.memory(), copier_.memory()}) pool_.forbid_reuse(memory);
    for (const os::mapping& buffer : peers_.buffers)
      if (buffer) pool_.forbid_reuse(buffer);
  }

  [[nodiscard]] std::string describe() const {
    std::string path = peers_.usable() ? "over peer memory" : "through the host, because " + peers_.problem.reason;
    if (!peers_.usable() && direct_->on_all_ranks()) path += "; large blocking calls go straight to the network";
    return text("device: ", rt_.name(), " ", device_, " (", properties_.name, " at ", properties_.bus, ")",
                comm_.size() > 1 ? ", " + path : "", "\n");
  }

  bool messages_on_stream = false;     // a send or receive is on a user's stream, and later ones must not overtake it
  std::atomic<bool> captured = false;  // a graph may hold calls of this communicator

 private:
  static device_properties load_kernels(const runtime& rt, int device) {
    rt.load_kernels();
    return rt.properties_of(device);
  }

  void warn_of_setup(bool first_of_job) const {
    const auto warn = [&](const auto&... words) { comm_.job()->config.log(log_level::warning, text(words...)); };
    if (!peers_.problem.remedy.empty() && !warned_->test_and_set() && comm_.rank() == 0)
      warn("GPU collectives pass through the host, which is many times slower than peer memory, because ",
           peers_.problem.reason, "\n", peers_.problem.remedy);
    if (properties_.has_kernel_timeout && first_of_job)
      warn("GPU ", device_, " drives a display, so its driver may end a call that waits some seconds for a peer",
           "\nUse another GPU, or turn off the display's watchdog.");
  }

  [[nodiscard]] kernel_activity activity() const {
    if (!monitor_.idle()) return kernel_activity::busy;
    return captured ? kernel_activity::unknown : kernel_activity::idle;
  }

  comm_impl& comm_;
  const runtime& rt_;
  memory_pool& pool_;
  int device_;
  owned_stream own_stream_{rt_.make_stream(false), {&rt_}}, message_stream_{rt_.make_stream(true), {&rt_}};
  device_properties properties_;
  std::shared_ptr<std::atomic_flag> warned_;  // some communicator of the job has warned that it has no peer memory

  // Where ranks are threads, another may launch a kernel at any time, so nothing may be freed. This member comes before
  // those that own memory, so that it outlives them.
  std::shared_ptr<void> other_ranks_kernels_ = ranks_in_process(comm_) > 1
                                                   ? pool_.add_user([] { return kernel_activity::busy; })
                                                   : nullptr;
  os::mapping fusion_buffers_;
  kernel_monitor monitor_;
  stream_order order_{rt_, monitor_};
  staging_copier copier_;
  peer_memory peers_;
  std::unique_ptr<gpu_direct> direct_;
  std::shared_ptr<void> own_kernels_ = pool_.add_user([this] { return activity(); });
};

}  // namespace rondo::detail::gpu
