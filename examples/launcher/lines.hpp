// Merging the ranks' streams, so that no line holds text of two of them.
//
// A line that is not finished soon, such as a progress bar or a prompt, is shown as far as it goes. It is then the
// output file's "open line". When another stream has output for that file, the open line is ended, and it is repeated
// from its start once its own stream writes more. So every line appears whole in the end.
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

  // Add the streams in rank order. `to` is STDOUT_FILENO or STDERR_FILENO.
  void add_stream(descriptor from, int to, int rank, std::string tag);

  // Writes the launcher's own lines to stderr.
  void add_message(const std::string& lines);

  // Poll this set, and pass the result to `advance`. The caller may append descriptors of its own.
  [[nodiscard]] std::vector<pollfd> poll_set() const;
  void advance(const std::vector<pollfd>& polled);

  // When `advance` must be called even if no descriptor is ready.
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
    std::size_t shown = 0;                          // how much of `line` has been written
    std::optional<clock::time_point> unshown_at{};  // when the first unwritten byte arrived
    bool cut_by_buffer = false;                     // `line` is the tail of a large write, and so hardly a prompt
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

  bool one_file_;  // stdout and stderr are the same file
  std::array<file, 2> files_;
  std::deque<stream> streams_;  // a deque, because `file::open` points into it
  output_queue queue_;
};

}  // namespace launcher
