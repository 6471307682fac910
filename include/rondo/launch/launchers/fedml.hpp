// `fedml launch`, which runs one script on each machine. It numbers its clients and gives node 0's address, but does
// not say which client runs there. So every rank listens, and the one that is reached at that address serves the
// rendezvous.
#pragma once

#include <climits>
#include <rondo/launch/required_variables.hpp>

namespace rondo::detail::launchers {

[[gnu::cold]] inline job_description fedml() {
  const int size = require_int("FEDML_NUM_NODES", 1, max_ranks);
  if (size == 1) return {.launcher = "FedML"};
  // FedML's clients appear to be numbered from 1, so client 1 is rank 0. The modulo also gives distinct ranks if the
  // numbers start elsewhere, as long as they are consecutive.
  const int rank = (require_int("FEDML_CLIENT_RANK", 0, INT_MAX - max_ranks) + size - 1) % size;
  const host_port node_0 = require_host_port("FEDML_NODE_0_ADDR", "FEDML_NODE_0_PORT");
  job_description job = job_at(node_0, rank, size, "FedML");
  job.exchange = by_address{.rank = rank,
                            .size = size,
                            .at = node_0,
                            .served_by = by_address::server::first_reached,
                            .tag = wire::sha256(variable_or_empty("FEDML_CURRENT_RUN_ID")).substr(0, 16)};
  return job;
}

}  // namespace rondo::detail::launchers
