// Passing the ranks' output on in whole lines, without ever blocking: a paused pager must not hold up a signal.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <deque>
#include <string>
#include <utility>

#include "posix.hpp"

namespace launcher {

// One queue for both streams, since they may be one file.
class output_queue {
 public:
  void add(int fd, std::string lines) {
    if (lines.empty() || problem(fd) != 0) return;
    bytes_ += lines.size();
    chunks_.push_back({fd, std::move(lines)});
  }

  [[nodiscard]] bool empty() const { return chunks_.empty(); }
  [[nodiscard]] bool full() const { return bytes_ > 1 << 20; }
  [[nodiscard]] pollfd room() const {
    return {.fd = empty() ? -1 : chunks_.front().fd, .events = POLLOUT, .revents = 0};
  }

  // Why writing to `fd` has failed, or 0.
  [[nodiscard]] int problem(int fd) const { return problems_.at(static_cast<std::size_t>(fd)); }

  // The descriptors are shared with other programs, so they stay blocking. One that polls ready takes PIPE_BUF at once.
  void flush() {
    for (pollfd next = room(); !empty() && ::poll(&next, 1, 0) > 0; next = room()) {
      const std::string& lines = chunks_.front().lines;
      const ssize_t more = ::write(next.fd, &lines[written_], std::min<std::size_t>(lines.size() - written_, PIPE_BUF));
      if (more < 0 && (errno == EAGAIN || errno == EINTR)) return;
      if (more < 0) problems_.at(static_cast<std::size_t>(next.fd)) = errno;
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
  std::size_t bytes_ = 0, written_ = 0;  // in all chunks, and of the first
  std::array<int, 3> problems_{};
};

// One stream of one rank.
class line_relay {
 public:
  line_relay(descriptor from, int to, std::string tag) : from_{std::move(from)}, to_{to}, tag_{std::move(tag)} {}

  // Negative once the rank has closed its end.
  [[nodiscard]] int fd() const { return from_.get(); }

  // Reads once, without waiting. True if there may be more.
  bool pump(output_queue& out) {
    if (out.problem(to_) == EPIPE) from_ = {};  // the rank gets SIGPIPE, as it would without a launcher
    if (!from_) return false;
    std::array<char, 65536> chunk{};
    const ssize_t got = ::read(from_.get(), chunk.data(), chunk.size());
    if (got < 0) return false;
    pending_.append(chunk.data(), static_cast<std::size_t>(got));
    pass_on(out, got == 0 || pending_.size() > longest_line);
    if (got == 0) from_ = {};
    return got > 0;
  }

  void finish(output_queue& out) {
    while (pump(out)) {
    }
    pass_on(out, true);
  }

 private:
  static constexpr std::size_t longest_line = 16 << 20;

  void pass_on(output_queue& out, bool everything) {
    if (everything && !pending_.empty() && pending_.back() != '\n') pending_ += '\n';
    std::string lines;
    std::size_t start = 0;
    for (std::size_t end = 0; (end = pending_.find('\n', start)) != std::string::npos; start = end + 1)
      lines.append(tag_).append(pending_, start, end + 1 - start);
    pending_.erase(0, start);
    out.add(to_, std::move(lines));
  }

  descriptor from_;
  int to_;
  std::string tag_, pending_;
};

}  // namespace launcher
