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
[[gnu::cold]] inline region fold_subtrees(schedule& plan, std::span<const placed_subtree> parts, const region* result) {
  if (parts.size() == 1) return parts[0].place;
  const subtree first = parts.front().tree;
  const subtree all{first.first, parts.back().tree.first + parts.back().tree.ranks - first.first};
  std::vector<region> sources;
  std::size_t on_the_left = 0;
  bool alike = true;
  for (const placed_subtree& p : parts) {
    sources.push_back(p.place);
    on_the_left += p.tree.first < all.right().first ? 1U : 0U;
    alike &= &p == &parts.back() ? p.tree.ranks <= first.ranks : p.tree.ranks == first.ranks;
  }
  if (!alike)
    sources = {fold_subtrees(plan, parts.first(on_the_left), nullptr),
               fold_subtrees(plan, parts.subspan(on_the_left), nullptr)};
  return plan.fold(sources, result != nullptr ? *result : plan.scratch(true, sources[0]));
}

// Returns this party's block of every subtree, in rank order.
[[gnu::cold]] inline std::vector<placed_subtree> exchange_blocks(schedule& plan, const role& r) {
  const region mine{store::input, r.me, 1};
  std::vector<placed_subtree> by_first(static_cast<std::size_t>(r.who.ranks()));
  const auto keep = [&](subtree tree, region place) { by_first[static_cast<std::size_t>(tree.first)] = {tree, place}; };
  plan.seed(r);
  plan.next_round();
  for (const auto& [tree, place] : plan.seeds) keep(tree, place.part(r.me, 1));
  for (int distance = 1; distance < r.size(); ++distance) {
    for (const placed_subtree& seed : plan.seeds) plan.send(r.ahead(distance), seed.place.part(r.ahead(distance), 1));
    for (const subtree tree : r.who[r.behind(distance)].subtrees)
      keep(tree, plan.receive(r.behind(distance), plan.scratch(tree.ranks > 1, mine)));
  }
  std::erase_if(by_first, [](const placed_subtree& p) { return p.tree.ranks == 0; });
  return by_first;
}

[[gnu::cold]] inline void spread_block(schedule& plan, const role& r, region mine) {
  plan.next_round();
  for (int distance = 1; distance < r.size(); ++distance) {
    plan.send(r.ahead(distance), mine);
    plan.receive(r.behind(distance), {store::output, r.behind(distance), 1});
  }
}

[[gnu::cold]] inline void collect_blocks(schedule& plan, const role& r, region mine) {
  plan.next_round();
  if (r.me != r.root) return plan.send(r.root, mine);
  for (int distance = 1; distance < r.size(); ++distance)
    plan.receive(r.ahead(distance), {store::output, r.ahead(distance), 1});
}

[[gnu::cold]] inline schedule direct_reduce_scatter(const role& r) {
  schedule plan{r.size()};
  const region result{store::output, r.me, 1};
  fold_subtrees(plan, exchange_blocks(plan, r), &result);
  return plan;
}

[[gnu::cold]] inline schedule direct_allreduce(const role& r) {
  schedule plan = direct_reduce_scatter(r);
  spread_block(plan, r, {store::output, r.me, 1});
  return plan;
}

[[gnu::cold]] inline schedule direct_reduce(const role& r) {
  schedule plan{r.size()};
  region result{store::output, r.me, 1};
  if (r.me != r.root) result = plan.scratch(false, result);
  collect_blocks(plan, r, fold_subtrees(plan, exchange_blocks(plan, r), &result));
  return plan;
}

[[gnu::cold]] inline schedule direct_allgather(const role& r) {
  schedule plan{r.size()};
  spread_block(plan, r, {store::input, r.me, 1});
  plan.copy({store::input, r.me, 1}, {store::output, r.me, 1});
  return plan;
}

[[gnu::cold]] inline schedule direct_gather(const role& r) {
  schedule plan{r.size()};
  collect_blocks(plan, r, {store::input, r.me, 1});
  if (r.me == r.root) plan.copy({store::input, r.me, 1}, {store::output, r.me, 1});
  return plan;
}

[[gnu::cold]] inline schedule direct_scatter(const role& r) {
  schedule plan{r.size()};
  plan.next_round();
  if (r.me != r.root) {
    plan.receive(r.root, {store::output, r.me, 1});
    return plan;
  }
  for (int distance = 1; distance < r.size(); ++distance)
    plan.send(r.ahead(distance), {store::input, r.ahead(distance), 1});
  plan.copy({store::input, r.me, 1}, {store::output, r.me, 1});
  return plan;
}

// In place, a block waits in scratch until the one that it replaces has gone.
[[gnu::cold]] inline schedule direct_alltoall(const role& r) {
  schedule plan{r.size()};
  plan.next_round();
  for (int distance = 1; distance < r.size(); ++distance) {
    const region home{store::output, r.behind(distance), 1};
    plan.send(r.ahead(distance), {store::input, r.ahead(distance), 1});
    const region arrived = plan.receive(r.behind(distance), r.in_place ? plan.scratch(false, home) : home);
    if (r.in_place) plan.copy(arrived, home);
  }
  plan.copy({store::input, r.me, 1}, {store::output, r.me, 1});
  return plan;
}

}  // namespace rondo::detail
