// horovodrun --gloo, whose ranks join through its HTTP key-value server. horovodrun --mpi runs mpirun and sets no
// variables of its own.
#pragma once

#include <rondo/launch/clients/horovod_store.hpp>
#include <rondo/launch/required_variables.hpp>

namespace rondo::detail::launchers {

inline job_description horovod() {
  job_description job = require_rank_and_size("horovodrun", "HOROVOD_RANK", "HOROVOD_SIZE", "HOROVOD_LOCAL_SIZE");
  if (job.size == 1) return job;
  const host_port server = require_host_port("HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT");
  job.launcher += text(", through its server at ", server.to_string());
  job.exchange = by_http_store(server, job.rank, job.size);
  job.meets_in_public = true;
  job.meeting_point = server;
  return job;
}

}  // namespace rondo::detail::launchers
