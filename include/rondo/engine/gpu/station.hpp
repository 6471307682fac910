// What one communicator has on its GPU, and the two halves of a collective there: what is launched, and what the host
// does meanwhile.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <rondo/engine/fusion.hpp>
#include <rondo/engine/gpu/ferry.hpp>
#include <rondo/engine/gpu/handover.hpp>
#include <rondo/engine/gpu/trial.hpp>
#include <string>

namespace rondo::detail::gpu {

enum class route : std::uint8_t {
  alone,   // a copy, in a communicator of one
  peer,    // a kernel over peer memory
  staged,  // the host's engines, through the ferry; or in a blocking call, perhaps the handover
};

template <class V>
class station final : public attachment {
 public:
  using stream = typename V::stream;

  // Collective, with `device` selected.
  [[gnu::cold]] station(session& s, int number)
      : device{number},
        session_{s},

        card_{(kernel_set<V>::preload_all(), V::properties_of(device))},
        fusion_space_{heap<V>::get().require(memory_kind::ordinary, (4 * most_fused_bytes) + sizeof(pack), true)},
        eyes_{heap<V>::get().require(memory_kind::pinned, sizeof(board), true), s.usual_watch()},
        ferry_{s.usual_watch(), eyes_, card_, std::max(card_.multiprocessors / static_cast<unsigned>(s.size()), 1U)},
        peers_{s, card_, own_.get()} {
    V::clear(fusion_space(true) + (2 * most_fused_bytes), sizeof(pack), own_.get());
    V::finish(own_.get());
    if (has_peers()) put_on_trial(s, peers_, fusion_space(false), card_.threads, own_.get());
    if (s.size() > 1)
      handover_ =
          std::make_unique<handover<V>>(s, device, own_.get(), std::span{fusion_space(false), most_fused_bytes});
  }

  ~station() override { drain(); }

  static station& of(const session& s) { return static_cast<station&>(*s.device); }

  [[nodiscard]] stream own_stream() const { return own_.get(); }
  [[nodiscard]] stream message_stream() const { return for_messages_.get(); }
  [[nodiscard]] std::byte* fusion_space(bool in_graph) const {
    return fusion_space_.get() + (in_graph ? 2 * most_fused_bytes : 0);
  }
  [[nodiscard]] lookout& eyes() { return eyes_; }
  [[nodiscard]] ferry<V>& boat() { return ferry_; }
  [[nodiscard]] bool has_peers() const { return peers_.obstacle.empty(); }
  [[nodiscard]] const std::string& obstacle() const { return peers_.obstacle; }

  // Whether a blocking send or receive can leave these bytes on the GPU, and if so, where that is.
  [[nodiscard]] transport::residence residence_for(int peer, std::size_t bytes) const {
    return handover_ ? handover_->residence_for(peer, bytes) : transport::residence{};
  }

  [[nodiscard]] route route_of(const work& task) const {
    return session_.size() == 1 ? route::alone : has_peers() && !task.pairwise() ? route::peer : route::staged;
  }

  std::uint64_t next_ticket() { return ++tickets_; }

  // Enqueues what `launches` does after the communicator's earlier calls, on whatever streams they are. Between a graph
  // and what is outside it no event can stand.
  void in_order(stream to, std::uint64_t capture, auto launches) {
    const auto event = capture != 0 ? last_captured_.get() : last_call_.get();
    if (capture == 0 || capture == capture_) V::wait(to, event);
    try {
      launches();
    } catch (...) {
      V::record(event, to);
      throw;
    }
    V::record(event, to);
    if (capture != 0) capture_ = capture;
  }

  // Ends the kernels of all calls so far, and any later one.
  [[gnu::cold]] void drain() noexcept try {
    eyes_.halt();
    const selection<V> there{device};
    V::finish(last_call_.get());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The GPU has failed, and runs nothing more.
  }

  void copy(std::span<const copy_order> all, stream to) const { launch_copies<V>(all, card_.threads, to); }

  // Nothing orders one graph with another, so each says when it takes and leaves their space, in the word behind that.
  void claim_graph_space(bool takes, stream to) const {
    auto* const word = reinterpret_cast<std::uint64_t*>(fusion_space(true) + (2 * most_fused_bytes));
    V::launch(claim_kernel<V>, 1, 1, to, claim_order{word, takes, eyes_.words()});
  }

  void launch_ferry(stream to, std::uint64_t ticket) const {
    ferry_.launch(to, ticket, has_peers() ? peers_.windows[static_cast<std::size_t>(session_.rank())].get() : nullptr);
  }

