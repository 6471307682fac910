// The lowest of a communicator's three layers: its place in the job, and what it does when something fails. Whatever
// ends a call on this rank is announced to all the others, so that none of them waits for ever.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <rondo/engine/job/job_context.hpp>
#include <rondo/engine/p2p/comm_endpoint.hpp>
#include <rondo/trace/comm_track.hpp>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace rondo::detail {

class failure_handler {
 public:
  failure_handler(const failure_handler&) = delete;
  failure_handler& operator=(const failure_handler&) = delete;

  [[nodiscard]] int rank() const { return state_->rank; }
  [[nodiscard]] int size() const { return state_->size; }
  [[nodiscard]] const std::shared_ptr<job_context>& job() const { return job_; }
  [[nodiscard]] const std::shared_ptr<comm_state>& state() const { return state_; }
  [[nodiscard]] comm_endpoint& endpoint() { return endpoint_; }
  [[nodiscard]] comm_track* trace() const { return trace_.get(); }

  // How the communicator's collectives wait.
  [[nodiscard]] const wait_context& waiter() const { return waiter_; }

  // For a wait that goes on beside the collectives, such as a receive's.
  [[nodiscard]] wait_context make_waiter(wait_options options) const {
    return {job_->config, *state_, job_->control.get(), job_->oversubscribed, options};
  }

  // Runs collectives with another timeout than the communicator's. No other collective may be running.
  void with_wait_options(wait_options options, auto action) {
    struct restorer {
      wait_options &current, previous;
      ~restorer() { current = previous; }
    } const restore{waiter_.options, std::exchange(waiter_.options, options)};
    action();
  }

  // Fails the communicator on all ranks if `action` throws anything, the user's own exceptions included.
  [[gnu::always_inline]] void guarded(auto action) {
    try {
      action();
    } catch (const std::exception& problem) {
      fail_locally(problem);
      throw;
    } catch (...) {
      fail_locally(std::runtime_error{"it was interrupted inside a call"});
      throw;
    }
  }

  // Any thread may call these two. The first is the program's own decision, and the second the library's.
  void abort(std::string_view reason) {
    if (inherited()) require_open();
    state_->health.aborted_by_program = true;
    abort_internally(reason);
  }

  void abort_internally(std::string_view reason) {
    ++aborts_;
    declare_failure(state_->aborted_here(reason));
  }

  [[nodiscard]] unsigned aborts() const { return aborts_; }

  // Whether this process is a forked child of the one that made the communicator.
  [[nodiscard]] bool inherited() const { return fork_guard_.inherited(); }

  void require_open() const {
    if (inherited()) fail(errc::invalid_argument, "this communicator belongs to the process that forked this one");
    if (closed_) fail(errc::invalid_argument, "this communicator is closed");
  }

  // While a thread has this set, a failure that it meets goes to a request, and does not count as told to the user.
  static inline thread_local bool for_a_request = false;

 protected:
  failure_handler(std::shared_ptr<job_context> job, std::shared_ptr<comm_state> state)
      : job_{std::move(job)},
        state_{std::move(state)},
        waiter_{job_->config, *state_, job_->control.get(), job_->oversubscribed},
        endpoint_{job_->messages, *state_} {
    if (job_->trace) trace_ = std::make_unique<comm_track>(*job_->trace, *state_);
  }
  ~failure_handler() = default;

  // After it returns, no peer reads or writes this rank's buffers through shared memory.
  virtual void revoke_buffers() = 0;

  // Whether a failure has already ended a call on this rank. No later call may then run.
  [[nodiscard]] bool has_thrown() const { return has_thrown_; }

  [[noreturn, gnu::cold]] void throw_failure() {
    fail_locally(state_->health.failure().cause);
    throw error{state_->health.failure().cause};
  }

  [[nodiscard]] bool closed() const { return closed_; }

  // Cancels the communicator's transfers, and takes it out of the job.
  void leave_job() {
    closed_ = true;
    endpoint_.cancel_all();
    if (trace_ && state_->health.failed()) trace_->fail(state_->health.failure().cause);
    trace_.reset();
    job_->communicators.remove(state_);
  }

 private:
  [[gnu::cold]] void fail_locally(const std::exception& problem) {
    has_thrown_ = true;
    if (!for_a_request) state_->health.reported = true;
    revoke_buffers();
    declare_failure(state_->as_own_failure(problem));
    if (job_->control) job_->control->announce_giving_up(*state_);
    if (trace_) trace_->fail(state_->health.failure().cause);
    endpoint_.cancel_all();
  }

  void declare_failure(const error& cause) const {
    make_waiter({}).declare_failure({cause, state_->calls.finished()});
    job_->messages.wakeup.notify_all();
  }

  std::shared_ptr<job_context> job_;
  std::shared_ptr<comm_state> state_;
  os::fork_guard fork_guard_;
  bool closed_ = false;
  std::atomic<bool> has_thrown_ = false;
  std::atomic<unsigned> aborts_ = 0;
  std::unique_ptr<comm_track> trace_;  // null unless a timeline is being written
  wait_context waiter_;
  comm_endpoint endpoint_;
};

}  // namespace rondo::detail
