// Starting the ranks. All that rondo needs from a launcher is in `job_environment`.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "clock.hpp"
#include "cores.hpp"
#include "nodes.hpp"
#include "posix.hpp"

namespace launcher {

struct launch_options {
  int ranks = 0;
  bool tag = false, report_bindings = false;
  std::string output_pattern, error_pattern;  // --output and --error
  std::optional<clock::duration> time_limit;
  std::optional<clock::duration> keep_going;  // --keep-going, and how long a leftover rank may stay stopped
  clock::duration grace_period = 30s;         // between the launcher's own SIGTERM and SIGKILL
  std::optional<int> max_restarts;            // --restart
  std::string ticket_file;                    // where the ranks keep the ticket for the user, if anywhere
  std::string restart_file;                   // and where they keep it for --restart
  std::string join;                           // a ticket or its file, if the ranks are newcomers to a running job
  binding bind = binding::core;
  char** command = nullptr;  // ends with a null pointer
  node_flags nodes;
  node_assignment assignment;  // set once all nodes have joined

  // What the launcher was started with. It changes both for itself, and restores them for the ranks.
  sigset_t signal_mask{};
  rlimit descriptor_limit{};
};

// Sets the variables that all ranks share, and keeps the rendezvous port from being given to anyone else.
class job_environment {
 public:
  explicit job_environment(const node_assignment& assignment);

 private:
  descriptor reserved_port_;
};

struct started_rank {
  pid_t pid;            // and its process group
  descriptor out, err;  // the pipes from its streams; none for a stream that goes to a file
};

// The files for a rank's streams. A stream with -1 gets a pipe to the launcher.
struct stream_files {
  int out, err;
};

// The program cannot be run. `status` is what a shell would return.
struct exec_failure : std::system_error {
  using std::system_error::system_error;
  [[nodiscard]] int status() const { return code().value() == ENOENT ? 127 : 126; }
};

// With a `ticket` the rank is a newcomer, and `rank` is only its number on this launcher.
started_rank start_rank(const launch_options& options, int rank, const processors& cores, const std::string& ticket,
                        stream_files files);

// Whether a child has begun to end, or has ended and not been reaped.
bool is_exiting(pid_t child);

bool has_children();

// Kills and reaps whatever still descends from this process, which must be a subreaper.
void end_descendants();

}  // namespace launcher
