// Runs the host's half of calls that graphs replay. rondo does not see a graph being launched, and a kernel cannot wake
// a thread, so this one polls the FIFOs for a captured call's token from the first such capture until the communicator
// ends.
#pragma once

#include <sched.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <rondo/engine/comm/comm_impl.hpp>
#include <rondo/engine/gpu/proxy/work_queue.hpp>
#include <rondo/os/thread.hpp>
#include <set>
#include <utility>

namespace rondo::detail::gpu {

class replay_thread {
 public:
  explicit replay_thread(comm_impl& comm) : comm_{comm} {}
  replay_thread(const replay_thread&) = delete;
  replay_thread& operator=(const replay_thread&) = delete;
  ~replay_thread() { stop(); }

  // Returns the token for a kernel on `queue`. The thread calls `replay` each time that kernel has started.
  std::uint64_t add(const work_queue& queue, std::function<void()> replay) {
    const std::scoped_lock guard{lock_};
    if (calls_.empty()) thread_.start([this] { run(); });
    queues_.insert(&queue);
    calls_.push_back(std::move(replay));
    return graph_token_bit | (calls_.size() - 1);
  }

  [[nodiscard]] bool is_replaying() const { return replaying_; }

  // It waits for a replay that is under way.
  void stop() {
    stopping_ = true;
    thread_.join();
  }

 private:
  static constexpr interval spin_time = 2ms, sleep_time = 50us;

  void run() noexcept try {
    comm_impl::for_a_request = true;
    for (instant active = clock::now(); !stopping_ && !comm_.state()->health.failed();) {
      if (const std::function<void()>* const replay = take_started()) {
        comm_.guarded(std::cref(*replay));
        replaying_ = false;
        active = clock::now();
      } else if (clock::now() - active < spin_time) {
        ::sched_yield();
      } else {
        os::sleep_for(sleep_time);
      }
    }
  } catch (...) {  // `guarded` has failed the communicator, which halts the kernel
    replaying_ = false;
  }

  const std::function<void()>* take_started() {
    const std::scoped_lock guard{lock_};
    for (const work_queue* const queue : queues_) {
      const std::uint64_t token = queue->started();
      if ((token & graph_token_bit) == 0) continue;
      queue->clear_token();
      replaying_ = true;
      return &calls_[token & ~graph_token_bit];
    }
    return nullptr;
  }

  comm_impl& comm_;
  std::mutex lock_;  // guards the next two
  std::set<const work_queue*> queues_;
  std::deque<std::function<void()>> calls_;
  std::atomic<bool> replaying_ = false, stopping_ = false;
  os::thread thread_;
};

}  // namespace rondo::detail::gpu
