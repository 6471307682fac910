// A communicator's async calls, and the two threads that advance them. One runs the collectives, in order. The other
// watches the sends and receives, which were posted when they were made. Each starts when there is work for it and ends
// when there has been none for a while. A thread that waits for a request does the work itself if it can,
// but on a GPU it watches for a fault instead, which takes calls that the work must not make.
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
#include <set>
#include <thread>
#include <utility>
#include <vector>

namespace rondo::detail {

// It is a template so that only a program that needs it compiles it.
template <class Device>
class async_queue final : public async_interface, public os::exit_listener {
 public:
  using entry = std::shared_ptr<pending_ops>;

  static std::shared_ptr<async_queue> of(comm_impl& s) {
    if (!s.async_queue) {
      const auto made = std::make_shared<async_queue>(s);
      os::exit_actions::get().add(made);
      s.async_queue = made;
    }
    return std::static_pointer_cast<async_queue>(s.async_queue);
  }

  explicit async_queue(comm_impl& s) : async_interface{s.members()}, comm_{s}, job_{s.job()} {}

  void submit(const entry& e) {
    const bool has_messages = !e->calls.messages.empty();
    std::unique_lock guard{lock_};
    const bool has_turn = !has_messages || !e->calls.collectives.empty() || e->device_work;
    comm_.guarded([&] {
      if (has_turn) start_thread(collective_thread_, &async_queue::run_collectives);
      if (has_messages) start_thread(p2p_thread_, &async_queue::watch_messages);
      p2p_request{comm_, e->calls.messages}.post();
    });
    e->parts = (has_turn ? 1 : 0) + (has_messages ? 1 : 0);
    e->in_flight = has_messages;
    e->known_failures = job_->known_failures();
    ++unfinished_;
    messages_ += e->calls.messages.size();
    if (has_turn) queue_.push_back(e);
    if (has_turn) comm_.mark_async();
    if (has_messages) in_flight_.push_back(e);
    if (has_messages) note_change();
    guard.unlock();
    changed_.notify_all();
  }

  std::size_t pending_messages() override {
    const std::scoped_lock guard{lock_};
    return messages_;
  }

  void skip(std::source_location where) override {
    const auto e = std::make_shared<pending_ops>();
    e->calls.collectives.emplace_back(where);
    submit(e);
  }

  void wait(const entry& e) override { await(e, true); }

  // A failure is left for the communicator's next call to throw. If none does, the communicator's end reports it.
  void drop(const entry& e, bool unwinding) override {
    if (!e->done && runs_on_this_thread()) return;
    if (!e->done && unwinding) abort("an exception destroyed a pending request");
    if (!e->done) await(e, false);
    if (!e->failure) return;
    std::unique_lock guard{lock_};
    const bool outlived = closing_;
    if (failed_.erase(e) != 0 && !unwinding) note_ignored(*e, outlived);
    guard.unlock();
    if (outlived) job_->report_ignored_call(*members, false);
  }

  // A request that is never destroyed is dropped now.
  [[gnu::cold]] void at_exit() noexcept override try {
    if (!members->health.failed()) return;
    std::unique_lock guard{lock_};
    for (const entry& e : std::exchange(failed_, {})) note_ignored(*e, true);
    guard.unlock();
    job_->report_ignored_call(*members, true);
  } catch (...) {  // NOLINT(bugprone-empty-catch): from on_unhandled
  }

  bool runs_on_this_thread() override {
    const std::scoped_lock guard{lock_};
    return std::ranges::count(working_, std::this_thread::get_id()) != 0;
  }

  void finish_collectives() override {
    lock guard = enter();
    work_until(guard, [&] { return queue_.empty() && !running_; });
  }

  void finish_all() override {
    lock guard = enter();
    work_until(guard, [&] { return queue_.empty() && !running_; });
    while (!in_flight_.empty()) await_messages(guard, entry{in_flight_.front()}, {in_flight_.front()->timeout});
    work_until(guard, [&] { return unfinished_ == 0; });
  }

