// The table of launchers.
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

  std::string_view name;     // for RONDO_LAUNCHER
  std::string_view aliases;  // other words for it there, between spaces; several launchers may share one
  job_description (*read)();
  names signs;  // any says that it started this process, or one above it

  // With no launcher's sign, these are half an environment. Scripts export them for all ranks.
  const char* size = nullptr;
  names traces{};

  bool (*left_over)() = nullptr;  // whether its variables only came along, and make this process no rank of its
  bool gives_rank_only = false;   // RONDO_SIZE and RONDO_RENDEZVOUS complete its variables, and do not overrule them
};

// In the order in which they usually nest, from the inside.
inline constexpr std::array<launcher, 19> known_launchers{{
    {.name = "rondo",
     .aliases = "rondo_run by_hand manual",
     .read = launchers::by_hand,
     .signs = {"RONDO_RANK"},
     .size = "RONDO_SIZE",
     .traces = {"RONDO_RENDEZVOUS"}},
    {.name = "torchrun",
     .aliases = "torch pytorch torchelastic deepspeed",
     .read = launchers::torchrun,
     .signs = {"TORCHELASTIC_RUN_ID", "RANK"},
     .size = "WORLD_SIZE",
     .left_over = launchers::rank_is_kubeflows},
    {.name = "horovod",
     .aliases = "horovodrun",
     .read = launchers::horovod,
     .signs = {"HOROVOD_RANK"},
     .size = "HOROVOD_SIZE",
     .traces = {"HOROVOD_GLOO_RENDEZVOUS_ADDR"}},
    {.name = "openmpi",
     .aliases = "open_mpi ompi mpi mpirun mpiexec",
     .read = launchers::open_mpi,
     .signs = {"OMPI_COMM_WORLD_RANK"},
     .size = "OMPI_COMM_WORLD_SIZE"},
    {.name = "pmi",
     .aliases = "pmi1 pmi2 mpich hydra intel_mpi intelmpi flux mpi mpirun mpiexec",
     .read = launchers::pmi,
     .signs = {"PMI_RANK", "PMI_ID"},
     .size = "PMI_SIZE",
     .traces = {"FLUX_TASK_RANK", "MV2_COMM_WORLD_RANK"},
     .left_over = launchers::pmi_is_left_over},
    {.name = "pmix",
     .aliases = "prterun mpi mpirun mpiexec",
     .read = launchers::pmix,
     .signs = {"PMIX_RANK"},
     .traces = {"PMIX_NAMESPACE"},
     .left_over = launchers::pmix_is_left_over},
    {.name = "tensorflow", .aliases = "tf tf_config tfjob", .read = launchers::tensorflow, .signs = {"TF_CONFIG"}},
    {.name = "slurm",
     .aliases = "srun",
     .read = launchers::slurm,
     .signs = {"SLURM_STEP_ID"},
     .size = "SLURM_STEP_NUM_TASKS",
     .left_over = launchers::step_is_left_over},
    {.name = "pals",
     .aliases = "cray mpi mpirun mpiexec",
     .read = [] { return launchers::read_tasks(launchers::pals_tasks); },
     .signs = {"PALS_RANKID"},
     .left_over = [] { return launchers::shows_no_other_task(launchers::pals_tasks); },
     .gives_rank_only = true},
    {.name = "aprun",
     .aliases = "alps cray",
     .read = [] { return launchers::read_tasks(launchers::aprun_tasks); },
     .signs = {"ALPS_APP_PE"},
     .left_over = [] { return launchers::shows_no_other_task(launchers::aprun_tasks); },
     .gives_rank_only = true},
    {.name = "jsrun",
     .aliases = "lsf",
     .read = [] { return launchers::read_tasks(launchers::jsrun_tasks); },
     .signs = {"JSM_NAMESPACE_RANK"},
     .size = "JSM_NAMESPACE_SIZE",
     .gives_rank_only = true},
    {.name = "blaunch",
     .aliases = "lsf",
     .read = [] { return launchers::read_tasks(launchers::blaunch_tasks); },
     .signs = {"LSF_PM_TASKID"},
     .left_over = [] { return launchers::shows_no_other_task(launchers::blaunch_tasks); },
     .gives_rank_only = true},
    {.name = "pbsdsh",
     .aliases = "pbs torque",
     .read = [] { return launchers::read_tasks(launchers::pbsdsh_tasks()); },
     .signs = {"PBS_VNODENUM", "PBS_NODENUM"},
     .left_over = [] { return launchers::shows_no_other_task(launchers::pbsdsh_tasks()); },
     .gives_rank_only = true},
    {.name = "kubernetes",
     .aliases = "k8s jobset",
     .read = launchers::kubernetes,
     .signs = {"JOB_COMPLETION_INDEX"},
     .size = "RONDO_SIZE",
     .left_over = launchers::index_is_kubeflows,
     .gives_rank_only = true},
    {.name = "kubeflow",
     .aliases = "pytorchjob trainjob",
     .read = launchers::kubeflow,
     .signs = {"PET_NODE_RANK", "PET_NNODES"},
     .size = "PET_NNODES"},
    {.name = "sagemaker",
     .aliases = "aws",
     .read = launchers::sagemaker,
     .signs = {"SM_HOSTS", "TRAINING_JOB_NAME"},
     .left_over = launchers::sagemaker_is_left_over},
    {.name = "aws_batch",
     .aliases = "awsbatch aws",
     .read = launchers::aws_batch,
     .signs = {"AWS_BATCH_JOB_NODE_INDEX"},
     .size = "AWS_BATCH_JOB_NUM_NODES"},
    {.name = "fedml",
     .aliases = "",
     .read = launchers::fedml,
     .signs = {"FEDML_NUM_NODES", "FEDML_NODE_0_ADDR"},
     .size = "FEDML_NUM_NODES",
     .traces = {"FEDML_CLIENT_RANK"}},
    {.name = "none", .aliases = "off no false 0", .read = [] { return job_description{}; }, .signs = {}},
}};

}  // namespace rondo::detail
