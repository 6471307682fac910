#include "lines.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace launcher {
namespace {

constexpr auto partial_line_delay = 100ms;  // before an unfinished line is shown
constexpr auto interrupt_delay = 2s;        // before an open line is ended for another
constexpr std::size_t buffer_size = 4096;   // what stdio writes to a pipe at once
constexpr std::size_t max_held_bytes = 1 << 20;
constexpr std::size_t max_line_bytes = 16 << 20;

bool is_one_file(int one, int other) {
  struct stat first{};
  struct stat second{};
  return ::fstat(one, &first) == 0 && ::fstat(other, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

// A progress bar draws its line again after each carriage return.
bool is_redrawn(std::string_view line) { return line.find('\r') != std::string_view::npos; }

// Returns `lines` from the offset `from` on, with the tag at the start of each line and after each carriage return.
std::string tagged(const std::string& tag, std::string_view lines, std::size_t from) {
  if (tag.empty()) return std::string{lines.substr(from)};
  const bool redrawn = is_redrawn(lines);
  std::string text;
  for (std::size_t end = 0; from < lines.size(); from = end) {
    const char before = from == 0 ? '\n' : lines[from - 1];
    if (before == '\n' || (before == '\r' && lines[from] != '\r' && lines[from] != '\n')) text += tag;
    end = std::min(redrawn ? lines.find_first_of("\r\n", from) : lines.find('\n', from), lines.size() - 1) + 1;
    text += lines.substr(from, end - from);
  }
  return text;
}

}  // namespace

line_merger::line_merger() : one_file_{is_one_file(STDOUT_FILENO, STDERR_FILENO)} {
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) files_.at(file_of(fd)).is_terminal = ::isatty(fd) == 1;
}

void line_merger::add_stream(descriptor from, int to, int rank, std::string tag) {
  streams_.push_back({.from = std::move(from), .to = to, .rank = rank, .tag = std::move(tag)});
}

void line_merger::add_message(const std::string& lines) {
  if (lines.empty()) return;
  close_open_line(files_.at(file_of(STDERR_FILENO)));
  queue_.add(STDERR_FILENO, lines);
  queue_.flush();
}

// While the queue is full, the ranks wait in their own writes.
std::vector<pollfd> line_merger::poll_set() const {
  std::vector<pollfd> set;
  set.reserve(streams_.size() + 2);
  for (const stream& source : streams_)
    set.push_back({.fd = queue_.full() ? -1 : source.from.get(), .events = POLLIN, .revents = 0});
  set.push_back(queue_.pollfd_for_write());
  return set;
}

void line_merger::advance(const std::vector<pollfd>& polled) {
  const clock::time_point now = clock::now();
  for (std::size_t i = 0; i < streams_.size(); ++i)
    if (polled[i].revents != 0) read_from(streams_[i]);
  for (file& where : files_)
    if (now >= release_time(where)) close_open_line(where);
  for (stream& source : streams_)
    if (now >= show_time(source)) show(source);
  queue_.flush();
}

clock::time_point line_merger::next_step() const {
  clock::time_point next = no_deadline;
  for (const file& where : files_) next = std::min(next, release_time(where));
  for (const stream& source : streams_) next = std::min(next, show_time(source));
  return next;
}

void line_merger::finish() {
  for (stream& source : streams_) {
    while (read_from(source)) {
    }
    if (!source.line.empty()) end_line(source);
  }
  streams_.clear();
}

// When the open line must end, so that the lines held behind it can be written. A progress bar ends at once, since it
// loses nothing by that.
clock::time_point line_merger::release_time(const file& where) {
  if (where.held.empty()) return no_deadline;
  const bool at_once = is_redrawn(where.open->line) || where.held_bytes > max_held_bytes;
  return where.held.front().since + (at_once ? 0s : interrupt_delay);
}

// When a stream's unfinished line is due to be shown. Of two such lines the lower rank's wins, since it is rank 0 that
// prompts.
clock::time_point line_merger::show_time(const stream& source) const {
  if (!source.unshown_at) return no_deadline;
  const file& where = files_.at(file_of(source.to));
  if (where.open == &source) return *source.unshown_at;
  const bool by_accident = source.cut_by_buffer && !is_redrawn(source.line);
  if ((by_accident && !where.is_terminal) || (where.open != nullptr && where.open->rank < source.rank))
    return no_deadline;
  const bool interrupts = where.open != nullptr && (!is_redrawn(where.open->line) || is_redrawn(source.line));
  return *source.unshown_at + (by_accident || interrupts ? interrupt_delay : partial_line_delay);
}

// Reads once, without waiting. True if there may be more.
bool line_merger::read_from(stream& source) {
  if (queue_.write_errno(source.to) == EPIPE)
    source.from = {};  // the rank gets SIGPIPE, as it would without a launcher
  if (!source.from) return false;
  std::array<char, 65536> chunk{};
  const ssize_t got = ::read(source.from.get(), chunk.data(), chunk.size());
  if (got < 0) return false;
  if (got == 0) source.from = {};
  take(source, {chunk.data(), static_cast<std::size_t>(got)});
  if (got == 0 ? !source.line.empty() : source.line.size() > max_line_bytes) end_line(source);
  return got > 0;
}

void line_merger::take(stream& source, std::string_view text) {
  const bool large = text.size() >= buffer_size;
  if (const std::size_t first_end = text.find('\n'); first_end != std::string_view::npos) {
    const std::size_t last_end = text.rfind('\n');
    source.line += text.substr(0, first_end);
    end_line(source);
    add_lines(source.to, tagged(source.tag, text.substr(first_end + 1, last_end - first_end), 0));
    text.remove_prefix(last_end + 1);
  }
  source.line += text;
  source.cut_by_buffer = large || source.line.size() >= buffer_size;
  if (!text.empty() && !source.unshown_at) source.unshown_at = clock::now();
}

void line_merger::end_line(stream& source) {
  file& where = files_.at(file_of(source.to));
  if (where.open == &source) {
    show(source);
    close_open_line(where);
  } else if (source.line.empty() || source.shown < source.line.size()) {
    add_lines(source.to, tagged(source.tag, source.line + '\n', 0));
  }
  source.line.clear();
  source.shown = 0;
  source.unshown_at.reset();
}

void line_merger::show(stream& source) {
  file& where = files_.at(file_of(source.to));
  const bool continues = where.open == &source;
  if (!continues) close_open_line(where);
  queue_.add(source.to, tagged(source.tag, source.line, continues ? source.shown : 0));
  where.open = &source;
  if (is_redrawn(source.line)) source.line.erase(0, source.line.rfind('\r'));  // only the latest drawing is repeated
  source.shown = source.line.size();
  source.unshown_at.reset();
}

void line_merger::add_lines(int to, std::string text) {
  file& where = files_.at(file_of(to));
  if (where.open == nullptr || text.empty()) return queue_.add(to, std::move(text));
  where.held_bytes += text.size();
  where.held.push_back({.to = to, .text = std::move(text), .since = clock::now()});
}

void line_merger::close_open_line(file& where) {
  if (where.open == nullptr) return;
  queue_.add(std::exchange(where.open, nullptr)->to, "\n");
  for (held_lines& lines : std::exchange(where.held, {})) queue_.add(lines.to, std::move(lines.text));
  where.held_bytes = 0;
}

}  // namespace launcher
