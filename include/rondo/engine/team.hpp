// The engines of a communicator of two or more ranks: how they are set up, and which one runs a call.
#pragma once

#include <memory>
#include <optional>
#include <rondo/engine/host_engine.hpp>
#include <rondo/engine/network_engine.hpp>
#include <rondo/engine/node.hpp>
#include <rondo/schedule/catalogue.hpp>
#include <rondo/topology/domains.hpp>
#include <rondo/transport/shm.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class team {
 public:
  // Collective. `caller` is the communicator whose call makes this one: itself, or the one that is being split.
  [[gnu::cold]] team(const node& job, const placement& hosts, channel& link, const watchman& watch, const group& caller)
      : watch_{watch}, memory_{*job.control, watch.members} {
    const forced_algorithms& forced = job.chosen.forced;
    const bool one_window = job.windows && hosts.one_host();
    // All ranks must choose alike, so rank 0's cores speak for all.
    if (one_window)
      host_.emplace(open_window(hosts, caller), measure_crowd(*job.roster(), watch.members.in_job(0)).too_many());
    if (one_window) groups_ = find_domains(localities(hosts));
    const placement& together = groups_.level.empty() ? hosts : groups_.together;
    cost_model costs{together, job.windows, one_window ? ring_costs : job.link, forced};
    costs.follow(job.chosen.tuning, static_cast<std::uint64_t>(parties{hosts}.count()));
    demands_ = costs.has_demands();
    std::optional<window> near;
    if (costs.tiered() && together.local_size(watch.members.rank) > 1) near.emplace(open_window(together, caller));
    network_ = std::make_unique<network_engine>(link, watch, std::move(costs), std::move(near));
    if (in_window(forced.allreduce) && !host_)
      fail(errc::invalid_argument, "the algorithm ", name_of(forced.allreduce),
           " needs all ranks on one host and in shared memory, but ",
           hosts.one_host() ? "the transport is " + job.transport_name : "the job spans several hosts");
  }

  template <collective Kind>
  void run(const work& task) {
    constexpr bool gains_from_groups = Kind <= collective::reduce;
    if (const algorithm forced = demands_ ? network_->costs().demanded(task) : algorithm::automatic;
        host_ && !is_schedule(forced)) {
      if (host_->run_in_place<Kind>(task, forced)) return;
      const bool by_group = gains_from_groups && !groups_.level.empty() && forced == algorithm::automatic;
      if (!by_group && host_->run<Kind>(task, forced)) return;
    }
    network_->run(candidates_for<Kind>, task);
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

  [[nodiscard]] const domains& groups() const { return groups_; }

 private:
  // Of the ranks that are together with this one.
  [[nodiscard, gnu::cold]] std::vector<locality> localities(const placement& together) const {
    const std::vector<int> ranks = together.beside(watch_.members.rank);
    std::vector<locality> all(ranks.size());
    for (std::size_t i = 0; i < ranks.size(); ++i)
      all[i] = watch_.control->ranks()[watch_.members.in_job(ranks[i])].near;
    return all;
  }

  [[gnu::cold]] window open_window(const placement& together, const group& caller) {
    std::vector<int> ranks = together.beside(watch_.members.rank);
    const window_layout layout{static_cast<int>(ranks.size())};
    os::mapping memory = os::map_shared(memory_.share(ranks, layout.bytes, caller), layout.bytes);
    const auto me = static_cast<std::size_t>(together.local_rank(watch_.members.rank));
    if (const int home = home_of_pane(localities(together), me); home >= 0)
      os::prefer_numa_node(memory.get() + (me * layout.pane_bytes), layout.pane_bytes, home);
    return {std::move(memory), std::move(ranks), watch_};
  }

  const watchman& watch_;
  bool demands_ = false;
  sharing memory_;
  domains groups_;
  std::optional<host_engine> host_;
  std::unique_ptr<network_engine> network_;
};

}  // namespace rondo::detail
