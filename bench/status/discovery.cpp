#include "discovery.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <map>
#include <memory>
#include <rondo/control/status/status_file.hpp>
#include <rondo/os/procfs.hpp>
#include <stdexcept>
#include <string_view>
#include <utility>

namespace status_tool {
namespace {

namespace os = rondo::detail::os;
using rondo::detail::parse_int;
using rondo::detail::text;

// Empty, with errno set, if it cannot be read.
std::string target_of(const std::string& link) {
  std::array<char, 128> target{};
  const ssize_t length = ::readlink(link.c_str(), target.data(), target.size());
  return {target.data(), static_cast<std::size_t>(std::max<ssize_t>(length, 0))};
}

std::vector<int> numbered_entries(const std::string& directory) {
  const std::unique_ptr<DIR, int (*)(DIR*)> all{::opendir(directory.c_str()), ::closedir};
  std::vector<int> numbers;
  while (const dirent* const entry = all ? ::readdir(all.get()) : nullptr)
    if (const std::optional<int> number = parse_int(static_cast<const char*>(entry->d_name), 0, INT_MAX))
      numbers.push_back(*number);
  return numbers;
}

std::optional<uid_t> owner_of(int pid) {
  struct stat info{};
  if (::stat(text("/proc/", pid).c_str(), &info) != 0) return std::nullopt;
  return info.st_uid;
}

// The letter that ps shows, or '?' if there is no such process.
char state_of(int pid) {
  const std::string line = os::read_file(text("/proc/", pid, "/stat"));  // pid (name) state ...
  const std::size_t close = line.rfind(") ");
  return close != std::string::npos && close + 2 < line.size() ? line[close + 2] : '?';
}

bool descends_from(int pid, int ancestor) {
  constexpr int max_depth = 1000;  // the tree may change while it is being read
  std::string at = text(pid);
  for (int depth = 0; depth < max_depth && !at.empty(); ++depth) {
    if (at == text(ancestor)) return true;
    at = os::process_status::of(at).parent;
  }
  return false;
}

// The job's id and the rank, from a target such as "/memfd:rondo-status-3fa2c91b07de-5 (deleted)".
std::optional<std::pair<std::string, int>> parse_target(std::string_view target) {
  constexpr std::string_view suffix = " (deleted)";
  static const std::string prefix = text("/memfd:", rondo::detail::status_file::name_prefix);
  if (!target.starts_with(prefix) || !target.ends_with(suffix)) return std::nullopt;
  target.remove_prefix(prefix.size());
  const std::vector<std::string_view> parts = rondo::detail::split(target.substr(0, target.rfind(suffix)), '-');
  if (parts.size() != 2 || rondo::detail::from_hex(parts[0]).empty()) return std::nullopt;
  const std::optional<int> rank = parse_int(parts[1], 0, INT_MAX);
  if (!rank) return std::nullopt;
  return std::pair{std::string{parts[0]}, *rank};
}

// Another rondo-status may have a rank's file open, and must not be taken for that rank. So the tool marks its own
// descriptors with a flag that has no effect on a memfd.
constexpr int tools_flag = O_NONBLOCK;

bool is_a_tools(int pid, int fd) {
  const std::string facts = os::read_file(text("/proc/", pid, "/fdinfo/", fd));
  const long flags = std::strtol(std::string{os::line_after(facts, "flags:")}.c_str(), nullptr, 8);
  return (flags & (tools_flag | O_PATH)) != 0;
}

}  // namespace

bool local_rank::is_in_job() const { return target_of(link) == target; }

bool local_rank::is_stopped() const {
  const char state = state_of(pid);
  return state == 'T' || state == 't';
}

// The rank may have closed the descriptor, and its number may by now be that of the program's own file. So the file is
// first pinned without being opened, and checked again.
os::descriptor local_rank::open_file() const {
  const auto pinned = os::descriptor::from([&] { return ::open(link.c_str(), O_PATH | O_CLOEXEC); });
  if (!pinned && errno != ENOENT && errno != ESRCH && errno != EACCES) os::fail_to(text("open ", link), errno);
  const std::string own_link = text("/proc/self/fd/", pinned.get());
  struct stat info{};
  if (!pinned || target_of(own_link) != target || ::fstat(pinned.get(), &info) != 0) return {};
  if (!S_ISREG(info.st_mode) || info.st_uid != ::geteuid()) return {};
  return os::descriptor::checked(text("open ", link),
                                 [&] { return ::open(own_link.c_str(), O_RDWR | O_CLOEXEC | tools_flag); });
}

std::vector<local_job> find_jobs(std::optional<int> pid) {
  if (target_of("/proc/self").empty()) throw std::runtime_error{"cannot find any job, because /proc is not mounted"};
  std::map<std::string, local_job> by_id;
  for (const int process : numbered_entries("/proc")) {
    // Root could read other users' files too, but would then show whatever those users chose to write there.
    if (owner_of(process) != ::geteuid()) continue;
    for (const int fd : numbered_entries(text("/proc/", process, "/fd"))) {
      const std::string link = text("/proc/", process, "/fd/", fd);
      const std::string target = target_of(link);
      const auto found = parse_target(target);
      if (found && !is_a_tools(process, fd))
        by_id[found->first].ranks.push_back({process, found->second, link, target});
    }
  }
  std::vector<local_job> jobs;
  for (auto& [id, job] : by_id) {
    const auto is_wanted = [&](const local_rank& each) { return !pid || descends_from(each.pid, *pid); };
    if (std::ranges::none_of(job.ranks, is_wanted)) continue;
    std::ranges::sort(job.ranks, {}, &local_rank::rank);
    job.id = id;
    job.program = os::process_status::of(text(job.ranks.front().pid)).name;
    jobs.push_back(std::move(job));
  }
  return jobs;
}

bool is_running(int pid) {
  const char state = state_of(pid);
  return state != '?' && state != 'Z';
}

void require_visible(int pid) {
  if (!is_running(pid)) throw std::runtime_error{text("there is no process ", pid, " on this host")};
  const std::string facts = os::read_file(text("/proc/", pid, "/status"));
  const std::vector<std::string_view> users = rondo::detail::split(os::line_after(facts, "\nUid:"), '\t');
  if (users.size() > 1 && users[1] != text(::geteuid()))
    throw std::runtime_error{text("process ", pid, " belongs to another user (uid ", users[1], ", not ", ::geteuid(),
                                  "), and only a job's own user is answered")};
  if (owner_of(pid) != ::geteuid() || (target_of(text("/proc/", pid, "/exe")).empty() && errno == EACCES))
    throw std::runtime_error{
        text("the kernel hides the descriptors of process ", pid,
             "; it has another group or user namespace, or more capabilities, or is not dumpable")};
}

}  // namespace status_tool
