// A group's queue of collectives, and the two threads that run them and their futures' callbacks.
//
// Collectives run one at a time, in order. A thread of the program that waits for one runs it itself if it can, which
// saves a wake-up. The second thread lets collectives go on while a callback runs. Each starts when it is needed, and
// ends after a second without work.
//
// A DDP hook may make more collectives in a future's callback, while the backward pass queues the next bucket. Their
// order must not depend on timing. So the callbacks of a call that was made in a backward pass hold the queue, and
// their collectives go first, just as they do when the call ends before the callback is attached.
#pragma once

#include <torch/csrc/autograd/graph_task.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "work.hpp"

namespace rondo_torch {

class queued_work : public work {
 public:
  using work::work;

  // Ends the work. Returns whether there is a future to complete.
  virtual bool run() = 0;

  [[nodiscard]] bool is_in_backward_pass() const { return is_in_backward_pass_; }

 protected:
  // Callbacks that hold the queue run on its threads alone.
  void await_future() override {
    if (!is_in_backward_pass_) return work::await_future();
    if (const future_pointer future = existing_future()) future->wait();
  }

 private:
  const bool is_in_backward_pass_ = torch::autograd::get_current_graph_task_id() != -1;
};

class executor : public std::enable_shared_from_this<executor> {
 public:
  using call_pointer = c10::intrusive_ptr<queued_work>;
  using clock = std::chrono::steady_clock;

  explicit executor(std::function<void(const char*)> abort) : abort_{std::move(abort)} {}

  // Then this thread is running a callback. A collective that it makes must block: the callback may wait for its
  // future, and no thread may be left to run it.
  [[nodiscard]] bool is_own_thread() const { return served == this; }

  // Runs the call on this thread if nothing else is under way and `is_quick` then says so. Otherwise it is queued.
  void submit(const call_pointer& call, auto is_quick) {
    lock guard{lock_};
    const bool runs_now = calls_.empty() && !is_running_ && in_callbacks_ < max_threads && is_quick();
    calls_.push_back(call);
    if (runs_now) return run_until_ended(guard, *call);
    wake_a_thread();
  }

  void run_now(const call_pointer& call) {
    if (is_own_thread() && holds_queue) {
      call->run();
      return;
    }
    lock guard{lock_};
    calls_.push_back(call);
    run_until_ended(guard, *call);
  }

  void run_until_ended(const queued_work& call) {
    lock guard{lock_};
    if (is_own_thread()) release_queue();  // a callback waits for a later call
    run_until_ended(guard, call);
  }

  // Has a thread run `task`, which may run callbacks.
  void post(std::function<void()> task) {
    const std::scoped_lock guard{lock_};
    tasks_.push_back(std::move(task));
    wake_a_thread();
  }

  // Waits for the collectives so far and for their callbacks. Returns false if some are left at the deadline.
  bool drain(clock::time_point deadline = clock::time_point::max()) {
    if (is_inherited()) return true;
    lock guard{lock_};
    const auto is_drained = [&] {
      return is_own_thread() || (calls_.empty() && tasks_.empty() && !is_running_ && busy_ == 0);
    };
    while (!is_drained() && clock::now() < deadline) sleep(guard, is_drained);
    return is_drained();
  }

  // Waits for the futures of the collectives that have ended.
  void finish_callbacks() {
    lock guard{lock_};
    const auto are_finished = [&] { return is_own_thread() || (tasks_.empty() && in_callbacks_ == 0); };
    while (!are_finished()) sleep(guard, are_finished);
  }

  // The threads end as soon as they have no work. None may be left when the interpreter ends.
  void stop() {
    if (is_inherited()) return;
    lock guard{lock_};
    is_stopping_ = true;
    has_work_.notify_all();
    changed_.wait(guard, [&] { return threads_ == 0 || is_own_thread(); });
  }

  // Whether this process is a forked child, in which the threads do not exist.
  [[nodiscard]] bool is_inherited() const { return ::getpid() != process_; }

 private:
  using lock = std::unique_lock<std::mutex>;

