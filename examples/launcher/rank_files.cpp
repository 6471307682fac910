#include "rank_files.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string_view>

namespace launcher {
namespace {

// Returns nothing for a % that has no meaning. As in srun, %t is the rank too, and a digit after the % is a width.
std::optional<std::string> expand(std::string_view pattern, int rank) {
  std::string name;
  for (std::size_t at = pattern.find('%'); at != std::string_view::npos; at = pattern.find('%')) {
    name += pattern.substr(0, at);
    pattern.remove_prefix(at + 1);
    std::size_t width = 0;
    if (pattern.find_first_of("123456789") == 0) {
      width = static_cast<std::size_t>(pattern.front() - '0');
      pattern.remove_prefix(1);
    }
    if (pattern.starts_with('r') || pattern.starts_with('t')) {
      const std::string digits = std::to_string(rank);
      name.append(width - std::min(width, digits.size()), '0').append(digits);
    } else if (width == 0 && pattern.starts_with('h')) {
      name += host_name();
    } else if (width == 0 && pattern.starts_with('%')) {
      name += '%';
    } else {
      return std::nullopt;
    }
    pattern.remove_prefix(1);
  }
  name += pattern;
  return name;
}

// A shell leaves the tilde in --output=~/log.%r.
std::string with_home(const std::string& name) {
  const char* const home = std::getenv("HOME");
  return home != nullptr && name.starts_with("~/") ? home + name.substr(1) : name;
}

// It opens without blocking, since a named pipe with no reader would hang the launcher while its signals are blocked.
descriptor open_for_append(const std::string& name) {
  std::error_code ignored;  // if the folder is missing, `open` fails
  std::filesystem::create_directories(std::filesystem::path{name}.parent_path(), ignored);
  const std::string action = "write " + name;
  descriptor file{check(::open(name.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666), action)};
  check(::fcntl(file.get(), F_SETFL, O_APPEND), action);
  return file;
}

}  // namespace

bool is_rank_pattern(const std::string& pattern) { return expand(pattern, 0) != expand(pattern, 1); }

rank_files::rank_files(const std::string& pattern, int first_rank, int ranks) {
  if (pattern.empty()) return;
  for (int rank = first_rank; rank < first_rank + ranks; ++rank) {
    const std::string name = with_home(expand(pattern, rank).value_or(pattern));
    files_.emplace(rank, file{name, open_for_append(name)});
  }
}

}  // namespace launcher
