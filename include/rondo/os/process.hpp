// What belongs to this process and not to a child that it forks.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <rondo/os/check.hpp>
#include <vector>

namespace rondo::detail::os {

// Goes up in a forked child. An object that noted another value was inherited.
inline constinit std::atomic<unsigned> fork_depth{0};

class birthmark {
 public:
  [[nodiscard]] bool inherited() const { return depth_ != fork_depth.load(std::memory_order_relaxed); }

 private:
  unsigned depth_ = fork_depth.load(std::memory_order_relaxed);
};

// A child that kept our sockets open would hide this process's death from its peers, so it closes them all.
struct process {
  std::mutex lock;  // held across fork, so it also guards every other process-wide table
  std::vector<int> descriptors;

  // Never destroyed: communicators with static storage may outlive any other static object.
  [[gnu::cold]] static process& get() {
    static process* const self = [] {
      const int problem =
          ::pthread_atfork([] { get().lock.lock(); }, [] { get().lock.unlock(); }, [] { get().disown(); });
      if (problem != 0) fail_to("register fork handlers", problem);
      return new process;
    }();
    return *self;
  }

 private:
  void disown() {
    for (const int fd : descriptors) ::close(fd);
    descriptors.clear();
    ++fork_depth;
    lock.unlock();
  }
};

}  // namespace rondo::detail::os
