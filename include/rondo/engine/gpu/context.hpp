// What one communicator has on its GPU, and the two halves of a collective there: what is launched, and what the host
// does meanwhile.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <rondo/engine/async/fusion.hpp>
#include <rondo/engine/gpu/gpu_direct.hpp>
#include <rondo/engine/gpu/peer/verify.hpp>
#include <rondo/engine/gpu/staging_copier.hpp>
#include <rondo/engine/gpu/stream_order.hpp>
#include <string>

namespace rondo::detail::gpu {

enum class route : std::uint8_t {
  alone,   // a copy, in a communicator of one
  peer,    // a kernel over peer memory
  staged,  // the host's engines, through the ferry; or in a blocking call, perhaps the handover
};

template <class V>
class gpu_context final : public device_backend {
 public:
  using stream = typename V::stream;

  // Collective, with `device` selected. `whole` is the station of the communicator that this one is made from, or null.
  [[gnu::cold]] gpu_context(comm_impl& s, int number, const gpu_context* whole)
      : device{number},
        comm_{s},
        card_{load_kernels(device)},
        warned_{whole != nullptr ? whole->warned_ : std::make_shared<std::atomic_flag>()},
        fusion_space_{memory_pool<V>::get().obtain(memory_kind::ordinary, (4 * max_fused_bytes) + sizeof(pack), true)},
        monitor_{memory_pool<V>::get().obtain(memory_kind::pinned, sizeof(host_flags), true), s.usual_watch()},
        copier_{s.usual_watch(), monitor_, card_,
                std::max(card_.multiprocessors / static_cast<unsigned>(s.size()), 1U)},
        peers_{s, card_, own_.get()} {
    V::clear(fusion_space(true) + (2 * max_fused_bytes), sizeof(pack), own_.get());
    V::finish(own_.get());
    if (has_peers()) verify_peer_writes(s, peers_, fusion_space(false), card_.threads, own_.get());
    if (s.size() == 1) return;
    direct_ =
        std::make_unique<gpu_direct<V>>(s, device, card_, own_.get(), std::span{fusion_space(false), max_fused_bytes});
    gpu_topology paths = peers_.topology();
    paths.direct = direct_->agreed();
    s.plans().set_gpu_topology(paths);
    warn_of_setup(whole == nullptr);
  }

  // Memory is used again only if all kernels that touch it are known to have ended.
  ~gpu_context() override {  // NOLINT(bugprone-exception-escape): only a mutex can throw
    if (!drain(true) || captured) {
      for (const os::mapping& memory : {fusion_space_, monitor_.memory(), copier_.memory()})
        memory_pool<V>::get().forbid_reuse(memory);
      for (const os::mapping& window : peers_.windows)
        if (window) memory_pool<V>::get().forbid_reuse(window);
    }
  }

  static gpu_context& of(const comm_impl& s) { return static_cast<gpu_context&>(*s.device); }

  [[nodiscard]] stream own_stream() const { return own_.get(); }
  [[nodiscard]] stream message_stream() const { return for_messages_.get(); }
  [[nodiscard]] std::byte* fusion_space(bool in_graph) const {
    return fusion_space_.get() + (in_graph ? 2 * max_fused_bytes : 0);
  }
  [[nodiscard]] kernel_monitor& monitor_of_kernels() { return monitor_; }
  [[nodiscard]] staging_copier<V>& boat() { return copier_; }
  [[nodiscard]] stream_order<V>& order() { return order_; }
  [[nodiscard]] bool has_peers() const { return !peers_.barred; }
  [[nodiscard]] const peer_access_problem& barred() const { return peers_.barred; }

  // Whether a blocking send or receive can leave these bytes on the GPU, and if so, where that is.
  [[nodiscard]] transport::residence residence_for(int peer, buffer_view data) const {
    return direct_ ? direct_->residence_for(peer, data) : transport::residence{};
  }

  [[nodiscard]] route route_of(const coll_args& task) const {
    const stage_kind first = comm_.plans().select_for_gpu(task).first();
    return first == stage_kind::copy_local     ? route::alone
           : first == stage_kind::copy_to_host ? route::staged
                                               : route::peer;
  }

  // Zero unless it takes a peer kernel.
  [[nodiscard]] unsigned channels_of(const coll_args& task) const {
    return route_of(task) == route::peer ? sail(task).channels() : 0;
  }

