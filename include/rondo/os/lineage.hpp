// The processes that this one descends from, as far as /proc shows them.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <rondo/os/descriptor.hpp>
#include <string>
#include <vector>

namespace rondo::detail::os {

// Empty if it cannot be read.
[[gnu::cold]] inline std::string read_file(const std::string& path) {
  const descriptor file = descriptor::from([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  std::string content;
  std::array<char, 4096> piece{};
  for (ssize_t got = 0; (got = ::read(file.get(), piece.data(), piece.size())) > 0;)
    content.append(piece.data(), static_cast<std::size_t>(got));
  return content;
}

// What follows `label` in `lines`, to the end of that line.
[[gnu::cold]] inline std::string_view line_after(std::string_view lines, std::string_view label) {
  const std::size_t start = lines.find(label);
  if (start == std::string_view::npos) return "";
  lines.remove_prefix(start + label.size());
  return trimmed(lines.substr(0, lines.find('\n')));
}

// One file, such as "environ", of the parent, of its parent, and so on. Another user's comes back empty.
[[gnu::cold]] inline std::vector<std::string> read_from_ancestors(std::string_view file) {
  constexpr std::size_t most = 32;
  std::vector<std::string> contents;
  for (std::string pid = "self"; contents.size() < most;) {
    pid = std::string{line_after(read_file(text("/proc/", pid, "/status")), "\nPPid:")};
    if (!whole_number(pid, 1, INT_MAX)) break;
    contents.push_back(read_file(text("/proc/", pid, "/", file)));
  }
  return contents;
}

}  // namespace rondo::detail::os
