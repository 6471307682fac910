// A job on several machines, each with its own rondo-run. The launchers form a small rondo job themselves. They use it
// to number their ranks, to share the job id, and to tell each other of a failure or of a signal to stop.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace launcher {

// A flag that is not given comes from the outer launcher, such as srun, that started rondo-run.
struct node_flags {
  std::optional<int> count, rank;
  std::optional<std::string> rendezvous;
};

// This machine's part of the job.
struct node_assignment {
  int first_rank = 0, job_size = 0;
  std::string id;             // empty if the ranks meet on this host's loopback interface
  bool alone_on_host = true;  // no other rondo-run of this job is on this host
};

class nodes {
 public:
  // Waits for the other machines' launchers. Throws std::invalid_argument for flags that do not fit together.
  nodes(const node_flags& given, int ranks_here);
  nodes(const nodes&) = delete;
  nodes& operator=(const nodes&) = delete;
  ~nodes();

  [[nodiscard]] const node_assignment& assignment() const { return assignment_; }

  // What has gone wrong on another machine, if anything.
  [[nodiscard]] std::optional<std::string> remote_failure() const;
  void report_failure(int status) const;

  // Whether any machine's rondo-run has been told to stop.
  [[nodiscard]] bool stopping() const;
  void report_stop() const;

 private:
  struct communicators;
  std::unique_ptr<communicators> comms_;
  node_assignment assignment_;
};

}  // namespace launcher
