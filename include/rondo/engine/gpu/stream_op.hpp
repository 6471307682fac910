// A bundle that returns early on a GPU. The calling thread enqueues all its kernels, and the backlog attends them.
//
//   on a stream    sends leave | pack, collective, unpack | ... | receives arrive | signal
//   async          the same for the collectives, on the communicator's own stream
//
// The signal kernel tells the host that all has ended. A peer kernel that comes last on a stream does that itself.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <rondo/engine/gpu/bounce_buffers.hpp>
#include <rondo/engine/gpu/context.hpp>
#include <utility>
#include <vector>

namespace rondo::detail::gpu {

template <class V>
class stream_op {
 public:
  // It takes the bundle's collectives, and on a stream its messages too.
  stream_op(comm_impl& s, op_group& calls, bool on_stream, bool captured)
      : comm_{s},
        context_{gpu_context<V>::of(s)},
        orders_{std::move(calls.collectives)},
        messages_{on_stream ? std::exchange(calls.messages, {}) : std::vector<p2p_pair>{}},
        bounce_{messages_},
        on_stream_{on_stream},
        captured_{captured} {
    calls.collectives.clear();
    fusion{s, [&] { return context_.fusion_space(captured); }, [&](fused_op e) { legs_.push_back({std::move(e)}); }}
        .run(orders_);
  }

  // A graph replays no host code.
  void require_capturable() const {
    if (!messages_.empty()) {
      const p2p_args& o = messages_[0].send.order.sends ? messages_[0].send.order : messages_[0].receive.order;
      const std::string complaint = text(o.to_string(), ": a send or receive cannot be captured in a graph");
      orders_.empty() ? comm_.reject(complaint) : comm_.refuse_async(o.where, complaint);
    }
    for (const leg& l : legs_)
      if (context_.route_of(l.what.task) == route::staged)
        comm_.refuse_async(
            l.what.first->where,
            text(to_string(l.what.made, l.what.first->where), ": it cannot be captured in a graph, because it passes ",
                 "through the host: ", context_.has_peers() ? "alltoallv always does" : context_.barred().reason));
  }

  // Gives each kernel its ticket and its signature. From here on the passage must be attended.
  void book() {
    const auto launch_id = [&] { return captured_ ? 0 : context_.next_ticket(); };
    comm_.mark_async();
    departure_ = launch_id();
    for (leg& l : legs_) l.launch_id = launch_id(), l.signature = comm_.predict_signature(l.what.made);
    arrival_ = launch_id();
    if (captured_) return;
    const bool ends_in_collective =
        on_stream_ && messages_.empty() && !legs_.empty() && legs_.back().what.unpacking.empty();
    const unsigned channels = ends_in_collective ? context_.channels_of(legs_.back().what.task) : 0;
    signals_ = channels == 0;
    completion last{};
    last.launch_id = (signals_ ? arrival_ : legs_.back().launch_id) & completion::max_launch_id;
    last.channels = static_cast<std::uint8_t>(channels);
    context_.monitor_of_kernels().expect(last);
    if (on_stream_) context_.last_streamed = last;
  }

  void launch(typename V::stream to) const try {
    const auto call = [&](std::uint64_t launch_id) {
      return launch_context{context_.monitor_of_kernels().words(), launch_id, on_stream_};
    };
    if (!messages_.empty()) context_.launch_ferry(to, call(departure_));
    for (const leg& l : legs_) {
      const bool claims = captured_ && l.what.made.variant == call_variant::fused;
      if (claims) context_.claim_graph_space(true, to);
      context_.copy(l.what.packing, to);
      context_.launch(l.what.task, to, call(l.launch_id), l.signature);
      context_.copy(l.what.unpacking, to);
      if (claims) context_.claim_graph_space(false, to);
    }
    if (!messages_.empty()) context_.launch_ferry(to, call(arrival_));

    // A kernel may leave its writes in the GPU's caches, and an event writes those back. A request's output must be
    // there for a copy engine as soon as the signal has come.
    if (!on_stream_) context_.order().mark(to);
    if (signals_) V::launch(signal_kernel<V>, 1, 1, to, signal_args{context_.monitor_of_kernels().words(), arrival_});
    if (!captured_) context_.order().mark(to);
  } catch (...) {
    context_.monitor_of_kernels().write_off();
    if (!captured_) context_.order().mark(to);
    throw;
  }

  // A request gives its buffers back when it ends, so even after a failure its kernels must have ended first.
  void attend(bool has_callback) try {
    comm_.guarded([&] {
      p2p_request post{comm_, messages_};
      if (!messages_.empty()) carry(bounce_.outgoing, true, departure_), post.post();
      for (const leg& l : legs_) context_.attend(l.what, l.launch_id);
      if (!messages_.empty()) post.wait(comm_.usual_watch().options, false), carry(bounce_.incoming, false, arrival_);
      if (signals_) context_.monitor_of_kernels().await_drained(arrival_);
    });
  } catch (...) {
    if (!on_stream_) context_.monitor_of_kernels().await_halted(arrival_, has_callback);
    throw;
  }

 private:
  struct leg {
    fused_op what;
    std::uint64_t launch_id = 0, signature = 0;
  };

  void carry(std::span<const copy_args> all, bool to_host, std::uint64_t launch_id) {
    context_.monitor_of_kernels().await_start(launch_id);
    context_.boat().resident();
    for (const copy_args& c : all) context_.boat().carry(c, to_host);
    context_.boat().dismiss();
  }

  comm_impl& comm_;
  gpu_context<V>& context_;
  std::deque<queued_call> orders_;
  std::vector<p2p_pair> messages_;
  bounce_buffers bounce_;
  bool on_stream_, captured_, signals_ = false;
  std::vector<leg> legs_;
  std::uint64_t departure_ = 0, arrival_ = 0;
};

}  // namespace rondo::detail::gpu
