// The streams, the memory and the threads that one communicator has for its GPU, and their set-up.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <rondo/engine/async/fusion.hpp>
#include <rondo/engine/comm/islands.hpp>
#include <rondo/engine/gpu/messages/message_layer.hpp>
#include <rondo/engine/gpu/peer/arrays.hpp>
#include <rondo/engine/gpu/proxy/collective_proxy.hpp>
#include <rondo/engine/gpu/proxy/replay_thread.hpp>
#include <rondo/engine/gpu/stream_order.hpp>
#include <string>

namespace rondo::detail::gpu {

class gpu_context {
 public:
  // This much is local, and enough for sends and receives. `device` must be the current one. `parent` is the context of
  // the communicator that this one is split or shrunk from, or null.
  gpu_context(comm_impl& comm, const runtime& rt, int device, const gpu_context* parent)
      : comm_{comm},
        rt_{rt},
        pool_{memory_pool::of(rt)},
        device_{device},
        properties_{load_kernels(rt, device)},
        warned_{parent != nullptr ? parent->warned_ : std::make_shared<std::atomic_flag>()} {
    rt.clear(words(), sizeof(device_words), own_stream());
    rt.synchronize(own_stream());
    if (properties_.has_kernel_timeout && parent == nullptr && comm.size() > 1)
      warn("GPU ", device_, " drives a display, so its driver may end a call that waits some seconds for a peer",
           "\nUse another GPU, or turn off the display's watchdog.");
  }

  // Collective. Its last exchange follows all its allocations, which would wait for another thread rank's first kernel.
  void connect() {
    peers_ = std::make_unique<peer_memory>(comm_, rt_, properties_, own_stream());
    monitor_.set_island(peers_->group.ranks());
    if (comm_.size() > 1)
      proxy_ = std::make_unique<collective_proxy>(comm_, rt_, *peers_, direct_, monitor_, words()->lanes.at);
    messages_.connect(*peers_);
    const island_membership own{peers_->group.members[0].rank, peers_->problem.remedy.empty() ? 0 : 1};
    const bool reports = agree_on_islands(comm_, own, peers_->topology());
    if (own.has_problem != 0 && !warned_->test_and_set() && reports)
      warn(
          "some GPUs of a host exchange their data through the host, which is many times slower than peer memory, "
          "because ",
          peers_->problem.reason, "\n", peers_->problem.remedy);
  }

  [[nodiscard]] bool is_connected() const { return peers_ != nullptr; }

  [[nodiscard]] comm_impl& comm() const { return comm_; }
  [[nodiscard]] const runtime& rt() const { return rt_; }
  [[nodiscard]] memory_pool& pool() const { return pool_; }
  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] device_guard select_device() const { return {rt_, device_}; }
  [[nodiscard]] unsigned block_threads() const { return properties_.threads; }

  [[nodiscard]] kernel_monitor& monitor() { return monitor_; }
  [[nodiscard]] const kernel_monitor& monitor() const { return monitor_; }
  [[nodiscard]] stream_order& order() { return order_; }
  [[nodiscard]] const gpu_direct& direct() const { return direct_; }
  [[nodiscard]] stream_queues& message_queues() { return message_queues_; }
  [[nodiscard]] copy_thread& copies() { return copies_; }
  [[nodiscard]] message_layer& messages() { return messages_; }
  [[nodiscard]] const message_layer& messages() const { return messages_; }
  [[nodiscard]] shared_arrays& arrays() { return arrays_; }
  [[nodiscard]] const shared_arrays& arrays() const { return arrays_; }

  // A replayed collective keeps its thread until it ends, and messages in the same graph must not wait for that.
  [[nodiscard]] replay_thread& collective_replays() { return collective_replays_; }
  [[nodiscard]] replay_thread& message_replays() { return message_replays_; }

  // These two need `connect`, and the second also more than one rank.
  [[nodiscard]] peer_memory& peers() const { return *peers_; }
  [[nodiscard]] collective_proxy& proxy() const { return *proxy_; }

  // For blocking and async collectives.
  [[nodiscard]] stream_handle own_stream() const { return own_stream_.get(); }

  // Unlike the runtime's own wait, this one ends when the communicator fails.
  void await_stream(stream_handle stream, wait_options options) const {
    monitor_.await_gpu(options, [&] { return rt_.finished(stream); });
  }

  // Whether a call on a user's stream has not ended, or a kernel in a graph is known to be waiting.
  [[nodiscard]] bool user_streams_busy() const {
    return monitor_.user_streams_busy() || collective_replays_.is_replaying() || message_replays_.is_replaying() ||
           message_queues_.any_busy();
  }

