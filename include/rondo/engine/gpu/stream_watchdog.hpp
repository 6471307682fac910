// Decides what becomes of a user's stream on which a call has failed. The kernel holds that stream meanwhile, so that
// no later work reads its output.
//
//   the program has been given an error    the stream goes on, and the program can shrink
//   it has not, after `stream_hold`        the kernel traps, and the GPU runs nothing more for this process
//
// One fault often fails several communicators, and a program that handles it aborts the rest. So an error from one also
// counts, for a short time, for the calls that the job's other communicators have under way.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <rondo/device/gpu/host_flags.hpp>
#include <rondo/engine/wait/wait_context.hpp>
#include <rondo/os/thread.hpp>
#include <string_view>
#include <vector>

namespace rondo::detail::gpu {

inline std::uint64_t observe(std::uint64_t& word) { return std::atomic_ref{word}.load(std::memory_order_acquire); }

class stream_watchdog {
 public:
  stream_watchdog(host_flags& words, const wait_context& waiter)
      : flags_{words}, job_{waiter.config}, members_{waiter.comm} {
    const std::scoped_lock guard{os::process_state::get().lock};
    share_errors();  // those from before this communicator do not count for it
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

  // Once, when the communicator has failed.
  [[gnu::cold]] void start() noexcept try {
    thread_.start([this] { watch(); });
  } catch (const std::exception&) {
    trap();
  }

  void release() noexcept { decide(hold_state::release); }
  void trap() noexcept { decide(hold_state::trap); }

  // An earlier error does not count for a call that the program makes afterwards.
  void note_call() { covered_until_.store(instant{}, std::memory_order_relaxed); }

  [[nodiscard]] bool has_held() const { return observe(flags_.holding) != 0; }
  [[nodiscard]] bool is_holding() const { return has_held() && undecided(); }

  [[nodiscard, gnu::cold]] bool program_knows() const {
    const std::scoped_lock guard{os::process_state::get().lock};
    share_errors();
    return shared_ || clock::now() < covered_until_.load(std::memory_order_relaxed);
  }

  // The error of any communicator of the job that holds a stream. The caller must throw it.
  [[nodiscard, gnu::cold]] std::optional<error> take_error() const {
    const std::scoped_lock guard{os::process_state::get().lock};
    for (const stream_watchdog* const other : all()) {
      comm_health& state = other->members_.health;
      if (&other->job_ != &job_ || !state.failed() || !other->is_holding()) continue;
      state.reported = true;
      return state.failure().cause;
    }
    return std::nullopt;
  }

  // The communicator is ending, and with it the last chance to give the program an error.
  [[gnu::cold]] void conclude(bool calls_unfinished) {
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

  // Never destroyed, like the process's other tables, and guarded by the same lock.
  static std::vector<stream_watchdog*>& all() {
    static auto& list = *new std::vector<stream_watchdog*>;
    return list;
  }

  // Tells the job's watchdogs of each error that the program has newly been given.
  [[gnu::cold]] void share_errors() const {
    for (stream_watchdog* const source : all()) {
      if (&source->job_ != &job_) continue;
      const comm_health& state = source->members_.health;
      const bool given = state.failed() && (state.reported || state.called_back);
      if (!given || source->shared_.exchange(true)) continue;
      for (stream_watchdog* const other : all())
        if (&other->job_ == &job_) other->covered_until_ = clock::now() + error_counts_for;
    }
  }

  // It goes on after a decision, so that the error is shared when it is given and not long afterwards.
  [[gnu::cold]] void watch() noexcept try {
    for (instant last_free = clock::now(); !ending_ && (undecided() || !shared_); os::sleep_for(2ms)) {
      if (!has_held()) last_free = clock::now();
      if (program_knows()) {
        release();
      } else if (clock::now() - last_free >= job_.stream_hold) {
        explain_and_trap(
            text("a call on a stream has failed, and for ", to_string(job_.stream_hold),
                 " the program has not asked why"),
            "To catch such an error and go on, wait for the stream with the communicator's synchronize(stream).");
      }
    }
  } catch (...) {  // from on_log
    trap();
  }

  // The message goes first, because a trap can end the process.
  [[gnu::cold]] void explain_and_trap(std::string_view what, std::string_view advice) {
    if (!undecided()) return;
    const std::string_view cause = members_.health.failed() ? members_.health.failure().cause.message() : "";
    job_.log(log_level::warning,
             text(members_.name(members_.rank), " stops its GPU before anything can read wrong data: ", what, "\n",
                  advice, cause.empty() ? "" : "\nThe failure: ", cause));
    trap();
  }

  [[nodiscard]] bool undecided() const { return observe(flags_.hold) == hold_state::undecided; }

  // The first decision stands.
  void decide(std::uint64_t state) noexcept {
    std::uint64_t before = hold_state::undecided;
    std::atomic_ref{flags_.hold}.compare_exchange_strong(before, state);
  }

  host_flags& flags_;
  const settings& job_;
  comm_state& members_;
  std::atomic<bool> shared_ = false;  // the program has this communicator's own error
  std::atomic<bool> ending_ = false;
  std::atomic<instant> covered_until_{};  // by another communicator's error
  os::thread thread_;
};

}  // namespace rondo::detail::gpu
