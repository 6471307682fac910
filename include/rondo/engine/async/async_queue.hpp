// A communicator's async calls, and the two progress threads that advance them.
//
//   the collective thread   runs the queued collectives, in order
//   the p2p thread          drives the sends and receives, which were posted when the user made them
//
// Each starts when there is work for it, and ends after half a second without. A user's thread that waits for a request
// does the work itself if it can, which saves a wake-up. On a GPU it polls the runtime for a fault instead, because the
// thread that runs the host's half of a call must not call into the runtime.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <rondo/engine/async/fusion.hpp>
#include <rondo/engine/async/watched_messages.hpp>
#include <set>
#include <thread>
#include <utility>
#include <vector>

namespace rondo::detail {

class async_queue final : public async_interface, public os::exit_listener {
 public:
  using ops_pointer = std::shared_ptr<pending_ops>;

  // The communicator's queue, which is made on first use.
  static std::shared_ptr<async_queue> of(comm_impl& comm) {
    if (!comm.async_queue) {
      const auto queue = std::make_shared<async_queue>(comm);
      os::exit_actions::get().add(queue);
      comm.async_queue = queue;
    }
    return std::static_pointer_cast<async_queue>(comm.async_queue);
  }

  explicit async_queue(comm_impl& comm) : async_interface{comm.state()}, comm_{comm}, job_{comm.job()} {}

  void submit(const ops_pointer& ops) {
    const bool has_messages = !ops->calls.messages.empty();
    const bool has_collectives = !has_messages || !ops->calls.collectives.empty() || ops->device_work;
    lock guard{lock_};
    comm_.guarded([&] {
      if (has_collectives) start_thread(collective_thread_, &async_queue::run_collectives);
      if (has_messages) start_thread(p2p_thread_, &async_queue::run_messages);
      p2p_request{comm_, ops->calls.messages}.post();
    });
    ops->known_failures = job_->communicators.known_failures();
    ++unfinished_;
    if (has_collectives) {
      ++ops->parts;
      queue_.push_back(ops);
      comm_.mark_async();
    }
    if (has_messages) {
      ++ops->parts;
      ops->in_flight = true;
      messages_ += ops->calls.messages.size();
      ops->serial = ++last_serial_;
      in_flight_.insert(in_flight_.end(), ops);
      wake_p2p_thread();
    }
    guard.unlock();
    changed_.notify_all();
  }

  std::size_t pending_messages() override {
    const std::scoped_lock guard{lock_};
    return messages_;
  }

  void skip(std::source_location where) override {
    const auto ops = std::make_shared<pending_ops>();
    ops->calls.collectives.emplace_back(where);
    submit(ops);
  }

  void wait(const ops_pointer& ops) override { await(ops, true); }

  // Takes back a lone receive that no message has matched. The request then ends as soon as it is waited for.
  bool withdraw(pending_ops& ops) {
    const lock guard = lock_for_waiting();
    std::vector<p2p_pair>& messages = ops.calls.messages;
    if (!ops.in_flight || messages.size() != 1 || !ops.calls.collectives.empty() || !only_receives(messages))
      return false;
    if (state->uses_gpu || !job_->supports_probes)
      fail(errc::invalid_argument, "cancel needs a communicator without a GPU, and a transport that has withdraw");
    return p2p_request{comm_, messages}.withdraw();
  }

  void set_awaited(pending_ops& ops, bool awaited) {
    const std::scoped_lock guard{lock_};
    if (ops.in_flight) p2p_request{comm_, ops.calls.messages}.set_awaited(awaited);
  }

  // Has the end of these calls wake the threads that wait on `other`'s transport.
  void wake_at_end(pending_ops& ops, const async_queue& other) {
    const std::scoped_lock guard{lock_};
    if (!ops.done) ops.wakes = other.job_;
  }

  // Runs `wait(comm)` as a wait for these calls, unless they have ended. What it throws fails the communicator.
  void run_wait(const pending_ops& ops, auto wait) {
    lock guard = lock_for_waiting();
    if (ops.done) return;
    ++request_waiters_;
    ++waiters_;
    std::ignore = run_unlocked(guard, [&] { wait(comm_); });
    --waiters_;
    --request_waiters_;
    changed_.notify_all();
  }