  void shut_down() override {
    abort("it destroyed the communicator while requests were pending");
    std::unique_lock guard{lock_};
    closing_ = true;
    changed_.notify_all();
    while (unfinished_ != 0 || request_waiters_ != 0) sleep(guard, 50ms);
    guard.unlock();
    collective_thread_.thread.join();
    p2p_thread_.thread.join();
  }

 private:
  using lock = std::unique_lock<std::mutex>;

  struct worker {
    os::thread thread;
    bool started = false;
  };

  // For whatever waits, which in a callback would be for itself.
  lock enter() {
    lock guard{lock_};
    if (std::ranges::count(calling_back_, std::this_thread::get_id()) != 0)
      fail(errc::invalid_argument, "a completion callback cannot use its communicator, or wait for its requests");
    return guard;
  }

  // `throws` says that the waiter will pass a failure on.
  void await(const entry& e, bool throws) {
    lock guard = enter();
    ++request_waiters_;
    work_until(guard, [&] { return e->parts <= (e->in_flight ? 1 : 0); }, throws);
    if (e->in_flight) await_messages(guard, e, {e->timeout});
    changed_.wait(guard, [&] { return e->done.load(); });  // for its callback; a later collective might never end
    --request_waiters_;
    changed_.notify_all();
  }

  void abort(std::string_view reason) {
    const std::scoped_lock guard{lock_};
    if (unfinished_ != 0) comm_.abort_internally(reason);
  }

  // Ending the communicator is the only way to cancel a receive that no send will meet.
  void note_ignored(const pending_ops& e, bool outlived) {
    const bool cancelled = outlived && e.calls.collectives.empty() && only_receives(e.calls.messages);
    if (cancelled && members->health.failure().cause.code() != errc::mismatch) return;
    members->health.note_ignored({e.calls.to_string(), e.calls.has_output(members->rank), e.known_failures});
  }

  static void remove_this_thread(std::vector<std::thread::id>& threads) {
    threads.erase(std::ranges::find(threads, std::this_thread::get_id()));
  }

  void start_thread(worker& w, void (async_queue::*job)(lock&)) {
    if (w.started) return;
    w.thread.start([this, &w, job] {
      lock guard{lock_};  // NOLINT(misc-const-correctness): the job releases it
      (this->*job)(guard);
      w.started = false;
    });
    w.started = true;
  }

  // False when the worker should end.
  bool idle_until(lock& guard, auto has_work) {
    changed_.wait_for(guard, 500ms, [&] { return has_work() || closing_; });
    return has_work();
  }

  void run_collectives(lock& guard) {
    while (idle_until(guard, [&] { return !queue_.empty(); })) {
      changed_.wait(guard, [&] { return !running_; });
      if (!queue_.empty()) run_next(guard, true);
    }
  }

  // It has no timeout, since a receive may be posted long before its send.
  void watch_messages(lock& guard) {
    std::vector<entry> settled;
    peer_probe after_peers;
    wait_context waiter = comm_.watch({never, true});
    waiter.on_stall = [&](interval /*waited*/) {
      if (!after_peers.due()) return;
      std::vector<p2p_op*> all;
      for (const entry& e : settled) p2p_request{comm_, e->calls.messages}.list(all);
      peer_probe::make(comm_.link(), waiter, std::move(all));
    };
    while (idle_until(guard, [&] { return !in_flight_.empty(); })) {
      settled = in_flight_;
      const std::uint64_t seen = changes_;
      const auto is_open = [&](const entry& e) { return !p2p_request{comm_, e->calls.messages}.settled(); };
      const auto ready = [&] {
        if (changes_ == seen && std::ranges::all_of(settled, is_open)) return false;
        std::erase_if(settled, is_open);
        return true;
      };
      std::ignore = attempt(guard, [&] { comm_.link().await(waiter, ready, [] { return 0U; }); });
      for (const entry& e : settled)
        if (e->in_flight) await_messages(guard, e, {never, true});
      settled.clear();
    }
  }

