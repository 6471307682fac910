// Background threads that block all signals, and the primitives for spinning and sleeping: pause, nanosleep and futex.
#pragma once

#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <csignal>
#include <cstdint>
#include <functional>
#include <rondo/core/duration.hpp>
#include <rondo/os/descriptor.hpp>
#include <utility>

namespace rondo::detail::os {

class thread {
 public:
  thread() = default;
  thread(const thread&) = delete;
  thread& operator=(const thread&) = delete;
  ~thread() { join(); }

  // Joins the previous body first, if there was one. `body` must not throw.
  void start(std::function<void()> body) {
    join();
    body_ = std::move(body);
    sigset_t all;
    sigset_t before;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before);
    const int problem = ::pthread_create(&handle_, nullptr, run, this);
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (problem != 0) fail_to("start a thread", problem);
    joinable_ = true;
  }

  void join() {
    if (std::exchange(joinable_, false)) ::pthread_join(handle_, nullptr);
  }

  static inline thread_local bool is_rondo_thread = false;  // true on threads of this class

 private:
  static void* run(void* self) {
    is_rondo_thread = true;
    ::pthread_setname_np(::pthread_self(), "rondo");
    static_cast<thread*>(self)->body_();
    return nullptr;
  }

  std::function<void()> body_;
  pthread_t handle_{};
  bool joinable_ = false;
};

// A thread that runs a poll loop. The destructor asks it to stop, wakes it and joins it.
class service_thread {
 public:
  service_thread() = default;
  service_thread(const service_thread&) = delete;
  service_thread& operator=(const service_thread&) = delete;
  ~service_thread() { stop(); }

  // `body` must return when `sleep` returns false.
  void start(std::function<void()> body) { thread_.start(std::move(body)); }

  void stop() {
    if (stopping_.exchange(true)) return;
    wake();
    thread_.join();
  }

  void wake() const { event_.signal(); }

  // Waits for `set`, for `wake` or for `limit`, and returns false if the thread must stop. It appends its own eventfd
  // to `set`.
  bool sleep(poll_set& set, interval limit) const {
    if (stopping_) return false;
    watch(set, event_.fd());
    wait(set, limit);
    if (set.back().revents != 0) event_.reset();
    return !stopping_;
  }

 private:
  event_fd event_;
  std::atomic<bool> stopping_ = false;
  thread thread_;
};

// For the body of a spin loop.
inline void cpu_relax() {
#if defined(__x86_64__)
  asm volatile("pause");
#elif defined(__aarch64__)
  asm volatile("isb");  // `yield` does nothing on most cores
#endif
}

// May return early, so callers check their condition again.
inline void sleep_for(interval limit) noexcept {
  const timespec time = to_timespec(limit);
  ::nanosleep(&time, nullptr);
}

// Sleeps if `word` still holds `expected`, and may return early. The word may be in memory shared between processes.
inline void futex_wait(std::atomic<std::uint32_t>& word, std::uint32_t expected, interval limit) {
  const timespec time = to_timespec(limit);
  ::syscall(SYS_futex, &word, FUTEX_WAIT, expected, &time, nullptr, 0);
}

inline void futex_wake_all(std::atomic<std::uint32_t>& word) {
  ::syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace rondo::detail::os
