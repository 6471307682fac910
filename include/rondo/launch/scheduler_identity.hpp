// This process's job identity: the user, and what the schedulers' variables say.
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

// Where a rank stands in the job that it is about to join.
struct job_position {
  int rank, size;
  bool on_loopback = false;
};

// One allocation, in the terms that all schedulers share.
struct allocation {
  std::string_view scheduler;
  std::string job;        // empty if this scheduler did not start the process
  std::string attempt{};  // empty if unknown
  std::string array{};    // empty unless the job is an array's task
  int task = 0;           // its place in the array, from 0; or, if `tasks` is unknown, its index
  int tasks = 0;
  int cores = 0;       // on this host
  int last_index = 0;  // if it is known and `tasks` is not
};

namespace schedulers {

[[gnu::cold]] inline std::string up_to(std::string_view mark, const std::string& words) {
  return words.substr(0, words.find(mark));
}

[[gnu::cold]] inline allocation slurm() {
  allocation found{.scheduler = "Slurm", .job = variable_or_blank("SLURM_JOB_ID")};

  // Each component of a heterogeneous job has a number of its own, and the first stands for all.
  for (int group = 1;; ++group) {
    const std::string component = variable_or_blank(text("SLURM_JOB_ID_HET_GROUP_", group).c_str());
    if (component.empty()) break;
    if (component == found.job) found.job = variable_or_blank("SLURM_JOB_ID_HET_GROUP_0");
  }

  // The first attempt has no count. Neither has a rank that was handed the job's number alone, as through ssh.
  found.attempt = read_variable("SLURM_RESTART_COUNT").value_or(read_variable("SLURM_JOB_NODELIST") ? "0" : "");
  found.array = variable_or_blank("SLURM_ARRAY_JOB_ID");
  found.task = (number_in("SLURM_ARRAY_TASK_ID") - number_in("SLURM_ARRAY_TASK_MIN")) /
               std::max(1, number_in("SLURM_ARRAY_TASK_STEP"));
  found.tasks = read_variable("SLURM_ARRAY_TASK_MIN") ? number_in("SLURM_ARRAY_TASK_COUNT") : 0;
  found.cores = number_in("SLURM_CPUS_ON_NODE");
  return found;
}

// 12.server, or 12[3].server. Some hosts spell the server's name in full.
[[gnu::cold]] inline allocation pbs() {
  const std::string job = up_to(".", variable_or_blank("PBS_JOBID"));
  return {.scheduler = "PBS",
          .job = job,
          .array = job.ends_with(']') ? up_to("[", job) : "",
          .task = number_in("PBS_ARRAY_INDEX", number_in("PBS_ARRAYID")),
          .cores = number_in("NCPUS", number_in("PBS_NUM_PPN"))};
}

// An array's tasks share the job's number, and count from 1.
[[gnu::cold]] inline allocation numbered_from_1(std::string_view scheduler, const std::string& job, int index,
                                                int last_index, int cores) {
  if (job.empty() || index == 0) return {.scheduler = scheduler, .job = job};
  return {.scheduler = scheduler,
          .job = text(job, "[", index, "]"),
          .array = job,
          .task = index,
          .cores = cores,
          .last_index = last_index};
}

[[gnu::cold]] inline allocation lsf() {
  return numbered_from_1("LSF", variable_or_blank("LSB_JOBID"), number_in("LSB_JOBINDEX"),
                         number_in("LSB_JOBINDEX_END"), number_in("LSB_DJOB_NUMPROC"));
}

// Other programs set JOB_ID too.
[[gnu::cold]] inline allocation grid_engine() {
  return numbered_from_1("Grid Engine", read_variable("SGE_TASK_ID") ? variable_or_blank("JOB_ID") : "",
                         number_in("SGE_TASK_ID"), number_in("SGE_TASK_LAST"), number_in("NSLOTS"));
}

// Inside a batch job, each `flux run` is a job with an id of its own, as a step is in Slurm.
[[gnu::cold]] inline allocation flux() {
  return {.scheduler = "Flux", .job = read_variable("FLUX_ENCLOSING_ID").value_or(variable_or_blank("FLUX_JOB_ID"))};
}

// ID#3 is a node of a job, and ID:3 is a task of an array.
[[gnu::cold]] inline allocation aws_batch() {
  const std::string job = up_to("#", variable_or_blank("AWS_BATCH_JOB_ID"));
  return {.scheduler = "AWS Batch",
          .job = job,
          .attempt = variable_or_blank("AWS_BATCH_JOB_ATTEMPT"),
          .array = read_variable("AWS_BATCH_JOB_ARRAY_INDEX") ? up_to(":", job) : "",
          .task = number_in("AWS_BATCH_JOB_ARRAY_INDEX"),
          .tasks = number_in("AWS_BATCH_JOB_ARRAY_SIZE")};
}

[[gnu::cold]] inline allocation sagemaker() {
  return {.scheduler = "SageMaker", .job = variable_or_blank("TRAINING_JOB_NAME")};
}

inline constexpr std::array all{slurm, pbs, lsf, grid_engine, flux, aws_batch, sagemaker};

// One run of a launcher. An allocation may hold several at once, as several jobs or as the parts of one.
struct launch {
  const char *subject, *id, *rank, *size;
};

inline constexpr std::array<launch, 3> launches{{
    {"Slurm step", "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    {"run of mpirun", "PMIX_NAMESPACE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
    {"run of flux", "FLUX_JOB_ID", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
}};

// Most arrays run a job in each task, but some are one job. Then the ranks are dealt to the tasks in order, and the
// job meets on loopback only if no task has room for it.
[[gnu::cold]] inline bool array_may_be_the_job(const allocation& here, const job_position& self) {
  if (here.array.empty() || (self.on_loopback && here.cores >= self.size)) return false;
  if (here.tasks == 0) return here.task <= self.rank + 1 && here.last_index <= self.size;
  return here.tasks <= self.size && here.task == std::int64_t{self.rank} * here.tasks / self.size;
}

// A rank of such a job may go on to join some of the others, in any order, as for a process group of PyTorch's.
[[gnu::cold]] inline bool may_span_array(const allocation& here, const job_position& self) {
  static std::atomic<bool> has_seemed_so = false;
  if (array_may_be_the_job(here, self)) has_seemed_so = true;
  return !here.array.empty() && has_seemed_so;
}

}  // namespace schedulers

[[gnu::cold]] inline job_identity identify_job(const settings& config, const job_position& self) {
  job_identity made;
  made.add("job name", {config.job_name.empty() ? "unset" : text("\"", config.job_name, "\"")});
  if (!config.job_name.empty()) return made;
  made.add(text("user on ", os::host_name(), "\n", os::container_identity()), {text("uid ", os::user_on_host())});

  bool launched_whole = false;
  for (const schedulers::launch& each : schedulers::launches) {
    if (!read_variable(each.id) || variable_or_blank(each.rank) != text(self.rank) ||
        variable_or_blank(each.size) != text(self.size))
      continue;
    made.add(each.subject, {variable_or_blank(each.id)});
    launched_whole = true;
  }

  for (const auto read : schedulers::all) {
    const allocation here = read();
    if (here.job.empty()) continue;
    std::vector<std::string> names{here.job};
    if (!launched_whole && schedulers::may_span_array(here, self)) names.push_back("array " + here.array);
    made.add(text(here.scheduler, " job"), std::move(names));
    if (!here.attempt.empty()) made.add(text("attempt at ", here.scheduler, " job ", here.job), {here.attempt});
  }
  return made;
}

}  // namespace rondo::detail