  // Runs `action` without the lock.
  std::exception_ptr attempt(lock& guard, auto action) {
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

  void work_until(lock& guard, auto done, bool throws = true) {
    ++waiters_;
    while (!done()) {
      if (throws && members->health.failed()) members->health.awaited = true;
      if (!running_ && !queue_.empty() && !comm_.device) {
        run_next(guard, false);
      } else if (const auto& on_idle = comm_.job()->config.user_options.on_idle) {
        std::ignore = attempt(guard, std::ref(on_idle));
        if (!done()) sleep(guard, 1ms);
      } else {
        sleep(guard, 50ms);
      }
    }
    --waiters_;
  }

  // Until something changes, or with a device or `on_idle` for `limit` at most.
  void sleep(lock& guard, interval limit) {
    if (!comm_.device && !comm_.job()->config.user_options.on_idle) return changed_.wait(guard);
    if (changed_.wait_for(guard, limit) == std::cv_status::timeout && comm_.device)
      std::ignore = attempt(guard, [&] { comm_.device->probe(); });
  }

  void run_next(lock& guard, bool background) {
    const entry e = std::move(queue_.front());
    queue_.pop_front();
    running_ = true;
    const auto run = [&] {
      comm_.with_wait_options({.timeout = e->timeout, .background = background, .awaited = &waiters_},
                              [&] { e->device_work ? e->device_work() : run_on_host(comm_, e->calls.collectives); });
    };
    end_part(guard, e, attempt(guard, run));
    running_ = false;
    changed_.notify_all();
  }

  // Several threads may do this at once. The first to return ends the part.
  void await_messages(lock& guard, const entry& e, wait_options options) {
    std::exception_ptr failure = attempt(guard, [&] { p2p_request{comm_, e->calls.messages}.wait(options, true); });
    if (!std::exchange(e->in_flight, false)) return;
    std::erase(in_flight_, e);
    p2p_request{comm_, e->calls.messages}.record();
    messages_ -= e->calls.messages.size();
    if (!options.background) note_change();
    if (!failure && e->delivery) failure = attempt(guard, std::ref(e->delivery));
    end_part(guard, e, failure);
    changed_.notify_all();
  }

  void end_part(lock& guard, const entry& whole, const std::exception_ptr& failure) {
    pending_ops& e = *whole;
    if (!e.failure) e.failure = failure;
    if (--e.parts != 0) return;
    if (e.on_completion) {
      if (e.failure) members->health.called_back = true;
      calling_back_.push_back(std::this_thread::get_id());
      const std::exception_ptr own = attempt(guard, [&] { std::exchange(e.on_completion, {})(e.failure); });
      remove_this_thread(calling_back_);
      if (!e.failure) e.failure = own;
    }
    if (e.failure && e.has_request) failed_.insert(whole);
    e.done.store(true, std::memory_order_release);
    --unfinished_;
  }

  void note_change() {
    ++changes_;
    comm_.link().wake_waiters();
  }

  comm_impl& comm_;  // it lives while a bundle is unfinished, and until the last visitor has gone
  std::shared_ptr<job_context> job_;
  std::atomic<int> waiters_ = 0;
  std::atomic<std::uint64_t> changes_ = 0;  // to `in_flight_`, but for the courier's own

  std::mutex lock_;  // guards all below, and the entries until they are done
  std::condition_variable changed_;
  std::deque<entry> queue_;
  std::vector<entry> in_flight_;
  std::set<entry> failed_;                               // whose requests are still there
  std::vector<std::thread::id> working_, calling_back_;  // the threads inside `attempt`, and inside a callback
  std::size_t unfinished_ = 0, messages_ = 0, request_waiters_ = 0;
  bool running_ = false, closing_ = false;
  worker collective_thread_, p2p_thread_;
};

}  // namespace rondo::detail