  // A failure is left for the communicator's next call to throw. If none does, the communicator's end reports it.
  void drop(const ops_pointer& ops, bool unwinding) override {
    if (!ops->done && runs_on_this_thread()) return;
    if (!ops->done && unwinding) abort_if_pending("an exception destroyed a pending request");
    if (!ops->done) await(ops, false);
    if (!ops->failure) return;
    lock guard{lock_};
    const bool outlived_comm = closing_;
    if (failed_.erase(ops) != 0 && !unwinding) note_ignored(*ops, outlived_comm);
    guard.unlock();
    if (outlived_comm) job_->communicators.report_ignored_call(*state, false);
  }

  // Treats the failed requests that the program never destroys as dropped.
  void at_exit() noexcept override try {
    if (!state->health.failed()) return;
    lock guard{lock_};
    for (const ops_pointer& ops : std::exchange(failed_, {})) note_ignored(*ops, true);
    guard.unlock();
    job_->communicators.report_ignored_call(*state, true);
  } catch (...) {  // NOLINT(bugprone-empty-catch): from on_unhandled
  }

  bool runs_on_this_thread() override {
    const std::scoped_lock guard{lock_};
    return std::ranges::count(working_, std::this_thread::get_id()) != 0;
  }

  void finish_collectives() override {
    lock guard = lock_for_waiting();
    work_until(guard, [&] { return queue_.empty() && !running_; });
  }

  void finish_all() override {
    lock guard = lock_for_waiting();
    work_until(guard, [&] { return queue_.empty() && !running_; });
    while (!in_flight_.empty()) {
      const ops_pointer oldest = *in_flight_.begin();
      await_messages(guard, oldest, {oldest->timeout});
    }
    work_until(guard, [&] { return unfinished_ == 0; });
  }

  // Waits for the sends and receives that have no request, which are those on streams.
  void finish_stream_messages() {
    lock guard = lock_for_waiting();
    for (const ops_pointer& ops : std::vector(in_flight_.begin(), in_flight_.end()))
      if (!ops->has_request && ops->in_flight) await_messages(guard, ops, {ops->timeout});
  }

  void shut_down() override {
    if (!withdraw_open_ended_receives()) abort_if_pending("it destroyed the communicator while requests were pending");
    lock guard{lock_};
    closing_ = true;
    changed_.notify_all();
    while (unfinished_ != 0 || request_waiters_ != 0) sleep(guard, 50ms);
    guard.unlock();
    collective_thread_.thread.join();
    p2p_thread_.thread.join();
  }

 private:
  using lock = std::unique_lock<std::mutex>;

  struct progress_thread {
    os::thread thread;
    bool started = false;
  };

  // It refuses inside a completion callback, where a wait would be a wait for that callback's own end.
  lock lock_for_waiting() {
    lock guard{lock_};
    if (std::ranges::count(calling_back_, std::this_thread::get_id()) != 0)
      fail(errc::invalid_argument, "a completion callback cannot use its communicator, or wait for its requests");
    return guard;
  }

  // `throws` says that the caller will pass a failure on to the user.
  void await(const ops_pointer& ops, bool throws) {
    lock guard = lock_for_waiting();
    ++request_waiters_;
    work_until(guard, [&] { return ops->parts <= (ops->in_flight ? 1 : 0); }, throws);
    if (ops->in_flight) await_messages(guard, ops, {ops->timeout});

    // Only the callback can be left. This thread takes no more work, since a later collective might never end.
    changed_.wait(guard, [&] { return ops->done.load(); });
    --request_waiters_;
    changed_.notify_all();
  }

  void abort_if_pending(std::string_view reason) {
    const std::scoped_lock guard{lock_};
    if (unfinished_ != 0) comm_.abort_internally(reason);
  }

  // Returns false, and does nothing, if anything but open-ended receives is pending. No peer waits for those, so they
  // can end with no abort.
  bool withdraw_open_ended_receives() {
    const std::scoped_lock guard{lock_};
    const auto is_open_ended = [](const ops_pointer& ops) {
      return std::ranges::all_of(ops->calls.messages, &p2p_pair::is_open_ended);
    };
    if (!comm_.matcher || !queue_.empty() || running_ || !std::ranges::all_of(in_flight_, is_open_ended)) return false;
    comm_.endpoint().with_lock([&] {
      comm_.matcher->withdraw_all();
      job_->messages.cancel(state->id);
    });
    wake_p2p_thread();
    return true;
  }

