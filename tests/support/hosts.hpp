// Hosts made of network namespaces, with a bridge in the first. The namespaces have no name, so they end with the
// processes in them.
#pragma once

#include <sys/types.h>

#include <functional>
#include <rondo/os/descriptor.hpp>
#include <string>
#include <vector>

#include "support/ranks.hpp"

namespace test {

class network {
 public:
  // Each host's interface `wire` gets the address `prefix` plus 1, 2, ... This moves the calling process to another
  // namespace, so use `on_hosts`.
  network(int count, const std::string& prefix);

  // Runs the command `ip` on that host.
  void ip(int host, const std::string& arguments) const;

  // Moves the calling thread to that host.
  void join(int host) const;

 private:
  pid_t owner_;
  std::vector<rondo::detail::os::descriptor> namespaces_;
};

// `body` runs in a child process, so it uses `expect`.
void on_hosts(int count, const std::string& prefix, const std::function<void(const network&)>& body);

// Runs a job with rank r on host `host_of_rank[r]`.
std::vector<ending> run_across(const network& hosts, const std::vector<int>& host_of_rank, rondo::options options,
                               const std::function<void(rondo::communicator&)>& body,
                               const std::string& rendezvous = "10.1.0.1:29400");

}  // namespace test
