// Direct exchange: every block goes straight to the party that needs it. It moves the fewest bytes possible, in n-1
// messages a round, and no partial result of single ranks travels, so 16-bit floats stay narrow.
//
//   reduce_scatter    every party sends block p to party p, which folds all at once
//   allgather         party p sends block p to every party
//   allreduce         the one, then the other
//   reduce            reduce_scatter, then a gather
//
// Each party starts with its own neighbour, so that no one link takes everyone's first message.
#pragma once

#include <algorithm>
#include <rondo/schedule/schedule.hpp>
#include <span>
#include <vector>

namespace rondo::detail {

// Folds subtrees that lie side by side and make up a larger one. If all but the last are alike, one step does it.
// NOLINTNEXTLINE(misc-no-recursion): to the depth of the tree
[[gnu::cold]] inline block_range fold_subtrees(schedule& sched, std::span<const placed_subtree> parts,
                                               const block_range* result) {
  if (parts.size() == 1) return parts[0].place;
  const subtree first = parts.front().tree;
  const subtree all{first.first, parts.back().tree.first + parts.back().tree.ranks - first.first};
  std::vector<block_range> sources;
  std::size_t on_the_left = 0;
  bool alike = true;
  for (const placed_subtree& p : parts) {
    sources.push_back(p.place);
    on_the_left += p.tree.first < all.right().first ? 1U : 0U;
    alike &= &p == &parts.back() ? p.tree.ranks <= first.ranks : p.tree.ranks == first.ranks;
  }
  if (!alike)
    sources = {fold_subtrees(sched, parts.first(on_the_left), nullptr),
               fold_subtrees(sched, parts.subspan(on_the_left), nullptr)};
  return sched.fold(sources, result != nullptr ? *result : sched.new_scratch(true, sources[0]));
}

// Returns this party's block of every subtree, in rank order.
[[gnu::cold]] inline std::vector<placed_subtree> exchange_blocks(schedule& sched, const schedule_args& r) {
  const block_range mine{buffer_kind::input, r.me, 1};
  std::vector<placed_subtree> by_first(static_cast<std::size_t>(r.participants.ranks()));
  const auto keep = [&](subtree tree, block_range place) {
    by_first[static_cast<std::size_t>(tree.first)] = {tree, place};
  };
  sched.place_contributions(r);
  sched.next_round();
  for (const auto& [tree, place] : sched.contributions) keep(tree, place.part(r.me, 1));
  for (int distance = 1; distance < r.size(); ++distance) {
    for (const placed_subtree& seed : sched.contributions)
      sched.send(r.ahead(distance), seed.place.part(r.ahead(distance), 1));
    for (const subtree tree : r.participants[r.behind(distance)].subtrees)
      keep(tree, sched.receive(r.behind(distance), sched.new_scratch(tree.ranks > 1, mine)));
  }
  std::erase_if(by_first, [](const placed_subtree& p) { return p.tree.ranks == 0; });
  return by_first;
}

[[gnu::cold]] inline void spread_block(schedule& sched, const schedule_args& r, block_range mine) {
  sched.next_round();
  for (int distance = 1; distance < r.size(); ++distance) {
    sched.send(r.ahead(distance), mine);
    sched.receive(r.behind(distance), {buffer_kind::output, r.behind(distance), 1});
  }
}

[[gnu::cold]] inline void collect_blocks(schedule& sched, const schedule_args& r, block_range mine) {
  sched.next_round();
  if (r.me != r.root) return sched.send(r.root, mine);
  for (int distance = 1; distance < r.size(); ++distance)
    sched.receive(r.ahead(distance), {buffer_kind::output, r.ahead(distance), 1});
}

[[gnu::cold]] inline schedule direct_reduce_scatter(const schedule_args& r) {
  schedule sched{r.size()};
  const block_range result{buffer_kind::output, r.me, 1};
  fold_subtrees(sched, exchange_blocks(sched, r), &result);
  return sched;
}

[[gnu::cold]] inline schedule direct_allreduce(const schedule_args& r) {
  schedule sched = direct_reduce_scatter(r);
  spread_block(sched, r, {buffer_kind::output, r.me, 1});
  return sched;
}

[[gnu::cold]] inline schedule direct_reduce(const schedule_args& r) {
  schedule sched{r.size()};
  block_range result{buffer_kind::output, r.me, 1};
  if (r.me != r.root) result = sched.new_scratch(false, result);
  collect_blocks(sched, r, fold_subtrees(sched, exchange_blocks(sched, r), &result));
  return sched;
}

[[gnu::cold]] inline schedule direct_allgather(const schedule_args& r) {
  schedule sched{r.size()};
  spread_block(sched, r, {buffer_kind::input, r.me, 1});
  sched.copy({buffer_kind::input, r.me, 1}, {buffer_kind::output, r.me, 1});
  return sched;
}

[[gnu::cold]] inline schedule direct_gather(const schedule_args& r) {
  schedule sched{r.size()};
  collect_blocks(sched, r, {buffer_kind::input, r.me, 1});
  if (r.me == r.root) sched.copy({buffer_kind::input, r.me, 1}, {buffer_kind::output, r.me, 1});
  return sched;
}

[[gnu::cold]] inline schedule direct_scatter(const schedule_args& r) {
  schedule sched{r.size()};
  sched.next_round();
  if (r.me != r.root) {
    sched.receive(r.root, {buffer_kind::output, r.me, 1});
    return sched;
  }
  for (int distance = 1; distance < r.size(); ++distance)
    sched.send(r.ahead(distance), {buffer_kind::input, r.ahead(distance), 1});
  sched.copy({buffer_kind::input, r.me, 1}, {buffer_kind::output, r.me, 1});
  return sched;
}

// In place, a block waits in scratch until the one that it replaces has gone.
[[gnu::cold]] inline schedule direct_alltoall(const schedule_args& r) {
  schedule sched{r.size()};
  sched.next_round();
  for (int distance = 1; distance < r.size(); ++distance) {
    const block_range home{buffer_kind::output, r.behind(distance), 1};
    sched.send(r.ahead(distance), {buffer_kind::input, r.ahead(distance), 1});
    const block_range arrived = sched.receive(r.behind(distance), r.in_place ? sched.new_scratch(false, home) : home);
    if (r.in_place) sched.copy(arrived, home);
  }
  sched.copy({buffer_kind::input, r.me, 1}, {buffer_kind::output, r.me, 1});
  return sched;
}

}  // namespace rondo::detail
