// Writing to the launcher's own output without ever blocking: a paused pager must not hold up a signal.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <deque>
#include <string>
#include <utility>

namespace launcher {

// One queue for both streams, since they may be one file.
class output_queue {
 public:
  void add(int fd, std::string lines) {
    if (lines.empty() || write_errno(fd) != 0) return;
    bytes_ += lines.size();
    chunks_.push_back({fd, std::move(lines)});
  }

  [[nodiscard]] bool empty() const { return chunks_.empty(); }
  [[nodiscard]] bool full() const { return bytes_ > 1 << 20; }
  [[nodiscard]] pollfd pollfd_for_write() const {
    return {.fd = empty() ? -1 : chunks_.front().fd, .events = POLLOUT, .revents = 0};
  }

  // The errno with which a write to `fd` failed, or 0.
  [[nodiscard]] int write_errno(int fd) const { return write_errnos_.at(static_cast<std::size_t>(fd)); }

  // The descriptors are shared with other programs, so they stay blocking. A descriptor that polls as ready takes
  // PIPE_BUF bytes without blocking.
  void flush() {
    for (pollfd next = pollfd_for_write(); !empty() && ::poll(&next, 1, 0) > 0; next = pollfd_for_write()) {
      const std::string& lines = chunks_.front().lines;
      const ssize_t more = ::write(next.fd, &lines[written_], std::min<std::size_t>(lines.size() - written_, PIPE_BUF));
      if (more < 0 && (errno == EAGAIN || errno == EINTR)) return;
      if (more < 0) write_errnos_.at(static_cast<std::size_t>(next.fd)) = errno;
      written_ = more < 0 ? lines.size() : written_ + static_cast<std::size_t>(more);
      if (written_ < lines.size()) continue;
      bytes_ -= std::exchange(written_, 0);
      chunks_.pop_front();
    }
  }

 private:
  struct chunk {
    int fd;
    std::string lines;
  };

  std::deque<chunk> chunks_;
  std::size_t bytes_ = 0;    // in all chunks
  std::size_t written_ = 0;  // of the first chunk
  std::array<int, 3> write_errnos_{};
};

}  // namespace launcher
