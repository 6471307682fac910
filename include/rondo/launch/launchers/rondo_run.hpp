// rondo's own variables, from rondo-run or a person. The rendezvous is host:port or a job's id.
#pragma once

#include <rondo/launch/required_variables.hpp>

namespace rondo::detail::launchers {

[[gnu::cold]] inline job_description meet_at_rendezvous(job_description job) {
  if (job.size == 1 && !read_variable("RONDO_RENDEZVOUS")) return job;
  const setting given = needed("RONDO_RENDEZVOUS");
  if (given.value.starts_with(job_id::prefix) && given.value.find(':') == std::string::npos && given.value.size() > 64)
    return job_from_id(job_id::parse(given.value), job.rank, job.size, job.launcher);
  return job_at(host_port::parse(given), job.rank, job.size, job.launcher);
}

[[gnu::cold]] inline job_description by_hand() {
  return meet_at_rendezvous(needed_place("RONDO_* variables", "RONDO_RANK", "RONDO_SIZE"));
}

}  // namespace rondo::detail::launchers