  static constexpr int max_threads = 2;

  static inline thread_local const executor* served = nullptr;  // by this thread
  static inline thread_local bool holds_queue = false;

  [[nodiscard]] bool can_run_next() const { return !is_running_ && !calls_.empty(); }
  [[nodiscard]] bool has_work() const { return can_run_next() || !tasks_.empty(); }

  void wake_a_thread() {
    if (!has_work()) return;
    if (threads_ > busy_) return has_work_.notify_one();
    if (threads_ == max_threads) return;
    std::thread{[self = shared_from_this()] { self->serve(); }}.detach();
    ++threads_;
  }

  // The callbacks of earlier calls are left to the threads, since they may need a lock that the caller holds.
  void run_until_ended(lock& guard, const queued_work& call) {
    while (!call.has_ended()) {
      if (!can_run_next()) {
        sleep(guard, [&] { return call.has_ended() || can_run_next(); });
        continue;
      }
      call_pointer next = take_next();
      if (run(guard, *next) && (next.get() != &call || next->is_in_backward_pass())) {
        tasks_.push_back(callbacks_of(std::move(next)));
        wake_a_thread();
      } else {
        release(guard, std::move(next));
      }
    }
    wake_a_thread();
  }

  static std::function<void()> callbacks_of(call_pointer ended) {
    return [ended = std::move(ended)] {
      holds_queue = ended->is_in_backward_pass();
      ended->complete_future();
    };
  }

  void release_queue() {
    if (!std::exchange(holds_queue, false)) return;
    is_running_ = false;
    changed_.notify_all();
  }

  call_pointer take_next() {
    call_pointer next = std::move(calls_.front());
    calls_.pop_front();
    is_running_ = true;
    return next;
  }

  bool run(lock& guard, queued_work& call) {
    guard.unlock();
    const bool has_future = call.run();
    guard.lock();
    is_running_ = has_future && call.is_in_backward_pass();
    changed_.notify_all();
    return has_future;
  }

  // Freeing a tensor may take the GIL, so it is done without the lock.
  static void release(lock& guard, call_pointer call) {
    guard.unlock();
    call.reset();
    guard.lock();
  }

  // For a thread of the program. A signal handler that raises aborts the group, which ends every call.
  void sleep(lock& guard, auto is_over) {
    if (changed_.wait_for(guard, std::chrono::milliseconds{50}, is_over)) return;
    guard.unlock();
    if (library.check_signals(nullptr) != 0) abort_("a wait was interrupted");
    guard.lock();
  }

  void serve() {
    served = this;
    lock guard{lock_};
    while (has_work_.wait_for(guard, std::chrono::seconds{1}, [&] { return has_work() || is_stopping_; }) &&
           has_work()) {
      ++busy_;
      if (tasks_.empty()) {
        serve_call(guard);
      } else {
        std::function<void()> task = std::move(tasks_.front());
        tasks_.pop_front();
        run_callbacks(guard, std::move(task));
      }
      --busy_;
      changed_.notify_all();
    }
    --threads_;
    changed_.notify_all();
  }

  void serve_call(lock& guard) {
    call_pointer next = take_next();
    if (!run(guard, *next)) return release(guard, std::move(next));
    run_callbacks(guard, callbacks_of(std::move(next)));
  }

  void run_callbacks(lock& guard, std::function<void()> task) {
    ++in_callbacks_;
    wake_a_thread();
    guard.unlock();
    std::exchange(task, {})();
    guard.lock();
    --in_callbacks_;
    release_queue();
  }

  const std::function<void(const char*)> abort_;
  const pid_t process_ = ::getpid();

  std::mutex lock_;  // guards all below
  std::condition_variable has_work_, changed_;
  std::deque<call_pointer> calls_;  // that have not begun
  std::deque<std::function<void()>> tasks_;
  bool is_running_ = false, is_stopping_ = false;
  int threads_ = 0, busy_ = 0, in_callbacks_ = 0;
};

}  // namespace rondo_torch