  // Ending the communicator is the only way to cancel a receive that no send will match, so that is no error.
  void note_ignored(const pending_ops& ops, bool outlived_comm) {
    const bool cancelled = outlived_comm && ops.calls.collectives.empty() && only_receives(ops.calls.messages);
    if (cancelled && state->health.failure().cause.code() != errc::mismatch) return;
    state->health.note_ignored({ops.calls.to_string(), ops.calls.has_output(state->rank), ops.known_failures});
  }

  static void remove_this_thread(std::vector<std::thread::id>& threads) {
    threads.erase(std::ranges::find(threads, std::this_thread::get_id()));
  }

  void start_thread(progress_thread& which, void (async_queue::*loop)(lock&)) {
    if (which.started) return;
    which.thread.start([this, &which, loop] {
      lock guard{lock_};  // NOLINT(misc-const-correctness): the loop releases it
      (this->*loop)(guard);
      which.started = false;
    });
    which.started = true;
  }

  // Returns false when the progress thread should end.
  bool idle_until(lock& guard, auto has_work) {
    changed_.wait_for(guard, 500ms, [&] { return has_work() || closing_; });
    return has_work();
  }

  // The collective thread's loop.
  void run_collectives(lock& guard) {
    while (idle_until(guard, [&] { return !queue_.empty(); })) {
      changed_.wait(guard, [&] { return !running_; });
      if (!queue_.empty()) run_next(guard, true);
    }
  }

  // The p2p thread's loop. It has no timeout, since a receive may be posted long before its send.
  void run_messages(lock& guard) {
    watched_messages watched;
    peer_left_check left_check;
    wait_context waiter = comm_.make_waiter({.timeout = never, .background = true});
    waiter.on_stall = [&](interval /*waited*/) {
      if (!left_check.due()) return;
      std::vector<p2p_op*> all;
      watched.for_each([&](pending_ops& ops) {
        if (ops.on_stall) ops.on_stall();
        p2p_request{comm_, ops.calls.messages}.list(all);
      });
      peer_left_check::run(comm_.endpoint(), waiter, std::move(all));
    };
    for (std::uint64_t newest = 0; idle_until(guard, [&] { return !in_flight_.empty(); });) {
      for (auto next = in_flight_.upper_bound(newest); next != in_flight_.end(); ++next) watched.add(*next);
      newest = last_serial_;
      const std::uint64_t changes_seen = changes_;
      const std::exception_ptr failure = run_unlocked(guard, [&] {
        comm_.endpoint().await(
            waiter, [&] { return watched.poll() || changes_ != changes_seen; }, [&] { return watched.steps(); },
            [&] { return watched.awaits_lost_rank(comm_.endpoint()); });
      });
      for (const ops_pointer& ops : watched.take_ended(failure != nullptr))
        if (ops->in_flight) await_messages(guard, ops, {.timeout = never, .background = true});
      if (in_flight_.empty()) watched.take_ended(true);
    }
  }

  // Runs `action` without the lock, and returns what it threw, which has by then failed the communicator.
  std::exception_ptr run_unlocked(lock& guard, auto action) {
    std::exception_ptr failure;
    working_.push_back(std::this_thread::get_id());
    guard.unlock();
    const bool before = std::exchange(comm_impl::for_a_request, true);
    try {
      comm_.guarded(action);
    } catch (...) {
      failure = std::current_exception();
    }
    comm_impl::for_a_request = before;
    guard.lock();
    remove_this_thread(working_);
    return failure;
  }

  // A user's thread waits here, and runs queued collectives itself where it may.
  void work_until(lock& guard, auto done, bool throws = true) {
    ++waiters_;
    while (!done()) {
      if (throws && state->health.failed()) state->health.awaited = true;
      if (!running_ && !queue_.empty() && !state->uses_gpu) {
        run_next(guard, false);
      } else if (const auto& on_idle = job_->config.user_options.on_idle) {
        std::ignore = run_unlocked(guard, std::ref(on_idle));
        if (!done()) sleep(guard, 1ms);
      } else {
        sleep(guard, 50ms);
      }
    }
    --waiters_;
  }

