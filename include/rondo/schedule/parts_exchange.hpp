// A direct reduce-scatter in a group whose members each hold some subtrees of an accumulator's parts.
//
// Every subtree costs (n-1)/n of a vector. So a member first hands a whole subtree to a neighbour, if that can then
// fold three or more into one. With 16 parts on 3 members, two such transfers leave three subtrees of seven:
//
//   [ (0 1 2 3) 4 ]   [ 5 (6 7) (8 9) ]   [ (10 11) (12 13 14 15) ]
//               '------>          '--------->
//   [ (0 1 2 3) ]     [ (4 5 6 7) ]       [ (8 9 10 11 12 13 14 15) ]
#pragma once

#include <cstddef>
#include <rondo/schedule/direct.hpp>
#include <rondo/schedule/part_tree.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail {

struct held_subtree {
  subtree tree;
  std::size_t member;
  block_range place{};  // known only to that member
};

// The first `leaders` members of the group each get one slice of `blocks`.
struct parts_group {
  std::vector<int> ranks;
  std::size_t me, leaders;
  block_range blocks;
  std::vector<held_subtree> subtrees;  // in the order of their parts
  int total;

  [[nodiscard]] block_range slice(block_range of, std::size_t leader) const {
    const int length = blocks.blocks / static_cast<int>(leaders);
    return of.part(blocks.first + (static_cast<int>(leader) * length), length);
  }
};

// Entries `first` to `last` of a list, which make up one subtree.
struct subtree_run {
  std::size_t first, last;
  subtree tree;
};

// The largest subtrees that neighbouring entries make up, where `may_fold(left, right)` allows those two entries.
std::vector<subtree_run> largest_runs(std::span<const held_subtree> all, int total, auto may_fold) {
  std::vector<subtree_run> runs;
  for (std::size_t i = 0; i < all.size(); ++i) {
    subtree_run run{i, i, all[i].tree};
    for (; !runs.empty() && are_siblings(runs.back().tree, run.tree, total) && may_fold(all[runs.back().last], all[i]);
         runs.pop_back())
      run = {runs.back().first, i, parent_of(runs.back().tree, run.tree)};
    runs.push_back(run);
  }
  return runs;
}

// What `member` could fold if it held both of the siblings at `left` and `left + 1`.
inline subtree_run run_around(const parts_group& group, std::size_t left, std::size_t member) {
  const std::vector<held_subtree>& all = group.subtrees;
  subtree_run run{left, left + 1, parent_of(all[left].tree, all[left + 1].tree)};
  for (;;) {
    const std::size_t next = run.last + 1;
    if (run.first > 0 && all[run.first - 1].member == member &&
        are_siblings(all[run.first - 1].tree, run.tree, group.total)) {
      run = {run.first - 1, run.last, parent_of(all[run.first - 1].tree, run.tree)};
    } else if (next < all.size() && all[next].member == member && are_siblings(run.tree, all[next].tree, group.total)) {
      run = {run.first, next, parent_of(run.tree, all[next].tree)};
    } else {
      return run;
    }
  }
}

inline block_range fold_run(schedule& sched, std::span<const held_subtree> all, subtree_run run,
                            const block_range* result) {
  std::vector<placed_subtree> sources;
  for (std::size_t i = run.first; i <= run.last; ++i) sources.push_back({all[i].tree, all[i].place});
  if (sources.size() == 1 && result != nullptr) return sched.copy(sources[0].place, *result);
  return fold_subtrees(sched, sources, result);
}

// One round, in which each subtree that is worth it goes whole to the holder of its sibling.
[[gnu::cold]] inline void hand_over_subtrees(schedule& sched, parts_group& group) {
  std::vector<held_subtree>& all = group.subtrees;
  const std::size_t members = group.ranks.size();
  sched.next_round();
  for (std::size_t left = 0; left + 1 < all.size(); ++left) {
    if (!are_siblings(all[left].tree, all[left + 1].tree, group.total)) continue;
    for (const auto& [from, to] : {std::pair{left, left + 1}, std::pair{left + 1, left}}) {
      const std::size_t receiver = all[to].member;
      const subtree_run run = run_around(group, left, receiver);
      if ((run.last - run.first) * (members - 1) <= members) continue;
      if (all[from].member == group.me) sched.send(group.ranks[receiver], all[from].place);
      block_range result;
      if (receiver == group.me) {
        result = sched.receive(group.ranks[all[from].member], sched.new_scratch(true, group.blocks));
        all[from].place = result;
        fold_run(sched, all, run, &result);
      }
      // The entries that have been folded are emptied, so that none is a sibling of anything.
      for (std::size_t i = run.first; i <= run.last; ++i) all[i].tree = {0, 0};
      all[run.first] = {run.tree, receiver, result};
      left = run.last;
      break;
    }
  }
  std::erase_if(all, [](const held_subtree& each) { return each.tree.ranks == 0; });
}

// Two rounds. Returns where a leader then has its slice of each largest subtree of the whole group. If the group holds
// all parts, `is_final` puts that one result in the output.
[[gnu::cold]] inline std::vector<block_range> reduce_scatter_parts(schedule& sched, parts_group group, bool is_final) {
  hand_over_subtrees(sched, group);
  const bool leads = group.me < group.leaders;
  sched.next_round();
  for (held_subtree& each : group.subtrees) {
    for (std::size_t distance = 1; each.member == group.me && distance <= group.leaders; ++distance)
      if (const std::size_t leader = (group.me + distance) % group.leaders; leader != group.me)
        sched.send(group.ranks[leader], group.slice(each.place, leader));
    if (!leads) continue;
    each.place = each.member == group.me ? group.slice(each.place, group.me)
                                         : sched.receive(group.ranks[each.member],
                                                         sched.new_scratch(true, group.slice(group.blocks, group.me)));
  }

  std::vector<block_range> results;
  if (!leads) return results;
  const block_range output = group.slice(group.blocks, group.me);
  for (const subtree_run run : largest_runs(group.subtrees, group.total, [](auto&&, auto&&) { return true; }))
    results.push_back(fold_run(sched, group.subtrees, run, is_final ? &output : nullptr));
  return results;
}

// One round, in which each leader sends its slice of the output to all other members.
[[gnu::cold]] inline void allgather_from_leaders(schedule& sched, const parts_group& group) {
  const std::size_t members = group.ranks.size();
  sched.next_round();
  for (std::size_t distance = 1; distance < members; ++distance) {
    if (group.me < group.leaders)
      sched.send(group.ranks[(group.me + distance) % members], group.slice(group.blocks, group.me));
    if (const std::size_t from = (group.me + members - distance) % members; from < group.leaders)
      sched.receive(group.ranks[from], group.slice(group.blocks, from));
  }
}

}  // namespace rondo::detail