  std::uint64_t next_ticket() { return ++tickets_; }

  // Unlike the vendor's own wait, this one ends when the communicator fails.
  void await(stream awaited, wait_options options) const {
    monitor_.await_own(options, [&] { return V::finished(awaited); });
  }

  // Halts all kernels for good. It waits for those on the communicator's own stream, or for those of `all` calls, and
  // returns whether it could.
  [[gnu::cold]] bool drain(bool all) noexcept try {
    monitor_.halt_kernels();
    const device_guard<V> there{device};
    const bool follows = !all || order_.follow_earlier_calls(own_.get());
    V::finish(own_.get());
    return follows;
  } catch (const std::exception&) {
    return false;
  }

  void copy(std::span<const copy_args> all, stream to) const { launch_copies<V>(all, card_.threads, to); }

  // Nothing orders one graph with another, so each says when it takes and leaves their space, in the word behind that.
  void claim_graph_space(bool takes, stream to) const {
    auto* const word = reinterpret_cast<std::uint64_t*>(fusion_space(true) + (2 * max_fused_bytes));
    V::launch(graph_lock_kernel<V>, 1, 1, to, graph_lock_args{word, takes, monitor_.words()});
  }

  void launch_ferry(stream to, const launch_context& call) const {
    copier_.launch(to, call, has_peers() ? peers_.windows[static_cast<std::size_t>(comm_.rank())].get() : nullptr);
  }

  // With a resident ferry, if it is staged.
  void launch(const coll_args& task, stream to, const launch_context& call, std::uint64_t signature) const {
    const route way = route_of(task);
    if (way == route::peer) return sail(task).launch(to, card_.threads, call, signature);
    if (way == route::staged) return launch_ferry(to, call);
    const chunk all = task.input(0);
    const copy_args whole{task.out, all.data, all.count * task.element_size};
    if (task.kind != collective::exscan && all.data != task.out) copy({&whole, 1}, to);
  }

  // The host's half of what `launch` has enqueued, or is about to. It makes no call to the vendor.
  void attend(const fused_op& e, std::uint64_t launch_id) {
    const route way = route_of(e.task);
    const bool waits = way != route::alone && launch_id != 0;
    if (waits) monitor_.await_start(launch_id);
    comm_.perform(e.made, e.first->where, e.task.all_bytes(comm_.size()), [&] {
      if (waits && way == route::peer) monitor_.await_success(launch_id, sail(e.task).channels());
      if (way == route::staged) run_on_host(e, copier_.resident());
      if (way == route::staged) copier_.dismiss();
    });
  }

  // Both halves, on this thread and the communicator's own stream.
  void run(const fused_op& e) {
    comm_.perform(e.made, e.first->where, e.task.all_bytes(comm_.size()), [&] {
      const route way = route_of(e.task);
      const std::uint64_t launch_id = next_ticket();
      copy(e.packing, own_.get());
      if (way != route::staged) {
        launch(e.task, own_.get(), {monitor_.words(), launch_id, false}, comm_.members()->calls.current().signature);
      } else if (is_for_handover(e) && direct_->takes_buffers(e.task)) {
        direct_->run(e.task);
      } else {
        run_on_host(e, copier_.shuttle(own_.get()));
      }
      if (way == route::peer)
        monitor_.await_success(launch_id, sail(e.task).channels(), [&] { std::ignore = V::finished(own_.get()); });
      copy(e.unpacking, own_.get());
    });
  }

  [[nodiscard, gnu::cold]] std::string describe() const override {
    std::string path = has_peers() ? "over peer memory" : "through the host, because " + barred().reason;
    if (!has_peers() && direct_ && direct_->agreed()) path += "; large blocking calls go straight to the network";
    return text("device: ", V::name, " ", device, " (", card_.name, " at ", card_.bus, ")",
                comm_.size() > 1 ? ", " + path : "", "\n");
  }

  // The thread that attends a kernel finds better words, so it goes first.
  void audit() override {
    if (!monitor_.has_error() || comm_.members()->health.failed()) return;
    comm_.drain_async();
    comm_.usual_watch().declare_failure(monitor_.explain());
  }

