// Decides what becomes of a user's stream on which a call has failed. Until then the failed kernel keeps running, so
// that no later work on the stream reads its wrong output.
//
//   the program has been given an error    the kernel exits, the stream goes on, and the program can shrink
//   it has not, after `stream_hold`        the kernel traps, and the GPU runs nothing more for this process
//
// One fault often fails several communicators, and a program that handles it aborts the rest. So for a short time an
// error from one communicator also counts for the calls that the job's other communicators have under way.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <rondo/core/stopwatch.hpp>
#include <rondo/device/gpu/host_flags.hpp>
#include <rondo/engine/wait/wait_context.hpp>
#include <rondo/os/thread.hpp>
#include <string_view>
#include <vector>

namespace rondo::detail::gpu {

class stream_watchdog {
 public:
  stream_watchdog(host_flags& flags, const wait_context& waiter)
      : flags_{flags}, config_{waiter.config}, comm_{waiter.comm} {
    const std::scoped_lock guard{os::process_state::get().lock};
    share_errors();  // now, so that errors from before this communicator do not count for it
    all().push_back(this);
  }
  stream_watchdog(const stream_watchdog&) = delete;
  stream_watchdog& operator=(const stream_watchdog&) = delete;
  ~stream_watchdog() {  // NOLINT(bugprone-exception-escape): `get` can throw only the first time
    trap();
    ending_ = true;
    thread_.join();
    const std::scoped_lock guard{os::process_state::get().lock};
    std::erase(all(), this);
  }

  // Starts the watchdog's thread. It is called once, when the communicator has failed.
  void start() noexcept try {
    thread_.start([this] { watch(); });
  } catch (const std::exception&) {
    trap();
  }

  void release() noexcept { decide(hold_state::release); }
  void trap() noexcept { decide(hold_state::trap); }

  // An earlier error does not count for a call that the program makes afterwards.
  void note_call() { counts_until_.store(instant{}, std::memory_order_relaxed); }

  [[nodiscard]] bool has_held() const { return load_flag(flags_.holding) != 0; }
  [[nodiscard]] bool is_holding() const { return has_held() && undecided(); }

  // Whether the program has been given an error that counts for this communicator.
  [[nodiscard]] bool program_knows() const {
    const std::scoped_lock guard{os::process_state::get().lock};
    share_errors();
    return shared_ || clock::now() < counts_until_.load(std::memory_order_relaxed);
  }

  // Returns the error of any communicator of the job that holds up a stream, and marks it as reported, so the caller
  // must throw it.
  [[nodiscard]] std::optional<error> take_error() const {
    const std::scoped_lock guard{os::process_state::get().lock};
    for (const stream_watchdog* const other : all()) {
      comm_health& health = other->comm_.health;
      if (!same_job(*other) || !health.failed() || !other->is_holding()) continue;
      health.reported = true;
      return health.failure().cause;
    }
    return std::nullopt;
  }

  // Decides now, because the communicator is ending, and with it the last chance to give the program an error.
  void conclude(bool calls_unfinished) {
    if (program_knows()) {
      release();
    } else if (calls_unfinished || has_held()) {
      explain_and_trap("a communicator was destroyed although its calls on a stream had failed or were cut short",
                       "To catch such an error and go on, call synchronize(stream) or close() first.");
    } else {
      trap();  // for a graph that is launched too late
    }
  }

 private:
  static constexpr interval error_counts_for = 10s;

  // All watchdogs of the process, guarded by the lock of `os::process_state`. The list is never destroyed, since a
  // communicator may end during `exit`.
  static std::vector<stream_watchdog*>& all() {
    static auto& list = *new std::vector<stream_watchdog*>;
    return list;
  }

  // Tells the job's watchdogs of each error that the program has newly been given.
  void share_errors() const {
    for (stream_watchdog* const source : all()) {
      if (!same_job(*source)) continue;
      const comm_health& health = source->comm_.health;
      const bool reported = health.failed() && (health.reported || health.called_back);
      if (!reported || source->shared_.exchange(true)) continue;
      for (stream_watchdog* const other : all())
        if (same_job(*other)) other->counts_until_ = clock::now() + error_counts_for;
    }
  }

  // The thread's loop. It goes on after a decision, so that the other watchdogs hear of the error at the time when the
  // program gets it, and not long afterwards.
  void watch() noexcept try {
    for (stopwatch held; !ending_ && (undecided() || !shared_); os::sleep_for(2ms)) {
      if (!has_held()) held = stopwatch{};
      if (program_knows()) {
        release();
      } else if (held.elapsed() >= config_.stream_hold) {
        explain_and_trap(
            text("a call on a stream has failed, and for ", to_string(config_.stream_hold),
                 " the program has not asked why"),
            "To catch such an error and go on, wait for the stream with the communicator's synchronize(stream).");
      }
    }
  } catch (...) {  // from on_log
    trap();
  }

  // The message goes first, because a trap can end the process.
  void explain_and_trap(std::string_view what, std::string_view advice) {
    if (!undecided()) return;
    const std::string_view cause = comm_.health.failed() ? comm_.health.failure().cause.message() : "";
    config_.log(log_level::warning, text(comm_.name(comm_.rank), " stops its GPU before anything can read wrong data: ",
                                         what, "\n", advice, cause.empty() ? "" : "\nThe failure: ", cause));
    trap();
  }

  // The communicators of one job share one `settings` object.
  [[nodiscard]] bool same_job(const stream_watchdog& other) const { return &other.config_ == &config_; }

  [[nodiscard]] bool undecided() const { return load_flag(flags_.hold) == hold_state::undecided; }

  // The first decision stands.
  void decide(std::uint64_t decision) noexcept {
    std::uint64_t before = hold_state::undecided;
    std::atomic_ref{flags_.hold}.compare_exchange_strong(before, decision);
  }

  host_flags& flags_;
  const settings& config_;
  comm_state& comm_;
  std::atomic<bool> shared_ = false;  // the program has this communicator's own error, and the others know that
  std::atomic<bool> ending_ = false;
  std::atomic<instant> counts_until_{};  // until then, another communicator's error counts for this one
  os::thread thread_;
};

}  // namespace rondo::detail::gpu
