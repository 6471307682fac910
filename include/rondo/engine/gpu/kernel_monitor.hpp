// The host's side of the board: waiting for kernels, halting them, and putting their troubles into words. Nothing here
// calls the vendor.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <rondo/device/gpu/host_flags.hpp>
#include <rondo/engine/gpu/stream_watchdog.hpp>
#include <rondo/engine/wait/backoff.hpp>
#include <rondo/os/memory.hpp>
#include <utility>
#include <vector>

namespace rondo::detail::gpu {

// A kernel rings no bell, so this looks more often than other waits do. `meanwhile` runs before each sleep.
void poll_until(const wait_context& waiter, auto done, const std::function<void()>& meanwhile = {}) {
  for (backoff wait{waiter}; !done();) {
    const interval nap = wait.next();
    if (nap != interval{} && meanwhile) meanwhile();
    if (nap != interval{}) os::sleep_for(nap / 8);
  }
}

// Where the board shows that all kernels of a call have ended.
struct completion {
  static constexpr std::uint64_t max_launch_id = (std::uint64_t{1} << 56) - 1;

  std::uint64_t launch_id : 56;
  std::uint64_t channels : 8;  // of its last kernel, or zero if that is the signal kernel
};

class kernel_monitor final : public kernel_observer {
 public:
  // `watch` is that of the communicator's collectives.
  kernel_monitor(os::mapping pinned, const wait_context& waiter)
      : memory_{std::move(pinned)},
        flags_{*std::construct_at(reinterpret_cast<host_flags*>(memory_.get()))},
        waiter_{waiter},
        members_{waiter.comm},
        watchdog_{flags_, waiter} {
    members_.health.set_kernel_observer(this);
  }
  kernel_monitor(const kernel_monitor&) = delete;
  kernel_monitor& operator=(const kernel_monitor&) = delete;
  ~kernel_monitor() { members_.health.set_kernel_observer(nullptr); }

  [[nodiscard]] host_flags* words() const { return &flags_; }
  [[nodiscard]] const os::mapping& memory() const { return memory_; }
  [[nodiscard]] bool has_error() const { return observe(flags_.error_word) != 0; }

  void halt() noexcept override {
    halt_kernels();
    watchdog_.start();
  }
  void halt_kernels() noexcept { std::atomic_ref{flags_.halt}.store(1, std::memory_order_release); }

  [[nodiscard]] bool holds_stream() const override { return watchdog_.is_holding(); }
  [[nodiscard]] stream_watchdog& watchdog() { return watchdog_; }
  [[nodiscard]] const stream_watchdog& watchdog() const { return watchdog_; }

  [[nodiscard]] bool graph_waits() const {
    return std::any_of(flags_.awaited.at, flags_.awaited.at + max_peers,
                       [](std::uint64_t& step) { return observe(step) != 0; });
  }

  // Before the launches of a call that returns early.
  void expect(completion last) {
    last_.store(last, std::memory_order_release);
    watchdog_.note_call();
  }

  // Whether the GPU has finished all calls that returned early, graphs apart. Any thread may ask.
  [[nodiscard]] bool idle() const { return has_ended(last_.load(std::memory_order_acquire)); }

  [[nodiscard]] bool has_ended(completion last) const {
    if (last.channels == 0) return observe(flags_.drained) >= last.launch_id;
    return std::all_of(flags_.succeeded.at, flags_.succeeded.at + last.channels,
                       [&](std::uint64_t& word) { return observe(word) >= last.launch_id; });
  }

  // For this rank's own GPU, so it asks the peers nothing. This one is for a thread that has the collectives' turn.
  void await_own(auto done, const std::function<void()>& meanwhile = {}) const {
    await_own(waiter_.options, done, meanwhile);
  }

  void await_own(wait_options options, auto done, const std::function<void()>& meanwhile = {}) const {
    wait_context waiter{waiter_.config, members_, waiter_.control, waiter_.oversubscribed, options};
    waiter.on_stall = [&](interval waited) {
      if (waited > std::max(waiter.options.timeout, waiter.config.timeout))
        fail(errc::device, "its GPU has not advanced for ", to_string(waited),
             "\nEarlier work on the stream, or on the default stream, does not end or has faulted.");
    };
    poll_until(waiter, done, meanwhile);
  }

