// The allreduce of accumulators. Its participants are always single ranks, since it depends on the parts that each one
// holds, but it follows the hosts as a hierarchical plan does:
//
//   on each host    reduce-scatter to its leaders, as far as the host's parts make up subtrees
//   on each rail    reduce-scatter and then allgather among leader i of every host
//   on each host    allgather from its leaders
//
// Where ranks and hosts each hold one subtree, that is the direct allreduce and moves the same bytes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <rondo/schedule/parts_exchange.hpp>
#include <span>
#include <vector>

namespace rondo::detail {

class parts_allreduce {
 public:
  // `ranges` has an entry for each rank, and together they hold each part once.
  [[gnu::cold]] parts_allreduce(const participant_list& hosts, std::span<const part_range> ranges, int total)
      : hosts_{hosts}, total_{total} {
    for (std::size_t rank = 0; rank < ranges.size(); ++rank) {
      const std::vector<subtree> own = subtrees_of(ranges[rank], total);
      most_of_a_rank_ = std::max(most_of_a_rank_, own.size());
      for (const subtree tree : own) of_ranks_.push_back({tree, rank});
    }
    std::ranges::sort(of_ranks_, {}, [](const held_subtree& each) { return each.tree.first; });
    const auto same_host = [&](const held_subtree& a, const held_subtree& b) { return host_of(a) == host_of(b); };
    for (const subtree_run run : largest_runs(of_ranks_, total, same_host))
      of_hosts_.push_back({run.tree, host_of(of_ranks_[run.first])});
  }

  [[nodiscard]] std::size_t blocks() const { return hosts_.smallest * host_count(); }

  // The most blocks that any rank's accumulator holds.
  [[nodiscard]] std::size_t most_held_blocks() const { return most_of_a_rank_ * blocks(); }

  // No rank's schedule has more partial blocks. In each group, handing over takes at most one copy of the group's
  // blocks for each of a member's subtrees, and the reduce-scatter two slices for each of the group's.
  [[nodiscard]] std::size_t most_partial_blocks() const {
    std::vector<std::size_t> before_folding(host_count());
    std::vector<std::size_t> after_folding(host_count());
    for (const held_subtree& each : of_ranks_) ++before_folding[host_of(each)];
    for (const held_subtree& each : of_hosts_) ++after_folding[each.member];
    const std::size_t on_a_host = most_held_blocks() + (2 * std::ranges::max(before_folding) * host_count());
    const std::size_t on_a_rail = (std::ranges::max(after_folding) * host_count()) + (2 * of_hosts_.size());
    return (hosts_.largest > 1 || host_count() == 1 ? on_a_host : 0) + (host_count() > 1 ? on_a_rail : 0);
  }

  [[nodiscard, gnu::cold]] schedule build(int rank) const {
    schedule sched{static_cast<int>(blocks())};
    const parts_group host = host_group(sched, rank);
    const std::vector<block_range> folded = reduce_scatter_parts(sched, host, host_count() == 1);
    if (host_count() > 1 && host.me < host.leaders) {
      const parts_group rail = rail_group(host, folded);
      reduce_scatter_parts(sched, rail, true);
      allgather_from_leaders(sched, rail);
    }
    allgather_from_leaders(sched, host);

    std::erase_if(sched.rounds, [](const schedule_round& round) {
      return round.sends.empty() && round.receives.empty() && round.steps.empty();
    });
    for (schedule_round& round : sched.rounds)
      for (local_step& step : round.steps) step.ranks = total_;
    return sched;
  }

 private:
  [[nodiscard]] std::size_t host_count() const { return static_cast<std::size_t>(hosts_.count()); }
  [[nodiscard]] std::size_t host_of(const held_subtree& of_a_rank) const {
    return static_cast<std::size_t>(hosts_.of(static_cast<int>(of_a_rank.member)));
  }

  // It also lists the rank's own subtrees as the schedule's contributions.
  parts_group host_group(schedule& sched, int rank) const {
    const std::vector<int>& members = hosts_[hosts_.of(rank)].members;
    const auto place_of = [&](int member) {
      return static_cast<std::size_t>(std::ranges::lower_bound(members, member) - members.begin());
    };
    parts_group group{members, place_of(rank), hosts_.smallest, sched.whole(buffer_kind::output), {}, total_};
    for (const held_subtree& each : of_ranks_) {
      const auto holder = static_cast<int>(each.member);
      if (hosts_.of(holder) != hosts_.of(rank)) continue;
      const int at = static_cast<int>(sched.contributions.size()) * sched.blocks;
      const block_range place{buffer_kind::held, 0, sched.blocks, at};
      group.subtrees.push_back({each.tree, place_of(holder), place});
      if (holder == rank) sched.contributions.push_back({each.tree, place});
    }
    return group;
  }

  // `folded` is where this leader has its slice of each of its host's subtrees.
  [[nodiscard]] parts_group rail_group(const parts_group& host, std::span<const block_range> folded) const {
    const auto me = static_cast<std::size_t>(hosts_.of(host.ranks[0]));
    parts_group group{{}, me, host_count(), host.slice(host.blocks, host.me), of_hosts_, total_};
    for (int each = 0; each < hosts_.count(); ++each) group.ranks.push_back(hosts_[each].members[host.me]);
    for (std::size_t next = 0; held_subtree & each : group.subtrees)
      if (each.member == me) each.place = folded[next++];
    return group;
  }

  const participant_list& hosts_;
  int total_;
  std::size_t most_of_a_rank_ = 0;

  // The largest subtrees of each rank, and of each host, in the order of their parts.
  std::vector<held_subtree> of_ranks_, of_hosts_;
};

}  // namespace rondo::detail
