// rondo's own variables, from rondo-run or a person. The rendezvous is host:port or a job's id.
#pragma once

#include <rondo/launch/required_variables.hpp>

namespace rondo::detail::launchers {

[[gnu::cold]] inline job_description join_at_rendezvous(job_description job) {
  if (job.size == 1 && !read_variable("RONDO_RENDEZVOUS")) return job;
  const setting source = require_variable("RONDO_RENDEZVOUS");
  if (source.value.starts_with(job_id::prefix) && source.value.find(':') == std::string::npos &&
      source.value.size() > 64)
    return job_from_id(job_id::parse(source.value), job.rank, job.size, job.launcher);
  return job_at(host_port::parse(source), job.rank, job.size, job.launcher);
}

[[gnu::cold]] inline job_description by_hand() {
  return join_at_rendezvous(require_rank_and_size("RONDO_* variables", "RONDO_RANK", "RONDO_SIZE"));
}

}  // namespace rondo::detail::launchers
