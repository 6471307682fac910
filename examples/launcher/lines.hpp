// Merging the ranks' streams, so that no line holds text of two of them.
//
// A line that is not finished soon, such as a progress bar or a prompt, is shown as far as it goes. That stream then
// has the file's open line. When another needs the file, the open line is ended, and is repeated from its start once
// its stream writes more. So every line appears whole in the end.
#pragma once

#include <poll.h>

#include <array>
#include <cstddef>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "clock.hpp"
#include "output.hpp"
#include "posix.hpp"

namespace launcher {

class line_merger {
 public:
  line_merger();

  // In the order of the ranks. `to` is the standard output or error.
  void add_stream(descriptor from, int to, int rank, std::string tag);

  // The launcher's own lines.
  void add_message(const std::string& lines);

  // What to poll, and then what to do with poll's answers, which may be followed by others.
  [[nodiscard]] std::vector<pollfd> poll_set() const;
  void advance(const std::vector<pollfd>& polled);

  // When `advance` has work although nothing has happened.
  [[nodiscard]] clock::time_point next_step() const;

  // Takes what the streams still hold, and ends every line.
  void finish();

  [[nodiscard]] const output_queue& queue() const { return queue_; }

 private:
  struct stream {
    descriptor from;
    int to, rank;
    std::string tag;
    std::string line{};                             // unfinished
    std::size_t shown = 0;                          // how much of it the file has had
    std::optional<clock::time_point> unshown_at{};  // when the rest began to come
    bool cut_by_buffer = false;                     // it was the end of a large write, which is seldom meant to be seen
  };

  struct held_lines {
    int to;
    std::string text;
    clock::time_point since;
  };

  struct file {
    bool is_terminal = false;
    stream* open = nullptr;
    std::vector<held_lines> held;  // until the open line ends
    std::size_t held_bytes = 0;
  };

  [[nodiscard]] std::size_t file_of(int fd) const { return fd == STDERR_FILENO && !one_file_ ? 1 : 0; }
  [[nodiscard]] static clock::time_point release_time(const file& where);
  [[nodiscard]] clock::time_point show_time(const stream& source) const;

  bool read_from(stream& source);
  void take(stream& source, std::string_view text);
  void end_line(stream& source);
  void show(stream& source);
  void add_lines(int to, std::string text);
  void close_open_line(file& where);

  bool one_file_;  // both of the launcher's own streams go there
  std::array<file, 2> files_;
  std::deque<stream> streams_;  // which keeps their addresses
  output_queue queue_;
};

}  // namespace launcher
