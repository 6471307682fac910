// Reads /proc: this process's ancestors with their environments, its container and its user.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <rondo/os/descriptor.hpp>
#include <string>
#include <vector>

namespace rondo::detail::os {

// The whole content of a file. Empty if it cannot be read.
inline std::string read_file(const std::string& path) {
  const descriptor file = descriptor::from([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  std::string content;
  std::array<char, 4096> buffer{};
  for (ssize_t got = 0; (got = ::read(file.get(), buffer.data(), buffer.size())) > 0;)
    content.append(buffer.data(), static_cast<std::size_t>(got));
  return content;
}

// What follows `label` in `lines`, to the end of that line.
inline std::string_view line_after(std::string_view lines, std::string_view label) {
  const std::size_t start = lines.find(label);
  if (start == std::string_view::npos) return "";
  lines.remove_prefix(start + label.size());
  return trimmed(lines.substr(0, lines.find('\n')));
}

// The fields of /proc/PID/stat that any user may read. All are empty if the process is not visible.
struct process_status {
  std::string pid, name, parent;
  bool has_terminal = false, leads_session = false;
  bool is_shell_job = false;  // only an interactive shell gives a command on its terminal a process group of its own

  [[gnu::cold]] static process_status of(std::string_view pid) {
    const std::string line = read_file(text("/proc/", pid, "/stat"));  // pid (name) state parent group session terminal
    const std::size_t open = line.find(" (");
    const std::size_t close = line.rfind(") ");
    if (open == std::string::npos || close == std::string::npos) return {};
    const std::vector<std::string_view> fields = split(std::string_view{line}.substr(close + 2), ' ');
    if (fields.size() < 5) return {};
    const bool terminal = fields[4] != "0";
    return {.pid = line.substr(0, open),
            .name = line.substr(open + 2, close - open - 2),
            .parent = std::string{fields[1]},
            .has_terminal = terminal,
            .leads_session = fields[3] == line.substr(0, open),
            .is_shell_job = terminal && fields[2] != fields[3]};
  }

  // Reads /proc/PID/FILE. Some, such as "environ", come back empty for another user's process or inside a user
  // namespace.
  [[nodiscard]] std::string read(std::string_view file) const { return read_file(text("/proc/", pid, "/", file)); }

  [[nodiscard]] int count_children() const {
    const std::unique_ptr<DIR, int (*)(DIR*)> all{::opendir("/proc"), ::closedir};
    int children = 0;
    while (const dirent* const entry = all ? ::readdir(all.get()) : nullptr) {
      const std::string_view other = static_cast<const char*>(entry->d_name);
      if (parse_int(other, 1, INT_MAX) && of(other).parent == pid) ++children;
    }
    return children;
  }
};

// The parent, the grandparent and so on, as far as they are visible.
inline std::vector<process_status> ancestors() {
  constexpr std::size_t max_depth = 32;
  std::vector<process_status> found;
  for (std::string pid = process_status::of("self").parent; found.size() < max_depth; pid = found.back().parent) {
    process_status next = process_status::of(pid);
    if (next.pid.empty()) break;
    found.push_back(std::move(next));
  }
  return found;
}

inline std::vector<std::string> read_from_ancestors(std::string_view file) {
  std::vector<std::string> contents;
  for (const process_status& each : ancestors()) contents.push_back(each.read(file));
  return contents;
}

// The value of a variable in the content of a /proc/PID/environ file. Empty if it is not set.
inline std::string_view value_in(std::string_view environment, std::string_view name) {
  for (const std::string_view entry : split(environment, '\0'))
    if (entry.starts_with(name) && entry.substr(name.size()).starts_with('='))
      return trimmed(entry.substr(name.size() + 1));
  return "";
}

// The boot id and the PID and network namespaces. It differs between hosts and between isolated containers, which also
// have their own sets of users.
inline std::string container_identity() {
  std::string all = read_file("/proc/sys/kernel/random/boot_id");
  for (const char* const link : {"/proc/self/ns/pid", "/proc/thread-self/ns/net"})
    if (struct stat info{}; ::stat(link, &info) == 0) all += text("/", info.st_ino);
  return all;
}

// This process's uid outside its user namespace. Inside one, every user may appear as root.
inline std::uint64_t user_on_host() {
  const std::uint64_t uid = ::getuid();
  const std::string map = read_file("/proc/self/uid_map");
  for (const std::string_view line : split(map, '\n')) {
    std::vector<std::string_view> fields = split(line, ' ');
    std::erase(fields, "");
    if (fields.size() != 3) continue;
    const auto number = [&](std::size_t i) { return std::strtoull(std::string{fields[i]}.c_str(), nullptr, 10); };
    if (uid >= number(0) && uid - number(0) < number(2)) return number(1) + uid - number(0);
  }
  return uid;
}

}  // namespace rondo::detail::os
