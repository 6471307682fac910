// torchrun, and whatever else sets its variables. MASTER_PORT is held by torchrun's agent, or by torch.distributed in
// rank 0, or by nobody. In the first two cases a store answers there; in the last, rank 0 listens.
#pragma once

#include <rondo/launch/stores/torch_store.hpp>
#include <rondo/launch/variables.hpp>

namespace rondo::detail::launchers {

[[gnu::cold]] inline job_description torchrun() {
  const std::string run = variable_or_blank("TORCHELASTIC_RUN_ID");
  job_description job =
      needed_place(run.empty() ? "RANK and WORLD_SIZE" : "torchrun", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE");
  if (job.size == 1) return job;
  const endpoint master = needed_endpoint("MASTER_ADDR", "MASTER_PORT");
  const bool agent = keyword(variable_or_blank("TORCHELASTIC_USE_AGENT_STORE")) == "true";
  job.launcher += text(agent ? ", through its agent's store at " : " at ", master.spell());
  job.one_host |= !agent && master.loopback().has_value();
  job.rendezvous_port = master.port;
  const bool stay_here = job.one_host && !master.loopback();
  const by_address own{job.rank, job.size, {stay_here ? "localhost" : master.host, master.port}};
  job.exchange = [=](const settings& chosen, const std::string& card) {
    torch_store store;
    try {
      if (store.find(master, agent, chosen))
        return store.exchange(own.rank, own.size, text("/", run, "/"))(chosen, card);
    } catch (const error&) {
      if (agent || !store.gone()) throw;  // or rank 0 was only late in destroying its process group
    }
    return own(chosen, card);
  };
  return job;
}

}  // namespace rondo::detail::launchers