  // Whether a GPU may read what another's running kernel has written to its own memory, as in a zero-copy call.
  [[nodiscard]] bool may_share_arrays() const {
    const std::vector<neighbour>& members = peers_->group.members;
    return members.size() > 1 &&
           std::ranges::none_of(members, [](const neighbour& each) { return each.gpu.needs_hdp_flush; });
  }

  // Where a batch's small collectives are packed. Graphs have a buffer of their own, because nothing orders their
  // launches with other calls.
  [[nodiscard]] std::byte* fusion_buffer(bool in_graph) const {
    return memory_.get() + (in_graph ? 2 * max_fused_bytes : 0);
  }
  [[nodiscard]] std::uint64_t* graph_lock_word() const { return &words()->graph_lock; }

  // For when a kernel may outlive the communicator.
  void forbid_memory_reuse() {
    for (const os::mapping& memory : {memory_, monitor_.memory(), message_queues_.memory()}) pool_.forbid_reuse(memory);
    if (proxy_) pool_.forbid_reuse(proxy_->memory());
    for (const os::mapping& buffer : peers_ ? peers_->buffers : std::vector<os::mapping>{})
      if (buffer) pool_.forbid_reuse(buffer);
  }

  [[nodiscard]] std::string describe() const {
    return text("device: ", rt_.name(), " ", device_, " (", properties_.name, " at ", properties_.bus, ")",
                proxy_ ? ", " + describe_path() : "", "\n");
  }

  std::atomic<bool> captured = false;  // a graph may hold calls of this communicator

 private:
  // They follow the fusion buffers on the GPU.
  struct device_words {
    std::uint64_t failed, graph_lock;
    array<work_blocks, pipeline_depth> lanes;
    array<work_blocks, stream_queues::count> messages;
  };

  static device_properties load_kernels(const runtime& rt, int device) {
    rt.load_kernels();
    return rt.properties_of(device);
  }

  [[nodiscard]] device_words* words() const {
    return reinterpret_cast<device_words*>(memory_.get() + (4 * max_fused_bytes));
  }

  void warn(const auto&... words) const { comm_.job()->config.log(log_level::warning, text(words...)); }

  [[nodiscard]] std::string describe_path() const {
    if (peers_->holds_all_ranks()) return "over peer memory";
    const participant_list& islands = comm_.plans().topology().groups(call_source::gpu);
    const std::string inside =
        islands.largest == 1 ? "" : text("over peer memory in ", islands.count(), " islands, and between them ");
    return text(inside, proxy_->uses_gpu_direct() ? "straight to the network" : "through the host", ", because ",
                peers_->problem.reason);
  }

  [[nodiscard]] kernel_activity activity() const {
    if (!monitor_.idle() || message_queues_.any_busy()) return kernel_activity::busy;
    return captured ? kernel_activity::unknown : kernel_activity::idle;
  }

  comm_impl& comm_;
  const runtime& rt_;
  memory_pool& pool_;
  int device_;
  owned_stream own_stream_{rt_.make_stream(false), {&rt_}};
  device_properties properties_;
  std::shared_ptr<std::atomic_flag> warned_;  // some communicator of the job has warned that it lacks peer memory

  // Where ranks are threads, another may launch a kernel at any time, so nothing may be freed. This member comes before
  // those that own memory, so that it outlives them.
  std::shared_ptr<void> other_ranks_kernels_ = ranks_in_process(comm_) > 1
                                                   ? pool_.add_user([] { return kernel_activity::busy; })
                                                   : nullptr;
  os::mapping memory_ = pool_.allocate(memory_kind::ordinary, (4 * max_fused_bytes) + sizeof(device_words), true);
  kernel_monitor monitor_{pool_.allocate(memory_kind::pinned, sizeof(host_flags), true), &words()->failed,
                          comm_.waiter()};
  stream_order order_{rt_, monitor_};
  gpu_direct direct_{comm_, rt_, device_, properties_};
  stream_queues message_queues_{rt_, words()->messages.at,
                                properties_.multiprocessors / static_cast<unsigned>(ranks_in_process(comm_))};
  copy_thread copies_{comm_, rt_, device_};
  std::unique_ptr<peer_memory> peers_;
  std::unique_ptr<collective_proxy> proxy_;
  message_layer messages_{comm_, message_queues_, copies_};
  shared_arrays arrays_;
  replay_thread collective_replays_{comm_}, message_replays_{comm_};
  std::shared_ptr<void> own_kernels_ = pool_.add_user([this] { return activity(); });
};

}  // namespace rondo::detail::gpu
