// What belongs to this process and not to a child that it forks.
//
// A program and each of its shared objects may hold a copy of rondo, and with it one `process_state`. They hand each
// other communicators, so an object remembers the `process_state` that it was made under.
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
  // Shared memory of which a child must get a copy of its own, as it does of ordinary memory.
  struct shared_range {
    std::size_t bytes;
    int file;
    off_t offset;
    void* copy = MAP_FAILED;  // during a fork
  };

  std::mutex lock;  // held across fork, so it also guards every other process-wide table
  std::map<std::byte*, shared_range> copied_on_fork;
  std::atomic<unsigned> fork_depth = 0;  // goes up in a child

  // A child that kept our sockets open would hide this process's death from its peers, so it closes them all.
  std::vector<int> descriptors;

  // Never destroyed: communicators with static storage may outlive any other static object.
  [[gnu::cold]] static process_state& get() {
    static process_state* const self = [] {
      const int problem =
          ::pthread_atfork([] { get().before_fork(); }, [] { get().in_parent(); }, [] { get().in_child(); });
      if (problem != 0) fail_to("register fork handlers", problem);
      return new process_state;
    }();
    return *self;
  }

 private:
  // Reading a page that was never written would make the kernel allocate it.
  static void copy_written_pages(const std::byte* first, const shared_range& range) {
    const off_t end = range.offset + static_cast<off_t>(range.bytes);
    for (off_t from = ::lseek(range.file, range.offset, SEEK_DATA); from >= 0 && from < end;) {
      const off_t hole = ::lseek(range.file, from, SEEK_HOLE);
      const off_t to = hole > from ? std::min(hole, end) : end;
      std::memcpy(static_cast<std::byte*>(range.copy) + (from - range.offset), first + (from - range.offset),
                  static_cast<std::size_t>(to - from));
      from = ::lseek(range.file, to, SEEK_DATA);
    }
  }

  // The parent makes the copies, since it may write to the originals as soon as fork has returned.
  void before_fork() {
    lock.lock();
    for (auto& [first, range] : copied_on_fork) {
      range.copy = ::mmap(nullptr, range.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (range.copy != MAP_FAILED) copy_written_pages(first, range);
    }
  }

  void in_parent() {
    for (const auto& [first, range] : copied_on_fork)
      if (range.copy != MAP_FAILED) ::munmap(range.copy, range.bytes);
    lock.unlock();
  }

  // Where there was no memory for a copy, the child crashes if it touches the range, and does not see wrong values.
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
  }
};

class fork_guard {
 public:
  [[nodiscard]] bool inherited() const { return depth_ != owner_->fork_depth.load(std::memory_order_relaxed); }
  [[nodiscard]] process_state& owner() const { return *owner_; }

 private:
  process_state* owner_ = &process_state::get();
  unsigned depth_ = owner_->fork_depth.load(std::memory_order_relaxed);
};

}  // namespace rondo::detail::os
