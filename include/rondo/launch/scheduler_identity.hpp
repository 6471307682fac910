// Works out this process's job identity from the user and the batch scheduler's variables: Slurm, PBS, LSF, Grid
// Engine, Flux, AWS Batch and SageMaker. Ranks compare identities when they join, so that two jobs cannot mix by
// accident.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <rondo/config/settings.hpp>
#include <rondo/launch/job_identity.hpp>
#include <rondo/launch/optional_variables.hpp>
#include <rondo/os/host.hpp>
#include <rondo/os/procfs.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

// This rank's place in the job that it is about to join.
struct job_position {
  int rank, size;
  bool on_loopback = false;  // the rendezvous is on loopback, so the whole job is on this host
};

// A scheduler's job, in terms that fit all schedulers.
struct allocation {
  std::string_view scheduler;
  std::string job;        // empty if this scheduler did not start the process
  std::string attempt{};  // empty if unknown
  std::string array{};    // the job array's id; empty unless the job is a task of one
  int task = 0;           // the task's position in the array, from 0; or its raw index if `tasks` is unknown
  int tasks = 0;          // the size of the array; 0 if unknown
  int cores = 0;          // allocated on this host
  int last_index = 0;     // the array's highest index, from schedulers that give that and not `tasks`
};

namespace schedulers {

inline std::string prefix_before(std::string_view separator, const std::string& input) {
  return input.substr(0, input.find(separator));
}

[[gnu::cold]] inline allocation slurm() {
  allocation found{.scheduler = "Slurm", .job = variable_or_empty("SLURM_JOB_ID")};

  // Each component of a heterogeneous job has its own job id. Use the first component's for all.
  for (int group = 1;; ++group) {
    const std::string component = variable_or_empty(text("SLURM_JOB_ID_HET_GROUP_", group).c_str());
    if (component.empty()) break;
    if (component == found.job) found.job = variable_or_empty("SLURM_JOB_ID_HET_GROUP_0");
  }

  // SLURM_RESTART_COUNT is unset in the first attempt. It is also unset for a rank that was passed only the job id, as
  // through ssh, so its absence means "0" only if Slurm's other variables are present.
  found.attempt = read_variable("SLURM_RESTART_COUNT").value_or(read_variable("SLURM_JOB_NODELIST") ? "0" : "");
  found.array = variable_or_empty("SLURM_ARRAY_JOB_ID");
  found.task = (variable_as_int("SLURM_ARRAY_TASK_ID") - variable_as_int("SLURM_ARRAY_TASK_MIN")) /
               std::max(1, variable_as_int("SLURM_ARRAY_TASK_STEP"));
  found.tasks = read_variable("SLURM_ARRAY_TASK_MIN") ? variable_as_int("SLURM_ARRAY_TASK_COUNT") : 0;
  found.cores = variable_as_int("SLURM_CPUS_ON_NODE");
  return found;
}

// PBS_JOBID is 12.server, or 12[3].server in an array. The server is left out, since only some hosts give its full
// name.
inline allocation pbs() {
  const std::string job = prefix_before(".", variable_or_empty("PBS_JOBID"));
  return {.scheduler = "PBS",
          .job = job,
          .array = job.ends_with(']') ? prefix_before("[", job) : "",
          .task = variable_as_int("PBS_ARRAY_INDEX", variable_as_int("PBS_ARRAYID")),
          .cores = variable_as_int("NCPUS", variable_as_int("PBS_NUM_PPN"))};
}

// For schedulers in which an array's tasks share one job id and are numbered from 1. Index 0 means no array.
inline allocation one_based_array(std::string_view scheduler, const std::string& job, int index, int last_index,
                                  int cores) {
  if (job.empty() || index == 0) return {.scheduler = scheduler, .job = job};
  return {.scheduler = scheduler,
          .job = text(job, "[", index, "]"),
          .array = job,
          .task = index,
          .cores = cores,
          .last_index = last_index};
}

inline allocation lsf() {
  return one_based_array("LSF", variable_or_empty("LSB_JOBID"), variable_as_int("LSB_JOBINDEX"),
                         variable_as_int("LSB_JOBINDEX_END"), variable_as_int("LSB_DJOB_NUMPROC"));
}

// Other programs set JOB_ID too, so it counts only together with SGE_TASK_ID.
inline allocation grid_engine() {
  return one_based_array("Grid Engine", read_variable("SGE_TASK_ID") ? variable_or_empty("JOB_ID") : "",
                         variable_as_int("SGE_TASK_ID"), variable_as_int("SGE_TASK_LAST"), variable_as_int("NSLOTS"));
}

// Inside a batch job each `flux run` has its own id, like a Slurm step. The enclosing id is the allocation's.
inline allocation flux() {
  return {.scheduler = "Flux", .job = read_variable("FLUX_ENCLOSING_ID").value_or(variable_or_empty("FLUX_JOB_ID"))};
}

// AWS_BATCH_JOB_ID is ID#3 for a node of a multi-node job, and ID:3 for a task of an array.
inline allocation aws_batch() {
  const std::string job = prefix_before("#", variable_or_empty("AWS_BATCH_JOB_ID"));
  return {.scheduler = "AWS Batch",
          .job = job,
          .attempt = variable_or_empty("AWS_BATCH_JOB_ATTEMPT"),
          .array = read_variable("AWS_BATCH_JOB_ARRAY_INDEX") ? prefix_before(":", job) : "",
          .task = variable_as_int("AWS_BATCH_JOB_ARRAY_INDEX"),
          .tasks = variable_as_int("AWS_BATCH_JOB_ARRAY_SIZE")};
}

inline allocation sagemaker() { return {.scheduler = "SageMaker", .job = variable_or_empty("TRAINING_JOB_NAME")}; }

inline constexpr std::array all{slurm, pbs, lsf, grid_engine, flux, aws_batch, sagemaker};

// The variables that identify one run of a launcher, such as a Slurm step. An allocation may hold several runs at once,
// which may be separate jobs or the parts of one.
struct launcher_run {
  const char *subject, *id, *rank, *size;
};

inline constexpr std::array<launcher_run, 3> launcher_runs{{
    {"Slurm step", "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    {"run of mpirun", "PMIX_NAMESPACE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"run of flux", "FLUX_JOB_ID", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
}};

// Most job arrays run a separate job in each task, but some form one job from all tasks. That is plausible only if this
// rank's number fits its task, with ranks given to tasks in order. A job that meets on loopback and fits into one
// task's cores is taken to be that task's own.
inline bool array_may_be_one_job(const allocation& scheduler_job, const job_position& position) {
  if (scheduler_job.array.empty() || (position.on_loopback && scheduler_job.cores >= position.size)) return false;
  if (scheduler_job.tasks == 0)
    return scheduler_job.task <= position.rank + 1 && scheduler_job.last_index <= position.size;
  return scheduler_job.tasks <= position.size &&
         scheduler_job.task == std::int64_t{position.rank} * scheduler_job.tasks / position.size;
}

// Remembers a positive answer for the life of the process. A rank of a job that spans an array may later join a
// subgroup with any numbering, as for a PyTorch process group.
inline bool may_span_array(const allocation& scheduler_job, const job_position& position) {
  static std::atomic<bool> spanned_before = false;
  if (array_may_be_one_job(scheduler_job, position)) spanned_before = true;
  return !scheduler_job.array.empty() && spanned_before;
}

}  // namespace schedulers

// A job name from the user replaces all other facts.
[[gnu::cold]] inline job_identity identify_job(const settings& config, const job_position& position) {
  job_identity identity;
  identity.add("job name", {config.job_name.empty() ? "unset" : text("\"", config.job_name, "\"")});
  if (!config.job_name.empty()) return identity;
  // The subject names the host and container, so uids are compared only where they mean the same user.
  identity.add(text("user on ", os::host_name(), "\n", os::container_identity()), {text("uid ", os::user_on_host())});

  // A launcher's run identifies the job only if it started exactly this rank of exactly this size.
  bool started_by_one_run = false;
  for (const schedulers::launcher_run& each : schedulers::launcher_runs) {
    if (!read_variable(each.id) || variable_or_empty(each.rank) != text(position.rank) ||
        variable_or_empty(each.size) != text(position.size))
      continue;
    identity.add(each.subject, {variable_or_empty(each.id)});
    started_by_one_run = true;
  }

  for (const auto read : schedulers::all) {
    const allocation scheduler_job = read();
    if (scheduler_job.job.empty()) continue;
    std::vector<std::string> names{scheduler_job.job};
    if (!started_by_one_run && schedulers::may_span_array(scheduler_job, position))
      names.push_back("array " + scheduler_job.array);
    identity.add(text(scheduler_job.scheduler, " job"), std::move(names));
    if (!scheduler_job.attempt.empty())
      identity.add(text("attempt at ", scheduler_job.scheduler, " job ", scheduler_job.job), {scheduler_job.attempt});
  }
  return identity;
}

}  // namespace rondo::detail
