// The driver for buffers in a GPU's memory. engine/driver.hpp says what each function is for.
#pragma once

#include <memory>
#include <rondo/device/gpu.hpp>
#include <rondo/engine/driver.hpp>
#include <rondo/engine/gpu/stream_op.hpp>
#include <source_location>
#include <span>

namespace rondo::detail {

template <class V>
struct driver<gpu::policy<V>> {
  static constexpr bool is_gpu = true;

  // It comes after joining, so that the others hear of a rank with no GPU at once.
  [[gnu::cold]] static void attach(comm_impl& s, const comm_impl* whole) {
    s.guarded([&] {
      const int count = V::count();
      if (count == 0)
        fail(errc::device, "there is no ", V::name, " GPU or driver here, or all GPUs are hidden: ", V::why_none(),
             "\nAsk rondo::device::gpu::count() first, and without one use rondo::communicator.");
      const std::optional<int> demanded = s.job()->config.user_options.device;
      const int device = whole != nullptr ? gpu_context::of(*whole).device : demanded ? *demanded : V::current();
      if (device < 0 || device >= count)
        fail(errc::invalid_argument, "options.device is ", device, ", but this process sees GPUs 0 to ", count - 1);
      const gpu::device_guard<V> there{device};
      s.device = std::make_unique<gpu_context>(s, device, whole != nullptr ? &gpu_context::of(*whole) : nullptr);
    });
  }

  static arg_error inspect(comm_impl& s, collective kind, const arguments& given) {
    const bool at_root = s.rank() == given.root;
    const arg_error found = traits_of(kind).reads(at_root) ? inspect(s, given.in) : arg_error{};
    const bool same = traits_of(kind).reads(at_root) && given.in.count != 0 && given.in.data == given.out.data;
    return !found && !same && traits_of(kind).writes(at_root) ? inspect(s, given.out) : found;
  }

  static arg_error inspect(comm_impl& s, const p2p_pair& pair) {
    arg_error found;
    for (const p2p_op* m : {&pair.send, &pair.receive})
      if (!found && m->order.peer != no_rank) found = inspect(s, m->order.data);
    return found;
  }

  template <collective Kind>
  static void run(comm_impl& s, const arguments& given, std::source_location where, arg_error known) {
    s.drain_async();
    queued_call one{std::integral_constant<collective, Kind>{}, s, given, nullptr, where};
    if (!known) known = one.found || given.host_value ? one.found : inspect(s, Kind, given);
    if (!known && !given.host_value) known = flaw_in_default_stream(s);
    if (known) s.refuse(one.made, where, explain(known));
    if (!given.host_value) return block_on(s, [&] { gpu_context::of(s).run({&one}); });
    s.device->audit();
    if (gpu_context::of(s).has_peers()) one.made.variant = call_variant::host_value;
    s.perform(one.made, where, one.task.all_bytes(s.size()), [&] { s.dispatch<Kind>(one.task); });
  }

  static void run(comm_impl& s, const std::deque<queued_call>& all) {
    gpu_context& here = gpu_context::of(s);
    if (const arg_error found = flaw_in_default_stream(s)) refuse(s, all, {}, found);
    block_on(s, [&] {
      fusion{s, [&] { return here.fusion_space(false); }, [&](const fused_op& e) { here.run(e); }}.run(all);
    });
  }

  static void exchange(comm_impl& s, std::span<p2p_pair> pairs, interval timeout) {
    const gpu_context& here = gpu_context::of(s);
    if (const arg_error found = flaw_in_default_stream(s)) refuse(s, {}, pairs, found);
    for (p2p_pair& p : pairs)
      for (p2p_op* const m : {&p.receive, &p.send})
        if (m->order.peer != no_rank && (m == &p.receive || !p.in_place()))
          m->where = here.residence_for(m->order.peer, m->order.data);
    const gpu::device_guard<V> there{here.device};
    const gpu::bounce_buffers copies = send_off(s, pairs, timeout);
    s.guarded([&] { here.await(here.message_stream(), {timeout}); });  // the transport may touch the buffers itself
    exchange_messages(s, pairs, timeout);
    s.guarded([&] { copy_now(here, copies.incoming, {timeout}); });
  }

  // The backlog gets the passage first, since a launch may block until earlier kernels have been attended.
  static void submit(comm_impl& s, const std::shared_ptr<pending_ops>& entry, any_stream stream) {
    gpu_context& here = gpu_context::of(s);
    const gpu::device_guard<V> there{here.device};
    const auto to = stream ? static_cast<typename V::stream>(*stream) : here.own_stream();
    std::uint64_t capture = 0;
    if (stream) s.guarded([&] { capture = V::capture_of(to); });
    if (const arg_error found = stream ? arg_error{} : flaw_in_default_stream(s))
      refuse(s, entry->calls.collectives, entry->calls.messages, found);
    const auto queue = async_queue<device::cpu>::of(s);
    const bool has_messages = !entry->calls.messages.empty();
    if (!stream && has_messages) {
      const auto copies = std::make_shared<gpu::bounce_buffers>(send_off(s, entry->calls.messages, entry->timeout));
      entry->delivery = [&here, copies, timeout = entry->timeout] {
        copy_now(here, copies->incoming, {.timeout = timeout, .background = os::thread::is_rondo_thread});
      };
      if (entry->calls.collectives.empty()) return queue->submit(entry);
    }
    const auto trip = std::make_shared<gpu::stream_op<V>>(s, entry->calls, stream.has_value(), capture != 0);
    if (capture != 0) {
      trip->require_capturable();
      here.captured = true;
    } else {
      s.guarded([&] {
        if (!stream) here.order().follow_default_streams(to);
        if (!here.order().follow_earlier_calls(to))
          here.monitor_of_kernels().await_own(wait_options{entry->timeout},
                                              [&] { return here.monitor_of_kernels().idle(); });
      });
    }
    here.messages_streamed |= stream && has_messages;
    entry->device_work = [trip, has_callback = static_cast<bool>(entry->on_completion)] { trip->attend(has_callback); };
    trip->book();
    queue->submit(entry);
    s.guarded([&] {
      if (capture == 0) return trip->launch(to);
      here.order().in_capture(to, capture, [&] { trip->launch(to); });
    });
  }