  // With a resident ferry, if it is staged.
  void launch(const work& task, stream to, std::uint64_t signature, std::uint64_t ticket) const {
    const route way = route_of(task);
    if (way == route::peer) return sail(task).launch(to, card_.threads, eyes_.words(), signature, ticket);
    if (way == route::staged) return launch_ferry(to, ticket);
    const piece all = task.input(0);
    const copy_order whole{task.out, all.data, all.count * task.element_size};
    if (task.kind != collective::exscan && all.data != task.out) copy({&whole, 1}, to);
  }

  // The host's half of what `launch` has enqueued, or is about to. It makes no call to the vendor.
  void attend(const errand& e, std::uint64_t ticket) {
    const route way = route_of(e.task);
    const bool waits = way != route::alone && ticket != 0;
    if (waits) eyes_.await_start(ticket);
    session_.perform(e.made, e.first->where, e.task.all_bytes(session_.size()), [&] {
      if (waits && way == route::peer) eyes_.await_success(ticket, sail(e.task).channels());
      if (way == route::staged) run_on_host(e, ferry_.resident());
      if (way == route::staged) ferry_.dismiss();
    });
  }

  // Both halves, on this thread and the communicator's own stream.
  void run(const errand& e) {
    session_.perform(e.made, e.first->where, e.task.all_bytes(session_.size()), [&] {
      const route way = route_of(e.task);
      const std::uint64_t ticket = next_ticket();
      copy(e.packing, own_.get());
      if (way == route::staged)
        is_for_handover(e) ? handover_->run(e.task, nullptr) : run_on_host(e, ferry_.shuttle(own_.get()));
      if (way != route::staged) launch(e.task, own_.get(), session_.members()->calls.current().signature, ticket);
      if (way == route::peer)
        eyes_.await_success(ticket, sail(e.task).channels(), [&] { std::ignore = V::finished(own_.get()); });
      copy(e.unpacking, own_.get());
    });
  }

  [[nodiscard, gnu::cold]] std::string describe() const override {
    std::string path = has_peers() ? "over peer memory" : "through the host, because " + obstacle();
    if (!has_peers() && handover_ && handover_->agreed()) path += "; large blocking calls go straight to the network";
    return text("device: ", V::name, " ", device, " (", card_.name, " at ", card_.bus, ")",
                session_.size() > 1 ? ", " + path : "", "\n");
  }

  // The thread that attends a kernel finds better words, so it goes first.
  void audit() override {
    if (!eyes_.troubled() || session_.members()->state.failed()) return;
    session_.take_turn();
    session_.usual_watch().rule(eyes_.explain());
  }

  void probe() override try {
    const selection<V> there{device};
    std::ignore = V::finished(last_call_.get());
  } catch (const error& fault) {
    session_.usual_watch().rule({session_.members()->as_own_failure(fault)});
    eyes_.write_off();
  }

  [[gnu::cold]] void let_go_of_peers() override {
    const selection<V> there{device};
    V::finish(last_call_.get());
    for (int rank = 0; os::mapping & window : peers_.windows)
      if (rank++ != session_.rank()) window.reset();
  }

  [[gnu::cold]] void settle() noexcept override try {
    if (!session_.backlog) return;
    const selection<V> there{device};
    if (V::finished(last_call_.get())) return session_.backlog->finish_collectives();
    if (!session_.members()->state.failed() && streamed)
      session_.job()->chosen.log(log_level::warning,
                                 "a communicator was destroyed before its calls on a stream had ended, which cuts them "
                                 "short; call close(), or wait for the stream first");
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // What is left is aborted.
  }

  const int device;
  bool streamed = false;           // a call has been made on a user's stream
  bool messages_streamed = false;  // and a later message must not overtake it

 private:
  [[nodiscard]] bool is_for_handover(const errand& e) const { return handover_ && handover_->suits(e.task); }

  void run_on_host(const errand& e, mover& far) {
    is_for_handover(e) ? handover_->run(e.task, &far) : (session_.*e.first->dispatch)(e.task, &far);
  }

  [[nodiscard]] sailing<V> sail(const work& task) const {
    return {peers_, task, *session_.members(), session_.job()->chosen.forced.allreduce};
  }

  session& session_;
  owned_stream<V> own_{V::make_stream()}, for_messages_{V::make_stream(true)};
  owned_event<V> last_call_{V::make_event()}, last_captured_{V::make_event()};

  // A thread of another rank may launch a kernel at any time.
  std::shared_ptr<void> hold_ = heap<V>::get().hold(
      [this, crowded = housemates(session_) > 1] { return crowded || !V::finished(last_call_.get()); });
  properties card_;
  os::mapping fusion_space_;
  lookout eyes_;
  ferry<V> ferry_;
  peer_memory<V> peers_;
  std::unique_ptr<handover<V>> handover_;  // unless it is alone
  std::uint64_t tickets_ = 0, capture_ = 0;
};

}  // namespace rondo::detail::gpu
