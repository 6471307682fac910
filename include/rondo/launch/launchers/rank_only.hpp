// Launchers that give each task its rank but no address, and in some cases no size: Cray's PALS and aprun, LSF's jsrun
// and blaunch, and pbsdsh. The user supplies the rest as RONDO_RENDEZVOUS and RONDO_SIZE. Most of them can also serve
// PMIx, which then takes precedence.
#pragma once

#include <rondo/launch/launchers/rondo_run.hpp>
#include <string>
#include <utility>

namespace rondo::detail::launchers {

// One launcher's name, and the names of its variables. Null where it has none.
struct task_variables {
  const char* launcher;
  const char* rank;
  int first_rank = 0;  // the value of `rank` in the first task
  const char* size = nullptr;
  const char* local_size = nullptr;
  const char* run = nullptr;  // an id that tells this run from others on the host
};

inline constexpr task_variables pals_tasks{"Cray PALS", "PALS_RANKID", 0, "PMI_SIZE", "PALS_LOCAL_SIZE", "PALS_APID"};
inline constexpr task_variables aprun_tasks{"aprun", "ALPS_APP_PE"};
inline constexpr task_variables jsrun_tasks{"jsrun", "JSM_NAMESPACE_RANK", 0, "JSM_NAMESPACE_SIZE"};
inline constexpr task_variables blaunch_tasks{"blaunch", "LSF_PM_TASKID", 1};
inline constexpr task_variables torque_tasks{"pbsdsh", "PBS_VNODENUM"};
inline constexpr task_variables pbs_tasks{"pbsdsh", "PBS_NODENUM"};

// The size of the allocation is never used as the job's size, since a run may use only part of it.
[[gnu::cold]] inline job_description job_from_task_variables(const task_variables& names) {
  require_variable(names.rank);
  const bool has_size = names.size != nullptr && read_variable(names.size);
  const int size = has_size ? require_int(names.size, 1, max_ranks) : variable_as_int("RONDO_SIZE");
  job_description job{.launcher = names.launcher};
  if (size == 1) return job;
  const bool one_host = has_size && variable_as_int(names.local_size) == size && read_variable(names.run);
  if (!read_variable("RONDO_RENDEZVOUS") && !one_host)
    fail(errc::invalid_argument, names.launcher, " has started several tasks, but does not say ",
         has_size ? "" : "how many, or ", "where they can meet\nGive all tasks ",
         has_size ? "" : "RONDO_SIZE=TASKS and ", "RONDO_RENDEZVOUS=HOST:29400, where HOST runs the first task.");

  job.size = has_size ? size : require_int("RONDO_SIZE", 1, max_ranks);
  job.rank = require_int(names.rank, names.first_rank, names.first_rank + job.size - 1) - names.first_rank;
  if (read_variable("RONDO_RENDEZVOUS")) return join_at_rendezvous(std::move(job));
  return join_on_loopback(std::move(job), variable_or_empty(names.run));
}

// The first of several tasks may look the same as a run of one task, or as a PBS batch script, so it becomes a job of
// one. If there are other tasks, they fail with an error that says what to set.
inline bool looks_like_only_task(const task_variables& names) {
  return variable_as_int(names.rank, -1) == names.first_rank && variable_as_int(names.size) <= 1 &&
         variable_as_int(names.local_size) <= 1 && !read_variable("RONDO_SIZE") && !read_variable("RONDO_RENDEZVOUS");
}

// Torque numbers both tasks and hosts. PBS Professional numbers only hosts.
inline const task_variables& pbsdsh_tasks() { return read_variable(torque_tasks.rank) ? torque_tasks : pbs_tasks; }

// The launcher whose own rank variable has the same value as `rank`, which is PMI_RANK or PMIX_RANK. Null if there is
// none.
inline const task_variables* launcher_that_set(const char* rank) {
  for (const task_variables* const each : {&pals_tasks, &aprun_tasks, &jsrun_tasks})
    if (read_variable(rank) && read_variable(each->rank) == read_variable(rank)) return each;
  return nullptr;
}

}  // namespace rondo::detail::launchers