  // It has no timeout of its own, since the work is the user's, and each call among it has one. Another
  // communicator's failure is thrown too, or the wait would last until that one stopped the GPU.
  static void synchronize(comm_impl& s, typename V::stream stream) {
    s.check_with_device();
    gpu_context& here = gpu_context::of(s);
    const gpu::device_guard<V> there{here.device};
    if (V::capture_of(stream) != 0) s.reject("synchronize: the stream is being captured");
    std::optional<error> of_another;
    s.guarded([&] {
      const auto ended = [&] { return of_another || s.members()->health.failed() || V::finished(stream); };
      here.monitor_of_kernels().await_own(wait_options{never}, ended,
                                          [&] { of_another = here.monitor_of_kernels().watchdog().take_error(); });
    });
    s.check();
    if (of_another) throw error{*of_another};
  }

  // Ranks with host memory may share theirs, so this one takes part in that too.
  [[gnu::cold]] static os::mapping allocate(comm_impl& s, const call_header& made, std::uint64_t count,
                                            std::source_location where) {
    s.drain_async();
    s.check();  // before allocating, which can wait for a held stream
    const gpu_context& here = gpu_context::of(s);
    const gpu::device_guard<V> there{here.device};
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(std::max<std::uint64_t>(count, 1), made.element_size, &bytes)) bytes = SIZE_MAX;
    os::mapping memory;
    try {
      memory = gpu::memory_pool<V>::get().obtain(gpu::memory_kind::ordinary, bytes, true);
    } catch (const error& refusal) {
      s.refuse(made, where, text("GPU ", here.device, " has no room for ", count, " elements: ", refusal.message()));
    }
    s.guarded([&] {
      V::clear(memory.get(), bytes, here.own_stream());
      V::finish(here.own_stream());
    });
    std::ignore = s.allocate(made, 0, where);
    return memory;
  }

 private:
  using gpu_context = gpu::gpu_context<V>;

  static arg_error inspect(comm_impl& s, buffer_view buffer) {
    s.require_open();
    if (buffer.count == 0 || buffer.data == nullptr) return {};
    const int device = gpu_context::of(s).device;
    int home = 0;
    s.guarded([&] {
      const gpu::device_guard<V> there{device};
      home = V::home_of(buffer.data);
    });
    return gpu::flaw_in_home(home, device);
  }

  // A call that is on no stream follows the default one, whose work does not run while it is being captured.
  static arg_error flaw_in_default_stream(comm_impl& s) {
    s.require_open();
    bool captured = false;
    s.guarded([&] {
      const gpu::device_guard<V> there{gpu_context::of(s).device};
      captured = V::capture_of(V::default_stream()) != 0;
    });
    return captured
               ? arg_error{"this thread's default stream is being captured; to capture the call, put on(stream) first"}
               : arg_error{};
  }

  // Collectives that are refused take a number, and messages have none.
  [[noreturn, gnu::cold]] static void refuse(comm_impl& s, const std::deque<queued_call>& orders,
                                             std::span<const p2p_pair> messages, arg_error found) {
    if (!orders.empty())
      s.refuse_async(orders[0].where, text(to_string(orders[0].made, orders[0].where), ": ", explain(found)));
    s.reject(messages.empty() ? explain(found) : messages[0].complaint(s.size(), found));
  }

  // The call has its turn, so earlier ones have ended. It is not made until the default stream has come to it. It gives
  // its buffers back when it ends, so even after a failure its kernels must have ended first.
  static void block_on(comm_impl& s, auto action) {
    gpu_context& here = gpu_context::of(s);
    const gpu::device_guard<V> there{here.device};
    here.audit();
    try {
      s.guarded([&] {
        here.await(here.order().join_default_streams(), s.usual_watch().options);
        action();
        V::finish(here.own_stream());
      });
    } catch (...) {
      here.drain(false);
      throw;
    }
  }

  // A copy to or from ordinary host memory blocks inside the runtime, so the stream is waited for first.
  static void copy_now(const gpu_context& here, std::span<const copy_args> all, wait_options options) {
    if (all.empty()) return;
    const gpu::device_guard<V> there{here.device};
    here.await(here.message_stream(), options);
    for (const copy_args& c : all) V::copy(c.to, c.from, c.bytes, here.message_stream());
    V::finish(here.message_stream());
  }

  static gpu::bounce_buffers send_off(comm_impl& s, std::span<p2p_pair> pairs, interval timeout) {
    gpu_context& here = gpu_context::of(s);
    if (std::exchange(here.messages_streamed, false)) s.drain_async();
    gpu::bounce_buffers copies{pairs};
    s.guarded([&] {
      here.order().follow_default_streams(here.message_stream());
      copy_now(here, copies.outgoing, {timeout});
    });
    return copies;
  }
};

}  // namespace rondo::detail
