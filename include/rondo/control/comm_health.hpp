// Whether a communicator has failed, why, and whether the program has been told. Only its first failure is recorded.
#pragma once

#include <atomic>
#include <cstdint>
#include <limits>
#include <mutex>
#include <optional>
#include <rondo/core/duration.hpp>
#include <rondo/core/error.hpp>
#include <set>
#include <string>
#include <utility>

namespace rondo::detail {

struct comm_failure {
  static constexpr std::uint64_t unknown = std::numeric_limits<std::uint64_t>::max();

  // After a failure, the longest that a wait goes on without progress. It is only a bound: a wait ends as soon as it is
  // known to need a rank that is lost, or one that has given its call up.
  static constexpr interval grace_period = 300ms;

  error cause;
  std::uint64_t last_safe_call = unknown;  // calls up to this number may already have their data, and finish
};

// GPU kernels wait for their peers too, but cannot look at the communicator's health. This does that for them.
class kernel_observer {
 public:
  // Ends the waits of all kernels, present and future.
  virtual void halt() noexcept = 0;

  // Whether a kernel that has failed is blocking its stream, so that no later work reads its output.
  [[nodiscard]] virtual bool holds_stream() const = 0;

  // The control thread calls this in each pass. `anyone_left` says that some member has announced its leaving.
  virtual std::optional<comm_failure> find_failure(bool anyone_left) = 0;

 protected:
  ~kernel_observer() = default;
};

// An async or stream call that failed, and whose result the program never asked for.
struct ignored_call {
  std::string words;
  bool spoils_output;
  unsigned known_failures;  // how many of the job's failures the program knew of when it made the call
};

class comm_health {
 public:
  [[nodiscard]] bool failed() const { return failed_.load(std::memory_order_acquire); }

  // Call it only after `failed` has been true. The result never changes.
  [[nodiscard]] const comm_failure& failure() const { return *failure_; }  // NOLINT(bugprone-unchecked-optional-access)

  void record(const comm_failure& found) {
    const std::scoped_lock guard{lock_};
    if (failure_) return;
    failure_ = found;
    failed_.store(true, std::memory_order_release);
    if (kernel_observer_ != nullptr) kernel_observer_->halt();
  }

  // Null removes the observer.
  void set_kernel_observer(kernel_observer* observer) {
    const std::scoped_lock guard{lock_};
    kernel_observer_ = observer;
    if (kernel_observer_ != nullptr && failure_) kernel_observer_->halt();
  }

  std::optional<comm_failure> poll_kernel_observer(bool anyone_left) {
    const std::scoped_lock guard{lock_};
    return kernel_observer_ != nullptr ? kernel_observer_->find_failure(anyone_left) : std::nullopt;
  }

  [[nodiscard]] bool holds_stream() {
    if (!failed()) return false;
    const std::scoped_lock guard{lock_};
    return kernel_observer_ != nullptr && kernel_observer_->holds_stream();
  }

  // For a wait in call `number`. After a failure it throws at once if that call cannot finish, and otherwise after the
  // grace period. The wait owns `failure_seen_at`, which starts empty.
  void throw_if_hopeless(std::uint64_t number, std::optional<instant>& failure_seen_at) const {
    if (!failed()) return;
    if (!failure_seen_at) failure_seen_at = clock::now();
    const bool grace_is_over = clock::now() - *failure_seen_at >= comm_failure::grace_period;
    if (tentative || number > failure().last_safe_call || grace_is_over) throw error{failure().cause};
  }

  // The members that have died or been dropped, by their ranks in the job.
  void note_lost(int job_rank) {
    const std::scoped_lock guard{lock_};
    lost_.insert(job_rank);
  }
  [[nodiscard, gnu::cold]] bool has_lost(int job_rank) const {
    const std::scoped_lock guard{lock_};
    return lost_.contains(job_rank);
  }

  // Some member has received the failure, and will finish no call after that one. Returns whether that is news. The
  // control thread's lock guards it.
  bool note_given_up(std::uint64_t last_finished) {
    if (last_finished >= given_up_after_) return false;
    given_up_after_ = last_finished;
    return true;
  }

  // Whether, after a failure, there is no point in waiting for call `number`. A message's number is `unknown`.
  [[nodiscard]] bool was_given_up(std::uint64_t number) const { return number > given_up_after_; }

  // Keeps one call: the first that has spoilt an output, or else the first.
  void note_ignored(ignored_call call) {
    const std::scoped_lock guard{lock_};
    if (!ignored_ || (call.spoils_output && !ignored_->spoils_output)) ignored_ = std::move(call);
  }

  std::optional<ignored_call> take_ignored() {
    const std::scoped_lock guard{lock_};
    return std::exchange(ignored_, std::nullopt);
  }

  [[nodiscard]] bool known_to_program() const { return reported || called_back || aborted_by_program; }

  // `shrink` or `grow` is setting the communicator up, and discards it after any failure.
  std::atomic<bool> tentative = false;

  // This rank has called `abort`, or triggered its stop token.
  std::atomic<bool> aborted_by_program = false;

  // The failure has been thrown to the program.
  std::atomic<bool> reported = false;

  // A completion callback has been given the failure. `close` still throws it.
  std::atomic<bool> called_back = false;

  // Since the failure, the program has begun a wait for async calls that will throw it.
  std::atomic<bool> awaited = false;

 private:
  std::atomic<bool> failed_ = false;
  std::atomic<std::uint64_t> given_up_after_ = comm_failure::unknown;
  mutable std::mutex lock_;
  std::optional<comm_failure> failure_;
  std::set<int> lost_;
  std::optional<ignored_call> ignored_;
  kernel_observer* kernel_observer_ = nullptr;
};

}  // namespace rondo::detail
