// The engines of a communicator of two or more ranks: how they are set up, and which one runs a call.
#pragma once

#include <memory>
#include <optional>
#include <rondo/engine/job/job_context.hpp>
#include <rondo/engine/plan/plan_cache.hpp>
#include <rondo/engine/shm/host_collectives.hpp>
#include <rondo/schedule/catalogue.hpp>
#include <rondo/topology/locality_groups.hpp>
#include <rondo/transport/shm.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class team {
 public:
  // Collective. `caller` is the communicator whose call makes this one: itself, or the one that is being split.
  [[gnu::cold]] team(const job_context& job, const placement& hosts, comm_endpoint& link, const wait_context& waiter,
                     const comm_state& caller)
      : waiter_{waiter}, memory_{*job.control, waiter.comm} {
    const forced_algorithms& forced = job.config.forced;
    const bool one_window = job.windows && hosts.one_host();
    // All ranks must choose alike, so rank 0's cores speak for all.
    if (one_window)
      host_.emplace(open_window(hosts, caller),
                    measure_core_contention(*job.roster(), waiter.comm.in_job(0)).oversubscribed());
    if (one_window) groups_ = find_locality_groups(localities(hosts));
    const placement& together = groups_.level.empty() ? hosts : groups_.together;
    cost_model costs{together, job.windows, one_window ? ring_costs : job.link, forced};
    costs.follow(job.config.tuning, static_cast<std::uint64_t>(participant_list{hosts}.count()));
    demands_ = costs.has_demands();
    std::optional<shm_workspace> near;
    if (costs.tiered() && together.local_size(waiter.comm.rank) > 1) near.emplace(open_window(together, caller));
    network_ = std::make_unique<network_engine>(link, waiter, std::move(costs), std::move(near));
    if (needs_shared_memory(forced.allreduce) && !host_)
      fail(errc::invalid_argument, "the algorithm ", name_of(forced.allreduce),
           " needs all ranks on one host and in shared memory, but ",
           hosts.one_host() ? "the transport is " + job.transport_name : "the job spans several hosts");
  }

  template <collective Kind>
  void run(const coll_args& task) {
    constexpr bool gains_from_groups = Kind <= collective::reduce;
    if (const algorithm forced = demands_ ? network_->costs().demanded(task) : algorithm::automatic;
        host_ && !is_schedule(forced)) {
      if (host_->run_in_place<Kind>(task, forced)) return;
      const bool by_group = gains_from_groups && !groups_.level.empty() && forced == algorithm::automatic;
      if (!by_group && host_->run<Kind>(task, forced)) return;
    }
    network_->run(schedules_for<Kind>, task);
  }

  // Null if this rank is to use memory of its own.
  [[gnu::cold]] os::mapping allocate(std::size_t bytes) {
    if (host_) return host_->allocate(bytes, memory_);
    run<collective::barrier>({});
    return nullptr;
  }

  // After a failure: no peer takes this rank's buffers for good once this returns.
  [[gnu::cold]] void let_go() {
    if (host_) host_->withdraw();
  }

  [[nodiscard]] std::uint64_t fusion_limit() const { return host_ ? 2048 : network_->costs().fusion_limit(); }

  [[nodiscard]] const locality_groups& groups() const { return groups_; }

 private:
  // Of the ranks that are together with this one.
  [[nodiscard, gnu::cold]] std::vector<locality> localities(const placement& together) const {
    const std::vector<int> ranks = together.host_ranks(waiter_.comm.rank);
    std::vector<locality> all(ranks.size());
    for (std::size_t i = 0; i < ranks.size(); ++i)
      all[i] = waiter_.control->ranks()[waiter_.comm.in_job(ranks[i])].near;
    return all;
  }

  [[gnu::cold]] shm_workspace open_window(const placement& together, const comm_state& caller) {
    std::vector<int> ranks = together.host_ranks(waiter_.comm.rank);
    const shm_layout layout{static_cast<int>(ranks.size())};
    os::mapping memory = os::map_shared(memory_.share(ranks, layout.bytes, caller), layout.bytes);
    const auto me = static_cast<std::size_t>(together.local_rank(waiter_.comm.rank));
    if (const int home = preferred_numa_node(localities(together), me); home >= 0)
      os::prefer_numa_node(memory.get() + (me * layout.pane_bytes), layout.pane_bytes, home);
    return {std::move(memory), std::move(ranks), waiter_};
  }

  const wait_context& waiter_;
  bool demands_ = false;
  shm_bootstrap memory_;
  locality_groups groups_;
  std::optional<host_engine> host_;
  std::unique_ptr<network_engine> network_;
};

}  // namespace rondo::detail
