// Finds this user's ranks on this host, by the status files that they hold open.
#pragma once

#include <optional>
#include <rondo/os/descriptor.hpp>
#include <string>
#include <vector>

namespace status_tool {

struct local_rank {
  int pid = 0;  // as this process sees it, which is not the rank's own view if that is in a container
  int rank = 0;
  std::string link, target;  // /proc/PID/fd/N, and what that points to

  // False once the process has ended or left the job.
  [[nodiscard]] bool is_in_job() const;

  // By a signal or a debugger.
  [[nodiscard]] bool is_stopped() const;

  // Empty if the rank has gone.
  [[nodiscard]] rondo::detail::os::descriptor open_file() const;
};

struct local_job {
  std::string id, program;
  std::vector<local_rank> ranks;
};

// With `pid`, only the jobs of that process and of its descendants, but with all their ranks on this host.
std::vector<local_job> find_jobs(std::optional<int> pid);

[[nodiscard]] bool is_running(int pid);

// Throws, with the cause, unless this user could find the jobs of that process.
void require_visible(int pid);

}  // namespace status_tool
