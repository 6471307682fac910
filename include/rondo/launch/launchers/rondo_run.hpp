// rondo's own variables, as rondo-run or the user sets them: RONDO_RANK, RONDO_SIZE and RONDO_RENDEZVOUS.
#pragma once

#include <rondo/launch/required_variables.hpp>

namespace rondo::detail::launchers {

// RONDO_RENDEZVOUS is host:port or a job id. A host's name may start like an id, but an id is long and has no colon.
inline job_description join_at_rendezvous(job_description job) {
  if (job.size == 1 && !read_variable("RONDO_RENDEZVOUS")) return job;
  const setting source = require_variable("RONDO_RENDEZVOUS");
  if (source.value.starts_with(job_id::prefix) && source.value.find(':') == std::string::npos &&
      source.value.size() > 64)
    return job_from_id(job_id::parse(source.value), job.rank, job.size, job.launcher);
  return job_at(host_port::parse(source), job.rank, job.size, job.launcher);
}

inline job_description by_hand() {
  return join_at_rendezvous(require_rank_and_size("RONDO_* variables", "RONDO_RANK", "RONDO_SIZE"));
}

}  // namespace rondo::detail::launchers
