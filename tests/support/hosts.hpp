// Hosts made of network namespaces, with a bridge in the first. The namespaces have no name, so they end with the
// processes in them.
#pragma once

#include <sys/types.h>

#include <cstdint>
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

  // Gives each host a further interface, on a bridge of its own. In the first host its ports are NAME1, NAME2, ...
  void add_network(const std::string& name, const std::string& prefix) const;

  // Runs a shell command on that host, and returns its output. Like the next three, it moves the calling thread there.
  std::string run(int host, const std::string& command) const;  // NOLINT(modernize-use-nodiscard)

  void ip(int host, const std::string& arguments) const { run(host, "ip " + arguments); }

  // Adds a rule for the packets that reach that host, in the syntax of nftables. `clear_filter` removes all of them.
  void filter(int host, const std::string& rule) const;
  void clear_filter(int host) const;

  // Makes that host drop the packets of its present connections with other hosts, as a firewall does that has lost its
  // state. With `which`, only of those for which ss shows these words.
  void forget_flows(int host, const std::string& which = "") const;

  // Resets that host's established TCP connections, or those that `condition` selects in the syntax of ss.
  void reset_connections(int host, const std::string& condition = "") const;

  // What an interface of that host has received.
  [[nodiscard]] std::uint64_t bytes_received(int host, const std::string& interface) const;

  // Moves the calling thread to that host.
  void join(int host) const;

 private:
  void connect(const std::string& name, const std::string& port, const std::string& prefix) const;

  pid_t owner_;
  std::vector<rondo::detail::os::descriptor> namespaces_;
};

// `body` runs in a child process, so it uses `expect`.
void on_hosts(int count, const std::string& prefix, const std::function<void(const network&)>& body);

// Runs a job with rank r on host `host_of_rank[r]`.
std::vector<ending> run_across(const network& hosts, const std::vector<int>& host_of_rank, rondo::options options,
                               const std::function<void(rondo::communicator&)>& body,
                               const std::string& rendezvous = "10.1.0.1:29400");

using job_under_interference = std::function<void(rondo::communicator&, const std::atomic<bool>& over)>;

// The same, while another process runs `interference`. That starts when all ranks have joined, and `over` is set when
// it has ended.
std::vector<ending> run_disturbed(const network& hosts, const std::vector<int>& host_of_rank, rondo::options options,
                                  const job_under_interference& body, const std::function<void()>& interference);

// Makes allreduces of `count` numbers, and checks each result. It ends with the first that starts after `over` is set.
void sum_until(rondo::communicator& world, const std::atomic<bool>& over, std::size_t count);

}  // namespace test
