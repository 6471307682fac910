// Launchers that number their tasks but give no address, and some not even the size. The user adds what is missing, as
// RONDO_RENDEZVOUS and RONDO_SIZE. Most of them can serve PMIx, which then comes first.
#pragma once

#include <rondo/launch/launchers/rondo_run.hpp>
#include <string>
#include <utility>

namespace rondo::detail::launchers {

struct task_variables {
  const char* launcher;
  const char* rank;
  int first_rank = 0;
  const char* size = nullptr;
  const char* local_size = nullptr;
  const char* run = nullptr;  // tells this run from others on the host
};

inline constexpr task_variables pals_tasks{"Cray PALS", "PALS_RANKID", 0, "PMI_SIZE", "PALS_LOCAL_SIZE", "PALS_APID"};
inline constexpr task_variables aprun_tasks{"aprun", "ALPS_APP_PE"};
inline constexpr task_variables jsrun_tasks{"jsrun", "JSM_NAMESPACE_RANK", 0, "JSM_NAMESPACE_SIZE"};
inline constexpr task_variables blaunch_tasks{"blaunch", "LSF_PM_TASKID", 1};
inline constexpr task_variables torque_tasks{"pbsdsh", "PBS_VNODENUM"};
inline constexpr task_variables pbs_tasks{"pbsdsh", "PBS_NODENUM"};

// The allocation's size is no substitute for the run's, since a run may use any part of it.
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

// The first task looks the same as a run of one, or as PBS's batch script. If there are others, those fail.
[[gnu::cold]] inline bool looks_like_only_task(const task_variables& names) {
  return variable_as_int(names.rank, -1) == names.first_rank && variable_as_int(names.size) <= 1 &&
         variable_as_int(names.local_size) <= 1 && !read_variable("RONDO_SIZE") && !read_variable("RONDO_RENDEZVOUS");
}

// Torque numbers the tasks and the hosts. PBS Professional numbers only the hosts.
[[gnu::cold]] inline const task_variables& pbsdsh_tasks() {
  return read_variable(torque_tasks.rank) ? torque_tasks : pbs_tasks;
}

// The one that gave `rank`, a variable of PMI's or PMIx's, its value. Null if none did.
[[gnu::cold]] inline const task_variables* launcher_that_set(const char* rank) {
  for (const task_variables* const each : {&pals_tasks, &aprun_tasks, &jsrun_tasks})
    if (read_variable(rank) && read_variable(each->rank) == read_variable(rank)) return each;
  return nullptr;
}

}  // namespace rondo::detail::launchers
