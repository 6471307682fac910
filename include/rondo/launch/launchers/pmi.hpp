// The launchers that speak PMI-1: Hydra (MPICH, MVAPICH and Intel MPI), Flux, and srun --mpi=pmi2.
#pragma once

#include <climits>
#include <rondo/launch/clients/pmi_client.hpp>
#include <rondo/launch/exchange/by_broadcast.hpp>
#include <rondo/launch/launchers/rank_only.hpp>
#include <rondo/launch/launchers/slurm.hpp>

namespace rondo::detail::launchers {

// Whether PMI_RANK is set although no PMI-1 server is there for this process.
inline bool pmi_is_stale() {
  // Cray's launchers set PMI_RANK but serve no PMI-1, so their PMIx server or their own variables are used instead.
  if (!read_variable("PMI_FD") && !set_by_srun("PMI_RANK") && read_variable("PMI_RANK") &&
      (read_variable("PMIX_RANK") == read_variable("PMI_RANK") || launcher_that_set("PMI_RANK") != nullptr))
    return true;
  const std::string step = variable_or_empty("PMI_JOBID");  // Slurm's is JOB.STEP
  return step.find('.') != std::string::npos && served_by_srun_to_another("PMI_RANK", step);
}

[[gnu::cold]] inline job_description pmi() {
  const bool srun = set_by_srun("PMI_RANK");
  const bool flux = read_variable("FLUX_TASK_RANK").has_value();
  if (!read_variable("PMI_FD") && read_variable("PMI_PORT"))
    fail(errc::invalid_argument, "PMI_FD is not set, and rondo does not use PMI_PORT; leave out mpirun's -pmi-port");

  // Under srun, fall back to Slurm's own variables in two cases. Slurm answers only one `init` on PMI_FD, which a
  // loaded MPI library will need. And with Cray's PMI there is no PMI_FD.
  if (srun && (!read_variable("PMI_FD") || pmi_client::mpi_function("MPI_Init") != nullptr)) return slurm();
  job_description job = require_rank_and_size(srun   ? "srun, through PMI-1"
                                              : flux ? "Flux, through PMI-1"
                                                     : "mpirun, through PMI-1",
                                              "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS");
  if (job.size == 1) return job;
  if (!pmi_client::get().adopt(require_int("PMI_FD", 0, INT_MAX))) {
    if (srun) return slurm();
    require_variable("PMI_FD").refuse(
        "that is no open socket. A wrapper may have closed it, or MPI_Finalize, or an earlier program of this rank");
  }
  if (srun || flux) job.one_host = variable_or_empty(srun ? "SLURM_STEP_NUM_NODES" : "FLUX_JOB_NNODES") == "1";
  job.exchange =
      by_broadcast(job.rank, job.size, job.one_host, [rank = job.rank](const settings& config, const std::string& id) {
        return pmi_client::get().broadcast(rank, id, config);
      });
  return job;
}

}  // namespace rondo::detail::launchers
