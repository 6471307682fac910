// A job on several machines, each with a rondo-run. Those make a small job of their own, in which they number their
// ranks, share an id for them, and tell each other of a failure or of a signal to stop.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace launcher {

// What is unset comes from the launcher that started rondo-run, if one did.
struct node_flags {
  std::optional<int> count, rank;
  std::optional<std::string> rendezvous;
};

// This machine's part of the job.
struct node_assignment {
  int first_rank = 0, job_size = 0;
  std::string id;             // empty if the ranks meet on this host's loopback interface
  bool alone_on_host = true;  // no other rondo-run of the job is on it
};

class nodes {
 public:
  // Waits for the others. Throws std::invalid_argument for flags that do not fit together.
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
