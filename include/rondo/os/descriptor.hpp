// An owned file descriptor that a forked child does not keep, and helpers for poll() and eventfd.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <mutex>
#include <rondo/core/duration.hpp>
#include <rondo/os/fork_safety.hpp>
#include <rondo/os/syscall_error.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail::os {

// While it lives, any of descriptors 0 to 2 that the program has closed is occupied by an unusable placeholder.
// Otherwise a new socket could get that number, and whatever the program prints would be sent to a peer.
class standard_stream_guard {
 public:
  standard_stream_guard() {
    for (int stream = 0; stream <= STDERR_FILENO; ++stream)
      if (::fcntl(stream, F_GETFD) < 0)
        placeholders_[static_cast<std::size_t>(stream)] = ::open("/", O_PATH | O_CLOEXEC);
  }
  standard_stream_guard(const standard_stream_guard&) = delete;
  standard_stream_guard& operator=(const standard_stream_guard&) = delete;
  ~standard_stream_guard() {
    const int problem = errno;
    for (const int fd : placeholders_)
      if (fd >= 0) ::close(fd);
    errno = problem;
  }

 private:
  std::array<int, 3> placeholders_{-1, -1, -1};
};

class descriptor {
 public:
  descriptor() = default;
  descriptor(descriptor&& other) noexcept : fd_{std::exchange(other.fd_, -1)}, fork_guard_{other.fork_guard_} {}
  descriptor& operator=(descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(fork_guard_, other.fork_guard_);
    return *this;
  }
  ~descriptor() {
    if (fd_ >= 0) close();
  }

  // Calls `open`, which returns a new descriptor, and records that for closing in forked children. It holds the lock
  // that fork takes, so no fork can come between the two steps. On failure the result is empty and errno is set.
  template <class Open>
  static descriptor from(Open open) {
    descriptor result;
    process_state& self = result.fork_guard_.owner();
    const std::scoped_lock guard{self.lock};
    const standard_stream_guard streams;
    result.fd_ = above_standard_streams(open());
    if (result.fd_ >= 0) self.descriptors.push_back(result.fd_);
    return result;
  }

  // Like `from`, but throws "cannot ACTION" on failure.
  template <class Open>
  static descriptor checked(std::string_view action, Open open) {
    descriptor result = from(open);
    check(result.fd_, action);
    return result;
  }

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  // The guard is not enough by itself: another thread may have closed a standard stream since, or released its own
  // guard.
  static int above_standard_streams(int fd) {
    if (fd < 0 || fd > STDERR_FILENO) return fd;
    const int duplicate = ::fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    ::close(fd);
    return duplicate;
  }

  [[gnu::noinline]] void close() const noexcept {
    if (fork_guard_.inherited()) return;  // the fork handler has closed it, and the number may be in use again
    process_state& self = fork_guard_.owner();
    const std::scoped_lock guard{self.lock};
    std::erase(self.descriptors, fd_);
    ::close(fd_);
  }

  int fd_ = -1;
  fork_guard fork_guard_;
};

inline std::uint64_t descriptor_limit() {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

// Whether the process has 16 descriptors or fewer left. The kernel gives out the lowest free number, so that of a new
// one shows it.
inline bool is_among_last(const descriptor& newest) {
  return !newest || static_cast<std::uint64_t>(newest.get()) + 16 >= descriptor_limit();
}

// A descriptor that does nothing but keep a number from being used. It is empty if none is left.
inline descriptor reserve_descriptor() {
  return descriptor::from([] { return ::open("/", O_PATH | O_CLOEXEC); });
}

inline timespec to_timespec(interval length) {
  length = std::max(length, interval::zero());
  return {.tv_sec = length / 1s, .tv_nsec = (length % 1s) / 1ns};
}

using poll_set = std::vector<pollfd>;

[[gnu::noinline]] inline void watch(poll_set& set, const descriptor& fd, int events = POLLIN) {
  set.push_back({.fd = fd.get(), .events = static_cast<short>(events), .revents = 0});
}

// Returns when a descriptor is ready, after `limit`, or when a signal arrives.
inline void wait(std::span<pollfd> set, interval limit) {
  const timespec time = to_timespec(limit);
  if (::ppoll(set.data(), set.size(), &time, nullptr) < 0 && errno != EINTR) fail_to("poll", errno);
}

inline void wait(const descriptor& fd, int events, interval limit) {
  pollfd one{.fd = fd.get(), .events = static_cast<short>(events), .revents = 0};
  wait({&one, 1}, limit);
}

inline bool has_hung_up(const descriptor& fd) {
  pollfd one{.fd = fd.get(), .events = 0, .revents = 0};
  wait({&one, 1}, {});
  return (one.revents & POLLHUP) != 0;
}

// An eventfd, with which one thread wakes another from `wait`.
class event_fd {
 public:
  void signal() const { std::ignore = ::eventfd_write(fd_.get(), 1); }  // fails only if it is signalled already
  void reset() const {
    eventfd_t count = 0;
    std::ignore = ::eventfd_read(fd_.get(), &count);  // fails only if it was not signalled
  }
  [[nodiscard]] const descriptor& fd() const { return fd_; }

 private:
  descriptor fd_ = descriptor::checked("create an eventfd", [] { return ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
};

}  // namespace rondo::detail::os