  // Until its kernel starts, a rank has not made a call, and no peer is late for it.
  void await_start(std::uint64_t launch_id) const {
    await_own([&] { return observe(flags_.started) >= launch_id; });
  }
  void await_drained(std::uint64_t launch_id) const {
    await_own([&] { return observe(flags_.drained) >= launch_id; });
  }

  // Kernels that were expected will never run: the GPU has faulted, or a launch has failed.
  void write_off() { written_off_ = true; }

  // After a failure, which has halted the kernels. They may yet be queued behind a stream's other work, or behind a
  // stream that is held. That hold ends once it is certain that the program will get this call's error.
  [[gnu::cold]] void await_halted(std::uint64_t launch_id, bool has_callback) {
    while (observe(flags_.drained) < launch_id && !written_off_) {
      if (has_callback || members_.health.awaited) watchdog_.release();
      os::sleep_for(200us);
    }
  }

  // Inside the call. The trouble is read first, because it may be a later kernel's.
  void await_success(std::uint64_t launch_id, unsigned channels, const std::function<void()>& meanwhile = {}) const {
    unsigned channel = 0;
    const auto done = [&] {
      const std::uint64_t why = observe(flags_.error_word);
      while (channel < channels && observe(flags_.succeeded.at[channel]) >= launch_id) ++channel;
      if (channel == channels || why == 0) return channel == channels;
      if ((why & (kernel_error::mismatch | kernel_error::in_graph)) == kernel_error::mismatch)
        waiter_.throw_mismatch(static_cast<int>(why & kernel_error::peer));
      waiter_.fail(explain());
    };
    poll_until(waiter_, done, meanwhile);
  }

  // Only if it is troubled.
  [[nodiscard, gnu::cold]] comm_failure explain() const {
    const std::uint64_t why = observe(flags_.error_word);
    const int me = members_.rank;
    const auto peer = static_cast<int>(why & kernel_error::peer);
    if ((why & kernel_error::overlap) != 0)
      return {{errc::invalid_argument,
               text(members_.name(me), " ran two calls of one communicator at the same time",
                    "\nOrder a graph's launch with the communicator's other calls, by one stream or an event."),
               {me}}};
    return {waiter_.mismatch_error(
        peer, text(members_.name(me), " and ", members_.name(peer), " disagree on a call in a graph",
                   "\nEvery rank must capture the same calls, and launch them in the same order."))};
  }

  // No thread waits for a kernel that a graph launched.
  [[gnu::cold]] std::optional<comm_failure> find_failure(bool anyone_left) override {
    if ((observe(flags_.error_word) & kernel_error::in_graph) != 0) return explain();
    std::vector<int> late;
    std::uint64_t step = 0;
    for (int peer = 0; std::uint64_t& word : flags_.awaited.at) {
      if (const std::uint64_t awaited = observe(word)) step = awaited, late.push_back(peer);
      ++peer;
    }
    if (std::exchange(stalled_step_, step) != step || step == 0) stalled_since_ = clock::now();
    const interval waited = clock::now() - stalled_since_;
    const bool deserted = anyone_left && waited > comm_failure::grace_period;
    if (step == 0 || (!deserted && waited < waiter_.config.timeout)) return std::nullopt;
    return comm_failure{{deserted ? errc::peer_lost : errc::timeout,
                         text(members_.name(late[0]), deserted ? " left before" : " holds up", " a call in a graph\n  ",
                              members_.name(members_.rank), " has waited ", to_string(waited),
                              "\nEvery rank must launch the graph equally often."),
                         late}};
  }

 private:
  os::mapping memory_;
  host_flags& flags_;
  const wait_context& waiter_;
  comm_state& members_;
  stream_watchdog watchdog_;
  std::atomic<completion> last_{completion{0, 0}};
  std::atomic<bool> written_off_ = false;

  // The control thread's.
  std::uint64_t stalled_step_ = 0;
  instant stalled_since_;
};

}  // namespace rondo::detail::gpu
