// Why a communicator has failed. The first verdict stands.
#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <mutex>
#include <optional>
#include <rondo/core/duration.hpp>
#include <rondo/core/error.hpp>
#include <string>
#include <utility>

namespace rondo::detail {

struct comm_failure {
  static constexpr std::uint64_t unknown = std::numeric_limits<std::uint64_t>::max();

  // How long a call that the failure may have spared can go without progress.
  static constexpr interval grace_period = 300ms;

  error cause;
  std::uint64_t last_safe_call = unknown;  // calls up to this number may have all that they need, and still finish
};

// Stands for waits that no thread is in: a GPU's kernels.
class kernel_observer {
 public:
  // Ends them, now and for good.
  virtual void halt() noexcept = 0;

  // Whether one that has failed keeps its stream from going on.
  [[nodiscard]] virtual bool holds_stream() const = 0;

  // Now and then, from the control thread.
  virtual std::optional<comm_failure> find_failure(bool anyone_left) = 0;

 protected:
  ~kernel_observer() = default;
};

// A call that failed after it had returned, and whose failure the program did not ask for.
struct ignored_call {
  std::string words;
  bool spoils_output;
  unsigned known_failures;  // of the job, when the call was made
};

class comm_health {
 public:
  [[nodiscard]] bool failed() const { return failed_.load(std::memory_order_acquire); }

  // Only after `failed` has been true, from when on it never changes.
  [[nodiscard]] const comm_failure& failure() const { return *failure_; }  // NOLINT(bugprone-unchecked-optional-access)

  [[gnu::cold]] void record(const comm_failure& found) {
    const std::scoped_lock guard{lock_};
    if (failure_) return;
    failure_ = found;
    failed_.store(true, std::memory_order_release);
    if (kernel_observer_ != nullptr) kernel_observer_->halt();
  }

  // Null takes it back.
  [[gnu::cold]] void set_kernel_observer(kernel_observer* watcher) {
    const std::scoped_lock guard{lock_};
    kernel_observer_ = watcher;
    if (kernel_observer_ != nullptr && failure_) kernel_observer_->halt();
  }

  [[gnu::cold]] std::optional<comm_failure> poll_kernel_observer(bool anyone_left) {
    const std::scoped_lock guard{lock_};
    return kernel_observer_ != nullptr ? kernel_observer_->find_failure(anyone_left) : std::nullopt;
  }

  [[nodiscard]] bool holds_stream() {
    if (!failed()) return false;
    const std::scoped_lock guard{lock_};
    return kernel_observer_ != nullptr && kernel_observer_->holds_stream();
  }

  // For a wait in call `number`. `failure_seen_at` belongs to that wait, and starts empty.
  void throw_if_hopeless(std::uint64_t number, std::optional<instant>& failure_seen_at) const {
    if (!failed()) return;
    if (!failure_seen_at) failure_seen_at = clock::now();
    if (number > failure().last_safe_call || clock::now() - *failure_seen_at >= comm_failure::grace_period)
      throw error{failure().cause};
  }

  // Keeps the first, or the first that spoils an output.
  [[gnu::cold]] void note_ignored(ignored_call call) {
    const std::scoped_lock guard{lock_};
    if (!ignored_ || (call.spoils_output && !ignored_->spoils_output)) ignored_ = std::move(call);
  }

  [[gnu::cold]] std::optional<ignored_call> take_ignored() {
    const std::scoped_lock guard{lock_};
    return std::exchange(ignored_, std::nullopt);
  }

  [[nodiscard]] bool known_to_program() const { return reported || called_back || aborted_by_program; }

  // This rank has called `abort`, or triggered its stop token.
  std::atomic<bool> aborted_by_program = false;

  // The user has been given the failure.
  std::atomic<bool> reported = false;

  // A completion callback has been given it, which `close` does not count.
  std::atomic<bool> called_back = false;

  // Since the failure, the user has waited for async calls in a way that throws when they end.
  std::atomic<bool> awaited = false;

 private:
  std::atomic<bool> failed_ = false;
  std::mutex lock_;
  std::optional<comm_failure> failure_;
  std::optional<ignored_call> ignored_;
  kernel_observer* kernel_observer_ = nullptr;
};

}  // namespace rondo::detail
