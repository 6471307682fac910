// torchrun, and anything else that sets RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT. That port may be held by the
// TCPStore of torchrun's agent or of torch.distributed in rank 0, and then the ranks join through that store. If
// nothing holds it, rank 0 runs a rendezvous server there.
#pragma once

#include <rondo/launch/clients/torch_store.hpp>
#include <rondo/launch/required_variables.hpp>
#include <rondo/os/procfs.hpp>
#include <string>
#include <utility>

namespace rondo::detail::launchers {

// Some Kubernetes operators give the master's pod MASTER_ADDR=localhost, and the other pods its real name. In such a
// pod the variables are those of process 1. That tells it from a script that sets them to start all ranks in one pod.
inline bool is_master_pod() {
  const std::string container = os::read_file("/proc/1/environ");
  for (const char* const name : {"RANK", "WORLD_SIZE", "MASTER_ADDR"})
    if (os::value_in(container, name) != variable_or_empty(name)) return false;
  return read_variable("KUBERNETES_SERVICE_HOST") && os::host_name().ends_with("-master-0") &&
         variable_as_int("PET_NNODES") != 1;
}

// PyTorch listens on all addresses, so MASTER_ADDR=localhost does not prove that all ranks are on this host. rondo does
// the same only if a secret suggests other hosts, or in a master pod, whose other ranks are known to be elsewhere.
[[gnu::cold]] inline job_description join_at_master(job_description job, const host_port& master) {
  const std::string run = variable_or_empty("TORCHELASTIC_RUN_ID");
  const bool has_agent_store = keyword(variable_or_empty("TORCHELASTIC_USE_AGENT_STORE")) == "true";
  const bool master_is_ambiguous = !job.one_host && !has_agent_store && master.loopback();
  const bool master_pod = master_is_ambiguous && is_master_pod();
  const bool has_secret = read_variable("RONDO_SECRET") || read_variable("RONDO_SECRET_FILE");
  const bool may_span_hosts = master_is_ambiguous && (master_pod || has_secret);
  job.launcher += text(has_agent_store ? ", through its agent's store at " : " at ", master.to_string());
  job.one_host |= master_is_ambiguous && !may_span_hosts;
  job.meets_in_public = true;
  job.meeting_point = master;
  const bool use_loopback = job.one_host && !master.loopback();
  job.exchange = [=, rank = job.rank, size = job.size](const settings& config, const std::string& peer_info) {
    torch_store store;
    try {
      if (store.connect(master, has_agent_store, config))
        return store.make_exchange(rank, size, text("/", run, "/"), master, config)(config, peer_info);
    } catch (const error&) {
      // A store that closed during the join was that of a process group which rank 0 had yet to destroy.
      if (has_agent_store || !store.closed_by_server()) throw;
    }
    const by_address rendezvous{.rank = rank,
                                .size = size,
                                .at = host_port{use_loopback ? "localhost" : master.host, master.port},
                                .accept_remote = master_pod || (may_span_hosts && !config.secret.empty())};
    try {
      return rendezvous(config, peer_info);
    } catch (const error& problem) {
      if (!master_is_ambiguous || rendezvous.accept_remote || problem.code() != errc::bootstrap) throw;
      throw error{problem.code(),
                  text(problem.message(), "\nRank 0 listens on loopback alone, since the master is ", master.host,
                       ". For ranks on other hosts, set RONDO_SECRET on all, or give all the master's real name."),
                  problem.ranks()};
    }
  };
  return job;
}

inline job_description torchrun() {
  job_description job = require_rank_and_size(read_variable("TORCHELASTIC_RUN_ID") ? "torchrun" : "RANK and WORLD_SIZE",
                                              "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE");
  if (job.size == 1) return job;
  return join_at_master(std::move(job), require_host_port("MASTER_ADDR", "MASTER_PORT"));
}

}  // namespace rondo::detail::launchers
