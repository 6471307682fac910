// Kubernetes: an Indexed Job, a JobSet of them, and Kubeflow's PyTorchJob and TrainJob. Each pod is a rank.
#pragma once

#include <rondo/launch/launchers/rondo_run.hpp>
#include <rondo/launch/launchers/torchrun.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail::launchers {

// Kubernetes gives a pod only its index, so the manifest supplies RONDO_SIZE and RONDO_RENDEZVOUS (pod 0's name). In a
// JobSet the index restarts in each Job, so the manifest also passes on the labels with the Job's index and the number
// of Jobs.
[[gnu::cold]] inline job_description kubernetes() {
  job_description job = require_rank_and_size("Kubernetes Indexed Job", "JOB_COMPLETION_INDEX", "RONDO_SIZE");
  if (read_variable("JOBSET_JOB_GLOBAL_INDEX") || read_variable("JOBSET_GLOBAL_REPLICAS")) {
    const int jobs = require_int("JOBSET_GLOBAL_REPLICAS", 1, job.size);
    const int pods = job.size / jobs;
    if (job.size % jobs != 0 || job.rank >= pods)
      require_variable("RONDO_SIZE")
          .refuse(text("expected the number of pods in all ", jobs, " Jobs, which must be equally large"));
    job.rank += pods * require_int("JOBSET_JOB_GLOBAL_INDEX", 0, jobs - 1);
    job.launcher = "JobSet";
  }
  return join_at_rendezvous(std::move(job));
}

// A TrainJob is built from Indexed Jobs, so its pods have JOB_COMPLETION_INDEX too. Kubeflow's variables then take
// precedence, since they also give the size and the address.
inline bool index_belongs_to_kubeflow() { return read_variable("PET_NNODES") && !read_variable("RONDO_SIZE"); }

// For a Kubeflow pod that runs the program without torchrun. The PET_* variables are meant as torchrun's flags, and
// PET_NNODES is a number or, in an elastic job, MIN:MAX.
inline job_description kubeflow() {
  const setting nodes = require_variable("PET_NNODES");
  const std::vector<std::string_view> bounds = split(nodes.value, ':');
  if (bounds.back() == "1") return {.launcher = "Kubeflow"};
  if (bounds.size() > 1 || !read_variable("PET_NODE_RANK"))
    nodes.refuse(
        "the pods of a job that is elastic, or has no master, have no numbers; start the program with "
        "torchrun --no-python");
  return join_at_master(require_rank_and_size("Kubeflow", "PET_NODE_RANK", "PET_NNODES"),
                        require_host_port("PET_MASTER_ADDR", "PET_MASTER_PORT"));
}

// Whether RANK and WORLD_SIZE come from the PyTorchJob operator and contradict each other: its RANK counts pods, but
// its WORLD_SIZE counts the processes that torchrun would start in them.
inline bool rank_belongs_to_kubeflow() {
  const int pods = variable_as_int("PET_NNODES");
  const int processes = variable_as_int("WORLD_SIZE");
  return !read_variable("TORCHELASTIC_RUN_ID") && !read_variable("LOCAL_RANK") && pods > 0 && processes > pods &&
         processes / pods == variable_as_int("PET_NPROC_PER_NODE") &&
         read_variable("RANK") == read_variable("PET_NODE_RANK");
}

}  // namespace rondo::detail::launchers
