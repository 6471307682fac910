// The copier of blocking and async messages. It uses the runtime's own copies, so a receive that is posted early holds
// no kernel. The runtime may block, so they are made on a thread that does nothing else. That thread starts when there
// is work for it, and ends after half a second without.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <rondo/device/gpu/resources.hpp>
#include <rondo/engine/comm/comm_impl.hpp>
#include <rondo/engine/gpu/messages/copier.hpp>
#include <utility>
#include <vector>

namespace rondo::detail::gpu {

class copy_thread final : public copier {
 public:
  // `device` must be the current one. Where each priority has hardware queues of its own, the stream's keeps it from
  // sharing one with a user's stream in which a kernel waits.
  copy_thread(comm_impl& comm, const runtime& rt, int device)
      : comm_{comm}, rt_{rt}, device_{device}, stream_{rt.make_stream(true), {&rt}} {}
  copy_thread(const copy_thread&) = delete;
  copy_thread& operator=(const copy_thread&) = delete;
  ~copy_thread() { cancel(); }  // NOLINT(bugprone-exception-escape): only a mutex can throw

  std::uint64_t start(const copy_args& copy, host_end /*on_host*/) override {
    const std::scoped_lock guard{lock_};
    if (copy.bytes == 0) return started_;
    waiting_.push_back(copy);
    if (!running_) thread_.start([this] { run(); });
    running_ = true;
    changed_.notify_all();
    return ++started_;
  }

  [[nodiscard]] bool has_done(std::uint64_t ticket) const override { return done_ >= ticket; }

  // Drops the copies that have not begun, and waits for the others. No copy may be started afterwards.
  void cancel() {
    std::unique_lock guard{lock_};
    waiting_.clear();
    cancelled_ = true;
    changed_.notify_all();
    guard.unlock();
    thread_.join();
  }

 private:
  void run() {
    std::unique_lock guard{lock_};
    while (changed_.wait_for(guard, 500ms, [&] { return !waiting_.empty() || cancelled_; }) && !cancelled_) {
      const std::vector<copy_args> copies = std::exchange(waiting_, {});
      guard.unlock();
      const bool made = make(copies);
      guard.lock();
      cancelled_ |= !made;
    }
    running_ = false;
  }

  bool make(const std::vector<copy_args>& copies) try {
    const device_guard selected{rt_, device_};
    for (const copy_args& copy : copies) rt_.copy(copy.to, copy.from, copy.bytes, stream_.get());
    rt_.synchronize(stream_.get());
    done_ += copies.size();
    comm_.endpoint().wake_waiters();
    return true;
  } catch (const std::exception& problem) {
    comm_.make_waiter({}).declare_failure({comm_.state()->as_own_failure(problem)});
    return false;
  }

  comm_impl& comm_;
  const runtime& rt_;
  int device_;
  owned_stream stream_;
  std::atomic<std::uint64_t> done_ = 0;

  std::mutex lock_;  // guards all below
  std::condition_variable changed_;
  std::vector<copy_args> waiting_;
  std::uint64_t started_ = 0;
  bool running_ = false, cancelled_ = false;
  os::thread thread_;
};

}  // namespace rondo::detail::gpu
