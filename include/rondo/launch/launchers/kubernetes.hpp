// Kubernetes: an Indexed Job, a JobSet of them, and Kubeflow's PyTorchJob and TrainJob. Each pod is a rank.
#pragma once

#include <rondo/launch/launchers/rondo_run.hpp>
#include <rondo/launch/launchers/torchrun.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail::launchers {

// A pod learns only its index, so the manifest gives the size and pod 0's name. In a JobSet that index starts again in
// each Job, and the manifest passes on the two labels that place the Job.
[[gnu::cold]] inline job_description kubernetes() {
  job_description job = needed_place("Kubernetes Indexed Job", "JOB_COMPLETION_INDEX", "RONDO_SIZE");
  if (read_variable("JOBSET_JOB_GLOBAL_INDEX") || read_variable("JOBSET_GLOBAL_REPLICAS")) {
    const int jobs = needed_number("JOBSET_GLOBAL_REPLICAS", 1, job.size);
    const int pods = job.size / jobs;
    if (job.size % jobs != 0 || job.rank >= pods)
      needed("RONDO_SIZE")
          .refuse(text("expected the number of pods in all ", jobs, " Jobs, which must be equally large"));
    job.rank += pods * needed_number("JOBSET_JOB_GLOBAL_INDEX", 0, jobs - 1);
    job.launcher = "JobSet";
  }
  return meet_at_rendezvous(std::move(job));
}

// A TrainJob is made of Indexed Jobs, and tells more than they do.
[[gnu::cold]] inline bool index_is_kubeflows() { return read_variable("PET_NNODES") && !read_variable("RONDO_SIZE"); }

// Kubeflow sets torchrun's flags, as variables. Here the pod runs the program without torchrun.
[[gnu::cold]] inline job_description kubeflow() {
  const setting nodes = needed("PET_NNODES");
  const std::vector<std::string_view> bounds = split(nodes.value, ':');
  if (bounds.back() == "1") return {.launcher = "Kubeflow"};
  if (bounds.size() > 1 || !read_variable("PET_NODE_RANK"))
    nodes.refuse(
        "the pods of a job that is elastic, or has no master, have no numbers; start the program with "
        "torchrun --no-python");
  return meet_at_master(needed_place("Kubeflow", "PET_NODE_RANK", "PET_NNODES"),
                        needed_endpoint("PET_MASTER_ADDR", "PET_MASTER_PORT"));
}

// A PyTorchJob's RANK counts pods, while its WORLD_SIZE counts the processes that torchrun would start in them.
[[gnu::cold]] inline bool rank_is_kubeflows() {
  const int pods = number_in("PET_NNODES");
  const int processes = number_in("WORLD_SIZE");
  return !read_variable("TORCHELASTIC_RUN_ID") && !read_variable("LOCAL_RANK") && pods > 0 && processes > pods &&
         processes / pods == number_in("PET_NPROC_PER_NODE") && read_variable("RANK") == read_variable("PET_NODE_RANK");
}

}  // namespace rondo::detail::launchers
