// The host's side of `host_flags`: waiting for a communicator's kernels, halting them, and turning their error word
// into a failure. Nothing here calls the GPU runtime, so any thread may wait without disturbing a user's capture.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <rondo/config/wait_deadline.hpp>
#include <rondo/device/gpu/host_flags.hpp>
#include <rondo/engine/gpu/graph_errors.hpp>
#include <rondo/engine/gpu/stream_watchdog.hpp>
#include <rondo/engine/wait/backoff.hpp>
#include <rondo/os/memory.hpp>
#include <utility>
#include <vector>

namespace rondo::detail::gpu {

void poll_until(const wait_context& waiter, auto done, const std::function<void()>& before_sleep = {}) {
  for (backoff wait{waiter}; !done();) {
    const interval pause = wait.next();
    if (pause == interval{}) continue;
    if (before_sleep) before_sleep();
    os::sleep_for(pause);
  }
}

// Which flags will show that all kernels of a call have ended. It fits one atomic word.
struct completion {
  static constexpr std::uint64_t max_launch_id = (std::uint64_t{1} << 56) - 1;

  std::uint64_t launch_id : 56;  // of the call's last kernel
  std::uint64_t channels : 8;    // of that kernel, or zero if it is the signal kernel
};

class kernel_monitor final : public kernel_observer {
 public:
  // `waiter` is the wait context of the communicator's collectives, and `failed` a word on the GPU.
  kernel_monitor(os::mapping pinned, std::uint64_t* failed, const wait_context& waiter)
      : memory_{std::move(pinned)},
        flags_{*std::construct_at(reinterpret_cast<host_flags*>(memory_.get()))},
        failed_{failed},
        waiter_{waiter},
        comm_{waiter.comm},
        watchdog_{flags_, waiter},
        graph_deadline_{waiter.config, waiter.config.timeout} {
    comm_.health.set_kernel_observer(this);
  }
  kernel_monitor(const kernel_monitor&) = delete;
  kernel_monitor& operator=(const kernel_monitor&) = delete;
  ~kernel_monitor() { comm_.health.set_kernel_observer(nullptr); }

  [[nodiscard]] host_flags* flags() const { return &flags_; }
  [[nodiscard]] const os::mapping& memory() const { return memory_; }
  [[nodiscard]] stream_watchdog& watchdog() { return watchdog_; }
  [[nodiscard]] const stream_watchdog& watchdog() const { return watchdog_; }

  // Kernels name a peer by its place among these ranks.
  void set_island(const std::vector<int>& ranks) { std::ranges::copy(ranks, island_.begin()); }

  [[nodiscard]] launch_context context_for(std::uint64_t launch_id, bool on_user_stream) const {
    return {&flags_, failed_, launch_id, on_user_stream};
  }

  std::uint64_t next_launch_id() { return ++last_launch_id_; }

  // Announces an async collective or one on a stream, before its kernels are launched.
  void expect(completion last, bool on_user_stream) {
    last_.store(last, std::memory_order_release);
    if (on_user_stream) last_on_user_stream_ = last;
    watchdog_.note_call();
  }

  // Says that expected kernels will never run, because the GPU has faulted or a launch has failed.
  void stop_expecting() { abandoned_ = true; }

  // Whether the GPU has finished all expected calls, which leaves out graphs. Any thread may ask.
  [[nodiscard]] bool idle() const { return has_ended(last_.load(std::memory_order_acquire)); }

  // Whether a collective on a user's stream has not ended, or a kernel in a graph is waiting for a peer.
  [[nodiscard]] bool user_streams_busy() const {
    const auto is_set = [](std::uint64_t& step) { return load_flag(step) != 0; };
    return !has_ended(last_on_user_stream_) || std::any_of(flags_.awaited.at, flags_.awaited.at + max_peers, is_set);
  }

  // Waits for this rank's own GPU, so a timeout blames no peer. The time allowed is at least the communicator's.
  void await_gpu(wait_options options, auto done, const std::function<void()>& before_sleep = {}) const {
    wait_deadline deadline{waiter_.config, std::max(options.timeout, waiter_.config.timeout)};
    wait_context waiter{waiter_.config, comm_, waiter_.control, waiter_.oversubscribed, options};
    waiter.on_stall = [&](interval waited) {
      if (const std::optional<error> timeout = deadline.check(waited, report_idle_gpu)) throw error{*timeout};
    };
    poll_until(waiter, done, before_sleep);
  }

  // The next three are for the thread that is running the communicator's collectives, and use that call's timeout.

  void await_start(std::uint64_t launch_id) const {
    await_gpu(waiter_.options, [&] { return load_flag(flags_.started) >= launch_id; });
  }

  void await_signal(std::uint64_t launch_id) const {
    await_gpu(waiter_.options, [&] { return load_flag(flags_.drained) >= launch_id; });
  }