  // Any stream reports a fault, and this one is never captured.
  void probe() override try {
    const device_guard<V> there{device};
    std::ignore = V::finished(own_.get());
  } catch (const error& fault) {
    comm_.usual_watch().declare_failure({comm_.members()->as_own_failure(fault)});
    monitor_.write_off();
  }

  [[gnu::cold]] void unmap_peers() override {
    captured = false;
    for (int rank = 0; os::mapping & window : peers_.windows)
      if (rank++ != comm_.rank()) window.reset();
  }

  [[nodiscard, gnu::cold]] bool has_unreported_failure() const override {
    const stream_watchdog& watchdog = monitor_.watchdog();
    return comm_.members()->health.failed() && (streams_unfinished() || watchdog.has_held()) &&
           !watchdog.program_knows();
  }

  // Calls on a stream may end first, and each has its timeout. During unwinding or after an error the peers' calls may
  // never come, so then they get only a moment.
  [[gnu::cold]] void settle() noexcept override try {
    const comm_health& state = comm_.members()->health;
    const bool hurried = std::uncaught_exceptions() != 0 || monitor_.watchdog().program_knows();
    for (const instant start = clock::now(); streams_unfinished() && !state.failed(); os::sleep_for(1ms)) {
      if (hurried && clock::now() - start > 1s) break;
      probe();
    }
    if (comm_.async_queue && monitor_.idle() && !state.failed()) comm_.async_queue->finish_collectives();
    monitor_.watchdog().conclude(streams_unfinished());
  } catch (...) {  // from on_log
    monitor_.watchdog().trap();
  }

  const int device;
  std::optional<completion> last_streamed;  // the last call on a user's stream
  bool messages_streamed = false;           // a later message must not overtake it
  std::atomic<bool> captured = false;       // a graph may hold calls of this communicator

 private:
  [[gnu::cold]] static device_properties load_kernels(int device) {
    kernel_set<V>::preload_all();
    return V::properties_of(device);
  }

  [[gnu::cold]] void warn_of_setup(bool first_of_job) const {
    const auto warn = [&](const auto&... words) { comm_.job()->config.log(log_level::warning, text(words...)); };
    if (!barred().remedy.empty() && !warned_->test_and_set() && comm_.rank() == 0)
      warn("GPU collectives pass through the host, which is many times slower than peer memory, because ",
           barred().reason, "\n", barred().remedy);
    if (card_.has_kernel_timeout && first_of_job)
      warn("GPU ", device, " drives a display, so its driver may end a call that waits some seconds for a peer",
           "\nUse another GPU, or turn off the display's watchdog.");
  }

  [[nodiscard]] bool streams_unfinished() const {
    return (last_streamed && !monitor_.has_ended(*last_streamed)) || monitor_.graph_waits();
  }

  [[nodiscard]] bool is_for_handover(const fused_op& e) const {
    return comm_.plans().select_for_gpu(e.task).has(stage_kind::gpu_direct_call);
  }

  void run_on_host(const fused_op& e, copy_engine& far) { comm_.plans().run_gpu_staged(e.task, far); }

  [[nodiscard]] peer_launch<V> sail(const coll_args& task) const {
    return {peers_, task, *comm_.members(), comm_.plans().select_for_gpu(task)};
  }

  comm_impl& comm_;
  owned_stream<V> own_{V::make_stream()}, for_messages_{V::make_stream(true)};
  device_properties card_;
  std::shared_ptr<std::atomic_flag> warned_;  // of the host path, by any communicator of the job

  // Where ranks are threads, another may launch a kernel at any time. This lasts until the memory below is given back.
  std::shared_ptr<void> shared_process_ = ranks_in_process(comm_) > 1
                                              ? memory_pool<V>::get().consult([] { return activity::busy; })
                                              : nullptr;
  os::mapping fusion_space_;
  kernel_monitor monitor_;
  stream_order<V> order_{monitor_};
  staging_copier<V> copier_;
  peer_memory<V> peers_;
  std::unique_ptr<gpu_direct<V>> direct_;  // unless it is alone
  std::shared_ptr<void> own_kernels_ = memory_pool<V>::get().consult([this] {
    return !monitor_.idle() ? activity::busy : captured ? activity::perhaps : activity::idle;
  });
  std::uint64_t tickets_ = 0;
};

}  // namespace rondo::detail::gpu