  // Sleeps until something changes. With a GPU to poll or an `on_idle` to call, it sleeps for `limit` at most.
  void sleep(lock& guard, interval limit) {
    if (!state->uses_gpu && !job_->config.user_options.on_idle) return changed_.wait(guard);
    if (changed_.wait_for(guard, limit) == std::cv_status::timeout && state->uses_gpu)
      std::ignore = run_unlocked(guard, [&] { comm_.device->check_gpu_fault(); });
  }

  void run_next(lock& guard, bool background) {
    const ops_pointer ops = std::move(queue_.front());
    queue_.pop_front();
    running_ = true;
    const std::exception_ptr failure = run_unlocked(guard, [&] {
      comm_.with_wait_options({.timeout = ops->timeout, .background = background, .awaited = &waiters_}, [&] {
        if (ops->device_work) {
          ops->device_work();
        } else {
          run_on_host(comm_, ops->calls);
        }
      });
    });
    end_part(guard, ops, failure);
    running_ = false;
    changed_.notify_all();
  }

  // Several threads may wait for the same messages. The first to return ends that part.
  void await_messages(lock& guard, const ops_pointer& ops, wait_options options) {
    const std::exception_ptr failure =
        run_unlocked(guard, [&] { p2p_request{comm_, ops->calls.messages}.wait(options, true); });
    if (!std::exchange(ops->in_flight, false)) return;
    in_flight_.erase(ops);
    if (!failure) p2p_request{comm_, ops->calls.messages}.deliver();
    p2p_request{comm_, ops->calls.messages}.record();
    messages_ -= ops->calls.messages.size();
    if (!options.background) wake_p2p_thread();
    end_part(guard, ops, failure);
    changed_.notify_all();
  }

  // The end of the last part calls the completion callback, and then ends the request.
  void end_part(lock& guard, const ops_pointer& ops, const std::exception_ptr& failure) {
    if (!ops->failure) ops->failure = failure;
    if (--ops->parts != 0) return;
    if (ops->on_completion) {
      if (ops->failure) state->health.called_back = true;
      calling_back_.push_back(std::this_thread::get_id());
      const std::exception_ptr thrown =
          run_unlocked(guard, [&] { std::exchange(ops->on_completion, {})(ops->failure); });
      remove_this_thread(calling_back_);
      if (!ops->failure) ops->failure = thrown;
    }
    if (ops->failure && ops->has_request) failed_.insert(ops);
    ops->done.store(true, std::memory_order_release);
    if (ops->wakes) std::exchange(ops->wakes, nullptr)->messages.wakeup.notify_all();
    --unfinished_;
  }

  void wake_p2p_thread() {
    ++changes_;
    comm_.endpoint().wake_waiters();
  }

  comm_impl& comm_;  // `shut_down` keeps it alive while a call is unfinished or a thread waits for a request
  std::shared_ptr<job_context> job_;
  std::atomic<int> waiters_ = 0;            // the user's threads in `work_until`
  std::atomic<std::uint64_t> changes_ = 0;  // that other threads than the p2p thread have made to `in_flight_`

  struct by_serial {
    using is_transparent = void;
    bool operator()(const ops_pointer& a, const ops_pointer& b) const { return a->serial < b->serial; }
    bool operator()(std::uint64_t a, const ops_pointer& b) const { return a < b->serial; }
    bool operator()(const ops_pointer& a, std::uint64_t b) const { return a->serial < b; }
  };

  std::mutex lock_;  // guards all below, and each entry until it is done; taken before the transport's lock
  std::condition_variable changed_;
  std::deque<ops_pointer> queue_;                        // with collectives that have not begun
  std::set<ops_pointer, by_serial> in_flight_;           // with messages that have not ended
  std::set<ops_pointer> failed_;                         // whose requests have not been destroyed
  std::vector<std::thread::id> working_, calling_back_;  // the threads inside `run_unlocked`, and inside a callback
  std::size_t unfinished_ = 0, messages_ = 0, request_waiters_ = 0;
  std::uint64_t last_serial_ = 0;
  bool running_ = false, closing_ = false;
  progress_thread collective_thread_, p2p_thread_;
};

}  // namespace rondo::detail