  // Waits for a peer kernel, as any collective waits for its peers. The error word is read before the channels' flags,
  // so that the error of a later kernel is not taken for this one's.
  void await_peer_kernel(std::uint64_t launch_id, unsigned channels,
                         const std::function<void()>& before_sleep = {}) const {
    unsigned finished = 0;
    const auto done = [&] {
      const bool any_error = has_error();
      while (finished < channels && load_flag(flags_.succeeded.at[finished]) >= launch_id) ++finished;
      if (finished != channels && any_error) throw_error(waiter_);
      return finished == channels;
    };
    poll_until(waiter_, done, before_sleep);
  }

  // Waits for a call's signal kernel after a failure. Its kernels are halted, but they may still be queued behind a
  // user's stream that an earlier failed kernel holds up. That hold is released as soon as the program is certain to
  // get this call's error: through its callback, or because a thread waits for its request.
  void await_halted(std::uint64_t launch_id, bool has_callback) {
    while (load_flag(flags_.drained) < launch_id && !abandoned_) {
      if (has_callback || comm_.health.awaited) watchdog_.release();
      os::sleep_for(200us);
    }
  }

  [[nodiscard]] bool has_error() const { return load_flag(flags_.error_word) != 0; }

  // These two need `has_error`. The control threads explain a mismatch in a numbered call.
  [[noreturn]] void throw_error(const wait_context& waiter) const {
    const std::uint64_t why = load_flag(flags_.error_word);
    if ((why & kernel_error::in_graph) == 0) waiter.throw_mismatch(island_[why & kernel_error::peer]);
    waiter.fail(explain_error());
  }

  [[nodiscard]] comm_failure explain_error() const {
    const std::uint64_t why = load_flag(flags_.error_word);
    const int me = comm_.rank;
    if ((why & kernel_error::overlap) != 0)
      return {{errc::invalid_argument,
               text(comm_.name(me), " ran two calls of one communicator at the same time",
                    "\nOrder a graph's launch with the communicator's other calls, by one stream or an event."),
               {me}}};
    return {graph_errors::mismatch(waiter_, island_[why & kernel_error::peer])};
  }

  void halt_kernels() noexcept { std::atomic_ref{flags_.halt}.store(1, std::memory_order_release); }

  void halt() noexcept override {
    halt_kernels();
    watchdog_.start();
  }

  [[nodiscard]] bool holds_stream() const override { return watchdog_.is_holding(); }

  // No host thread waits for a kernel that a graph launched, so the control thread looks for its errors and timeouts.
  std::optional<comm_failure> find_failure(bool anyone_left) override {
    if ((load_flag(flags_.error_word) & kernel_error::in_graph) != 0) return explain_error();
    std::vector<int> late;
    std::uint64_t step = 0;
    for (unsigned peer = 0; peer < max_peers; ++peer) {
      const std::uint64_t awaited = load_flag(flags_.awaited.at[peer]);
      if (awaited == 0) continue;
      step = awaited;
      late.push_back(island_[peer]);
    }
    if (std::exchange(stalled_step_, step) != step) graph_deadline_.restart();
    if (step == 0) return std::nullopt;

    if (const interval waited = graph_deadline_.waited(); anyone_left && waited > comm_failure::grace_period)
      return comm_failure{graph_errors::left(comm_, late, waited)};
    const std::optional<error> timeout = graph_deadline_.check(
        [&](interval waited) { return stall_report{.timeout = graph_errors::late(comm_, late, waited)}; });
    if (!timeout) return std::nullopt;
    return comm_failure{*timeout};
  }

 private:
  static stall_report report_idle_gpu(interval waited) {
    return {.timeout = {errc::device,
                        text("its GPU has not advanced for ", to_string(waited),
                             "\nEarlier work on the stream, or on the default stream, does not end or has faulted.")}};
  }

  [[nodiscard]] bool has_ended(completion last) const {
    if (last.channels == 0) return load_flag(flags_.drained) >= last.launch_id;
    return std::all_of(flags_.succeeded.at, flags_.succeeded.at + last.channels,
                       [&](std::uint64_t& word) { return load_flag(word) >= last.launch_id; });
  }

  os::mapping memory_;
  host_flags& flags_;
  std::uint64_t* failed_;
  std::array<std::atomic<int>, max_peers> island_{};  // the rank of each member
  const wait_context& waiter_;
  comm_state& comm_;
  stream_watchdog watchdog_;
  std::atomic<completion> last_{completion{0, 0}};
  std::atomic<bool> abandoned_ = false;

  // Only the calling thread uses these.
  std::uint64_t last_launch_id_ = 0;
  completion last_on_user_stream_{0, 0};

  // Only the control thread uses these.
  std::uint64_t stalled_step_ = 0;
  wait_deadline graph_deadline_;
};

}  // namespace rondo::detail::gpu
