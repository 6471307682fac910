// Finds out which ranks share a host.
#pragma once

#include <rondo/control/bootstrap_allgather.hpp>
#include <rondo/core/placement.hpp>
#include <rondo/os/socket.hpp>
#include <string>
#include <vector>

namespace rondo::detail {

// Whether this rank can share memory with `peer`. Host names are unreliable, so it connects to the peer's randomly
// named Unix socket: if that works, descriptors of shared memory can be passed.
inline bool can_share_with(const wire::peer_table& ranks, int peer) {
  if (!ranks.same_network(peer) || !ranks[peer].shares_memory || !ranks[ranks.rank()].shares_memory) return false;
  const os::socket_result probe = os::start_connecting(ranks[peer].contact.unix_name());
  return probe.socket || probe.problem == EAGAIN;
}

// Collective. Each rank's host is identified by its leader, the lowest rank that it can share memory with. A job
// that turns out to be on one host stops listening for others.
inline placement find_hosts(control_thread& control, const comm_state& job) {
  const wire::peer_table& ranks = control.ranks();
  int leader = 0;
  while (leader < ranks.rank() && !can_share_with(ranks, leader)) ++leader;
  std::vector<int> leaders;
  for (const std::string& packed : allgather(control, job, wire::pack(leader)))
    leaders.push_back(wire::reader{packed}.index(ranks.size()));
  placement hosts{std::move(leaders)};
  if (hosts.one_host()) control.with_connections([](connection_manager& own) { own.close_to_other_hosts(); });
  return hosts;
}

}  // namespace rondo::detail
