// Any launcher that serves PMIx, such as srun --mpi=pmix or prterun. No variable gives the size: it comes from the
// server.
#pragma once

#include <mutex>
#include <rondo/launch/clients/pmix_client.hpp>
#include <rondo/launch/exchange/by_broadcast.hpp>
#include <rondo/launch/launchers/rank_only.hpp>
#include <rondo/launch/launchers/slurm.hpp>

namespace rondo::detail::launchers {

// A process can broadcast through PMIx only once, so all its joins share one rendezvous.
inline job_description join_through_pmix(job_description job) {
  static auto* const rendezvous = new broadcast_rendezvous{job.rank, job.size, job.one_host};
  job.launcher += ", through PMIx";
  job.exchange = [](const settings& config, const std::string& peer_info) {
    static std::mutex join_lock;
    const std::scoped_lock guard{join_lock};
    return rendezvous->join([](const settings& join_config,
                               const std::string& id) { return pmix_client::get().broadcast(id, join_config); },
                            config, peer_info);
  };
  return job;
}

// Whether the PMIx variables were inherited from a Slurm step of which this process is not a task.
inline bool pmix_is_stale() {
  constexpr std::string_view prefix = "slurm.pmix.";
  const std::string job = variable_or_empty("PMIX_NAMESPACE");
  return job.starts_with(prefix) && served_by_srun_to_another("PMIX_RANK", job.substr(prefix.size()));
}

[[gnu::cold]] inline job_description pmix() {
  require_variable("PMIX_RANK");
  const bool srun = set_by_srun("PMIX_RANK");
  if (srun && !pmix_client::load()) return slurm();  // a container may lack libpmix
  if (const task_variables* const names = launcher_that_set("PMIX_RANK"); names != nullptr && !pmix_client::load())
    return job_from_task_variables(*names);
  const pmix_client& client = pmix_client::get();
  check_rank_and_size(client.rank(), client.size());
  return join_through_pmix({.rank = client.rank(),
                            .size = client.size(),
                            .launcher = srun ? "srun" : "an unnamed launcher",
                            .one_host = client.local_size() == client.size()});
}

}  // namespace rondo::detail::launchers
