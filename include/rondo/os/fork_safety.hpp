// Makes fork() safe in a process that uses rondo. A forked child closes rondo's descriptors, gets a private copy of
// the shared heap, and can tell that an object belongs to its parent.
//
// A program and each of its shared libraries may have its own copy of rondo, and so its own `process_state`. They can
// pass communicators to each other, so an object remembers the `process_state` under which it was made.
#pragma once

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <map>
#include <mutex>
#include <rondo/os/keep_loaded.hpp>
#include <rondo/os/syscall_error.hpp>
#include <vector>

namespace rondo::detail::os {

struct process_state {
  // A whole file of shared memory that must behave like ordinary memory across fork: the child gets a private copy.
  struct shared_range {
    std::size_t bytes;
    int file;
    void* copy = MAP_FAILED;  // valid only during a fork
  };

  // Both are held across fork. The heap has its own, since a long copy must not stop the control thread's heartbeats.
  std::mutex heap_lock;                               // guards `copied_on_fork` and the heap's lists
  std::mutex lock;                                    // guards rondo's other process-wide tables
  std::map<std::byte*, shared_range> copied_on_fork;  // by first byte
  std::atomic<unsigned> fork_depth = 0;               // incremented in a child

  // All that rondo has open. A child closes them, since sockets that it kept would hide this process's death from the
  // peers.
  std::vector<int> descriptors;

  // Never destroyed: communicators with static storage may outlive any other static object.
  static process_state& get() {
    static process_state* const self = [] {
      const int problem =
          ::pthread_atfork([] { get().before_fork(); }, [] { get().in_parent(); }, [] { get().in_child(); });
      if (problem != 0) fail_to("register fork handlers", problem);
      return new process_state;
    }();
    return *self;
  }

 private:
  // Skips the file's holes, since reading a shared page that was never written would make the kernel allocate it.
  static void copy_written_pages(const std::byte* first, const shared_range& range) {
    const auto end = static_cast<off_t>(range.bytes);
    for (off_t from = ::lseek(range.file, 0, SEEK_DATA); from >= 0 && from < end;) {
      const off_t hole = ::lseek(range.file, from, SEEK_HOLE);
      const off_t to = hole > from ? std::min(hole, end) : end;
      std::memcpy(static_cast<std::byte*>(range.copy) + from, first + from, static_cast<std::size_t>(to - from));
      from = ::lseek(range.file, to, SEEK_DATA);
    }
  }

  // The parent makes the copies, since it may write to the originals as soon as fork has returned.
  void before_fork() {
    heap_lock.lock();
    for (auto& [first, range] : copied_on_fork) {
      range.copy =
          ::mmap(nullptr, range.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (range.copy != MAP_FAILED) copy_written_pages(first, range);
    }
    lock.lock();
  }

  void in_parent() {
    lock.unlock();
    for (const auto& [first, range] : copied_on_fork)
      if (range.copy != MAP_FAILED) ::munmap(range.copy, range.bytes);
    heap_lock.unlock();
  }

  // If a copy could not be made, the range becomes inaccessible, so that the child crashes there and never sees wrong
  // values.
  void in_child() {
    for (const auto& [first, range] : copied_on_fork)
      if (range.copy == MAP_FAILED ||
          ::mremap(range.copy, range.bytes, range.bytes, MREMAP_MAYMOVE | MREMAP_FIXED, first) == MAP_FAILED)
        ::mprotect(first, range.bytes, PROT_NONE);
    copied_on_fork.clear();
    for (const int fd : descriptors) ::close(fd);
    descriptors.clear();
    ++fork_depth;
    lock.unlock();
    heap_lock.unlock();
  }
};

// A member that tells whether its object was made in this process, or inherited from a parent through fork.
class fork_guard {
 public:
  [[nodiscard]] bool inherited() const { return depth_ != owner_->fork_depth.load(std::memory_order_relaxed); }
  [[nodiscard]] process_state& owner() const { return *owner_; }

 private:
  process_state* owner_ = &process_state::get();
  unsigned depth_ = owner_->fork_depth.load(std::memory_order_relaxed);
};

}  // namespace rondo::detail::os
