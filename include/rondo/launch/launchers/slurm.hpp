// An srun step without PMI or PMIx. The first task on the step's first node runs the rendezvous server, on a port that
// Slurm reserved or one derived from the step's id. The size and the nodes come from SLURM_STEP_*: SLURM_NTASKS and the
// like describe the allocation, which may be larger.
#pragma once

#include <climits>
#include <rondo/launch/parse/slurm_node_list.hpp>
#include <rondo/launch/required_variables.hpp>
#include <rondo/os/procfs.hpp>

namespace rondo::detail::launchers {

inline std::string current_step() {
  return text(variable_or_empty("SLURM_JOB_ID"), ".", variable_or_empty("SLURM_STEP_ID"));
}

// Whether the step's variables were only inherited. They also reach a batch script that was submitted from inside a
// step, and commands that are typed into the shell of srun --pty.
[[gnu::cold]] inline bool step_is_stale() {
  // salloc's shell and other steps that srun did not start have ids just below 2^32, which may be printed as negative.
  const std::string step = variable_or_empty("SLURM_STEP_ID");
  if (step.starts_with("42949672") || step.starts_with('-')) return true;

  // Under srun --pty, look for a sign of job control: only an interactive shell gives each command its own process
  // group. The ancestors are checked too, since such a command's children may have left the terminal, as Jupyter's
  // kernels do.
  const bool pty = read_variable("SLURM_PTY_PORT").has_value();
  if (pty && ::getpgrp() != ::getsid(0) &&
      os::descriptor::from([] { return ::open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC); }))
    return true;
  for (const os::process_status& each : os::ancestors()) {
    const std::string title = each.read("cmdline");
    if (title.starts_with("slurmstepd")) return title.find(".batch") != std::string::npos;
    if (pty && each.is_shell_job) return true;
  }
  return false;
}

[[gnu::cold]] inline job_description slurm() {
  const int step = require_int("SLURM_STEP_ID", 0, INT_MAX);
  const std::string name = text(require_variable("SLURM_JOB_ID").value, ".", step);
  job_description job = require_rank_and_size(text("srun, step ", name), "SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
  if (job.size == 1) return job;

  const std::vector<std::string> nodes = parse_node_list(require_variable("SLURM_STEP_NODELIST"));
  const std::vector<int> tasks = parse_task_counts(require_variable("SLURM_STEP_TASKS_PER_NODE"));
  job.one_host = tasks.front() == job.size;

  // Prefer the node's name to SLURM_NODEID: a heterogeneous step sorts its node list by name, but numbers its nodes by
  // component.
  const auto named = std::ranges::find(nodes, variable_or_empty("SLURMD_NODENAME"));
  const bool first_node = named != nodes.end() ? named == nodes.begin() : require_int("SLURM_NODEID", 0, INT_MAX) == 0;
  const bool first = job.one_host ? job.rank == 0 : first_node && require_int("SLURM_LOCALID", 0, max_ranks) == 0;
  const std::vector<port_range> reserved =
      parse_ports({"SLURM_STEP_RESV_PORTS", variable_or_empty("SLURM_STEP_RESV_PORTS")});
  const std::string tag = wire::sha256(text(variable_or_empty("SLURM_CLUSTER_NAME"), " ", name)).substr(0, 16);

  if (!job.one_host) job.meeting_point = host_port{nodes.front()};

  // Slurm's name for a node need not resolve. The fallback is srun's own address, since in a batch job srun runs on the
  // first node.
  job.exchange = by_address{.rank = job.rank,
                            .size = job.size,
                            .at = host_port{job.one_host ? "localhost" : nodes.front()},
                            .served_by = first ? by_address::server::this_rank : by_address::server::another_rank,
                            .tag = tag,
                            .fallback_host = job.one_host ? "" : variable_or_empty("SLURM_LAUNCH_NODE_IPADDR"),
                            .ports = reserved.empty() ? by_address::derived_ports(tag) : reserved};
  return job;
}

// Whether srun itself set `rank` (PMI_RANK or PMIX_RANK), and not a launcher inside the step. If so, Slurm's variables
// describe the same job.
inline bool set_by_srun(const char* rank) {
  return read_variable("SLURM_STEP_ID") && variable_or_empty("SLURM_PROCID") == variable_or_empty(rank) &&
         !read_variable("MPI_LOCALRANKID") && !read_variable("FLUX_TASK_RANK") && !read_variable("PRTE_LAUNCHED");
}

// Whether the PMI or PMIx variables, which srun set for `step`, were meant for another process and only inherited by
// this.
inline bool served_by_srun_to_another(const char* rank, std::string_view step) {
  return read_variable("SLURM_JOB_ID") && !read_variable("MPI_LOCALRANKID") && !read_variable("FLUX_TASK_RANK") &&
         (step != current_step() || !set_by_srun(rank) || step_is_stale());
}

}  // namespace rondo::detail::launchers
