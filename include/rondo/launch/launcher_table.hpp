// The table of all launchers that rondo detects: the variables that reveal each, and the function that reads them.
#pragma once

#include <array>
#include <rondo/launch/launchers/aws.hpp>
#include <rondo/launch/launchers/fedml.hpp>
#include <rondo/launch/launchers/horovod.hpp>
#include <rondo/launch/launchers/kubernetes.hpp>
#include <rondo/launch/launchers/open_mpi.hpp>
#include <rondo/launch/launchers/pmi.hpp>
#include <rondo/launch/launchers/pmix.hpp>
#include <rondo/launch/launchers/rank_only.hpp>
#include <rondo/launch/launchers/rondo_run.hpp>
#include <rondo/launch/launchers/slurm.hpp>
#include <rondo/launch/launchers/tensorflow.hpp>
#include <rondo/launch/launchers/torchrun.hpp>
#include <string_view>

namespace rondo::detail {

struct launcher {
  using names = std::array<const char*, 3>;

  std::string_view name;     // as RONDO_LAUNCHER takes it
  std::string_view aliases;  // other values of RONDO_LAUNCHER, separated by spaces; launchers may share one
  job_description (*read)();
  names markers;  // if any is set, this launcher started the process or one of its ancestors

  // The variable that holds the job's size, and others that belong to this launcher. They do not prove that it ran,
  // since scripts export them for all ranks. With no marker of any launcher, they count as an incomplete environment.
  const char* size = nullptr;
  names partial_markers{};

  bool (*is_stale)() = nullptr;  // whether the variables were merely inherited, and this process is not its rank
  bool uses_rondo_variables =
      false;  // RONDO_SIZE and RONDO_RENDEZVOUS complete its variables, and do not override them
};

// Ordered as launchers usually nest, innermost first, which breaks ties in detection.
inline constexpr std::array<launcher, 19> known_launchers{{
    {.name = "rondo",
     .aliases = "rondo_run by_hand manual",
     .read = launchers::by_hand,
     .markers = {"RONDO_RANK"},
     .size = "RONDO_SIZE",
     .partial_markers = {"RONDO_RENDEZVOUS"}},
    {.name = "torchrun",
     .aliases = "torch pytorch torchelastic deepspeed",
     .read = launchers::torchrun,
     .markers = {"TORCHELASTIC_RUN_ID", "RANK"},
     .size = "WORLD_SIZE",
     .is_stale = launchers::rank_belongs_to_kubeflow},
    {.name = "horovod",
     .aliases = "horovodrun",
     .read = launchers::horovod,
     .markers = {"HOROVOD_RANK"},
     .size = "HOROVOD_SIZE",
     .partial_markers = {"HOROVOD_GLOO_RENDEZVOUS_ADDR"}},
    {.name = "openmpi",
     .aliases = "open_mpi ompi mpi mpirun mpiexec",
     .read = launchers::open_mpi,
     .markers = {"OMPI_COMM_WORLD_RANK"},
     .size = "OMPI_COMM_WORLD_SIZE"},
    {.name = "pmi",
     .aliases = "pmi1 pmi2 mpich hydra intel_mpi intelmpi flux mpi mpirun mpiexec",
     .read = launchers::pmi,
     .markers = {"PMI_RANK", "PMI_ID"},
     .size = "PMI_SIZE",
     .partial_markers = {"FLUX_TASK_RANK", "MV2_COMM_WORLD_RANK"},
     .is_stale = launchers::pmi_is_stale},
    {.name = "pmix",
     .aliases = "prterun mpi mpirun mpiexec",
     .read = launchers::pmix,
     .markers = {"PMIX_RANK"},
     .partial_markers = {"PMIX_NAMESPACE"},
     .is_stale = launchers::pmix_is_stale},
    {.name = "tensorflow", .aliases = "tf tf_config tfjob", .read = launchers::tensorflow, .markers = {"TF_CONFIG"}},
    {.name = "slurm",
     .aliases = "srun",
     .read = launchers::slurm,
     .markers = {"SLURM_STEP_ID"},
     .size = "SLURM_STEP_NUM_TASKS",
     .is_stale = launchers::step_is_stale},
    {.name = "pals",
     .aliases = "cray mpi mpirun mpiexec",
     .read = [] { return launchers::job_from_task_variables(launchers::pals_tasks); },
     .markers = {"PALS_RANKID"},
     .is_stale = [] { return launchers::looks_like_only_task(launchers::pals_tasks); },
     .uses_rondo_variables = true},
    {.name = "aprun",
     .aliases = "alps cray",
     .read = [] { return launchers::job_from_task_variables(launchers::aprun_tasks); },
     .markers = {"ALPS_APP_PE"},
     .is_stale = [] { return launchers::looks_like_only_task(launchers::aprun_tasks); },
     .uses_rondo_variables = true},
    {.name = "jsrun",
     .aliases = "lsf",
     .read = [] { return launchers::job_from_task_variables(launchers::jsrun_tasks); },
     .markers = {"JSM_NAMESPACE_RANK"},
     .size = "JSM_NAMESPACE_SIZE",
     .uses_rondo_variables = true},
    {.name = "blaunch",
     .aliases = "lsf",
     .read = [] { return launchers::job_from_task_variables(launchers::blaunch_tasks); },
     .markers = {"LSF_PM_TASKID"},
     .is_stale = [] { return launchers::looks_like_only_task(launchers::blaunch_tasks); },
     .uses_rondo_variables = true},
    {.name = "pbsdsh",
     .aliases = "pbs torque",
     .read = [] { return launchers::job_from_task_variables(launchers::pbsdsh_tasks()); },
     .markers = {"PBS_VNODENUM", "PBS_NODENUM"},
     .is_stale = [] { return launchers::looks_like_only_task(launchers::pbsdsh_tasks()); },
     .uses_rondo_variables = true},
    {.name = "kubernetes",
     .aliases = "k8s jobset",
     .read = launchers::kubernetes,
     .markers = {"JOB_COMPLETION_INDEX"},
     .size = "RONDO_SIZE",
     .is_stale = launchers::index_belongs_to_kubeflow,
     .uses_rondo_variables = true},
    {.name = "kubeflow",
     .aliases = "pytorchjob trainjob",
     .read = launchers::kubeflow,
     .markers = {"PET_NODE_RANK", "PET_NNODES"},
     .size = "PET_NNODES"},
    {.name = "sagemaker",
     .aliases = "aws",
     .read = launchers::sagemaker,
     .markers = {"SM_HOSTS", "TRAINING_JOB_NAME"},
     .is_stale = launchers::sagemaker_is_stale},
    {.name = "aws_batch",
     .aliases = "awsbatch aws",
     .read = launchers::aws_batch,
     .markers = {"AWS_BATCH_JOB_NODE_INDEX"},
     .size = "AWS_BATCH_JOB_NUM_NODES"},
    {.name = "fedml",
     .aliases = "",
     .read = launchers::fedml,
     .markers = {"FEDML_NUM_NODES", "FEDML_NODE_0_ADDR"},
     .size = "FEDML_NUM_NODES",
     .partial_markers = {"FEDML_CLIENT_RANK"}},
    {.name = "none", .aliases = "off no false 0", .read = [] { return job_description{}; }, .markers = {}},
}};

}  // namespace rondo::detail
