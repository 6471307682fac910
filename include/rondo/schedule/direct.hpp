// Direct exchange: every block goes straight to the participant that needs it. It moves the fewest bytes possible, in
// n-1 messages a round, and no partial result of single ranks travels, so 16-bit floats stay narrow.
//
//   reduce_scatter    every participant sends block p to participant p, which folds all at once
//   allgather         participant p sends block p to every participant
//   allreduce         reduce_scatter, then allgather
//   reduce            reduce_scatter, then a gather
//
// Each participant starts with its own neighbour, so that no one link takes everyone's first message.
#pragma once

#include <algorithm>
#include <rondo/schedule/schedule.hpp>
#include <span>
#include <vector>

namespace rondo::detail {

// Folds subtrees that lie side by side and make up a larger one. If all but the last have the same size, and they are
// not too many, one step does it. The fold goes to `result`, or to new scratch if that is null.
// NOLINTNEXTLINE(misc-no-recursion): to the depth of the tree
[[gnu::cold]] inline block_range fold_subtrees(schedule& sched, std::span<const placed_subtree> parts,
                                               const block_range* result) {
  if (parts.size() == 1) return parts[0].place;
  const subtree first = parts.front().tree;
  const subtree all{first.first, parts.back().tree.first + parts.back().tree.ranks - first.first};
  std::vector<block_range> sources;
  std::size_t on_the_left = 0;
  bool same_size = true;
  for (const placed_subtree& part : parts) {
    sources.push_back(part.place);
    on_the_left += part.tree.first < all.right().first ? 1U : 0U;
    same_size &= &part == &parts.back() ? part.tree.ranks <= first.ranks : part.tree.ranks == first.ranks;
  }
  if (!same_size || parts.size() > max_fold_sources)
    sources = {fold_subtrees(sched, parts.first(on_the_left), nullptr),
               fold_subtrees(sched, parts.subspan(on_the_left), nullptr)};
  return sched.fold(sources, result != nullptr ? *result : sched.new_scratch(true, sources[0]));
}

// Sends block p of every contribution to participant p. Returns this participant's block of each, in rank order.
[[gnu::cold]] inline std::vector<placed_subtree> exchange_blocks(schedule& sched, const schedule_args& args) {
  const block_range mine{buffer_kind::input, args.me, 1};
  std::vector<placed_subtree> by_first(static_cast<std::size_t>(args.participants.ranks()));
  const auto keep = [&](subtree tree, block_range place) {
    by_first[static_cast<std::size_t>(tree.first)] = {tree, place};
  };
  sched.place_contributions(args);
  sched.next_round();
  for (const auto& [tree, place] : sched.contributions) keep(tree, place.part(args.me, 1));
  for (int distance = 1; distance < args.size(); ++distance) {
    for (const placed_subtree& contribution : sched.contributions)
      sched.send(args.ahead(distance), contribution.place.part(args.ahead(distance), 1));
    for (const subtree tree : args.participants[args.behind(distance)].subtrees)
      keep(tree, sched.receive(args.behind(distance), sched.new_scratch(tree.ranks > 1, mine)));
  }
  std::erase_if(by_first, [](const placed_subtree& part) { return part.tree.ranks == 0; });
  return by_first;
}

inline void allgather_blocks(schedule& sched, const schedule_args& args, block_range mine) {
  sched.next_round();
  for (int distance = 1; distance < args.size(); ++distance) {
    sched.send(args.ahead(distance), mine);
    sched.receive(args.behind(distance), {buffer_kind::output, args.behind(distance), 1});
  }
}

inline void gather_blocks(schedule& sched, const schedule_args& args, block_range mine) {
  sched.next_round();
  if (args.me != args.root) return sched.send(args.root, mine);
  for (int distance = 1; distance < args.size(); ++distance)
    sched.receive(args.ahead(distance), {buffer_kind::output, args.ahead(distance), 1});
}

inline schedule direct_reduce_scatter(const schedule_args& args) {
  schedule sched{args.size()};
  const block_range result{buffer_kind::output, args.me, 1};
  fold_subtrees(sched, exchange_blocks(sched, args), &result);
  return sched;
}

inline schedule direct_allreduce(const schedule_args& args) {
  schedule sched = direct_reduce_scatter(args);
  allgather_blocks(sched, args, {buffer_kind::output, args.me, 1});
  return sched;
}

inline schedule direct_reduce(const schedule_args& args) {
  schedule sched{args.size()};
  block_range result{buffer_kind::output, args.me, 1};
  if (args.me != args.root) result = sched.new_scratch(false, result);
  gather_blocks(sched, args, fold_subtrees(sched, exchange_blocks(sched, args), &result));
  return sched;
}

inline schedule direct_allgather(const schedule_args& args) {
  schedule sched{args.size()};
  allgather_blocks(sched, args, {buffer_kind::input, args.me, 1});
  sched.copy({buffer_kind::input, args.me, 1}, {buffer_kind::output, args.me, 1});
  return sched;
}

inline schedule direct_gather(const schedule_args& args) {
  schedule sched{args.size()};
  gather_blocks(sched, args, {buffer_kind::input, args.me, 1});
  if (args.me == args.root) sched.copy({buffer_kind::input, args.me, 1}, {buffer_kind::output, args.me, 1});
  return sched;
}

inline schedule direct_scatter(const schedule_args& args) {
  schedule sched{args.size()};
  sched.next_round();
  if (args.me != args.root) {
    sched.receive(args.root, {buffer_kind::output, args.me, 1});
    return sched;
  }
  for (int distance = 1; distance < args.size(); ++distance)
    sched.send(args.ahead(distance), {buffer_kind::input, args.ahead(distance), 1});
  sched.copy({buffer_kind::input, args.me, 1}, {buffer_kind::output, args.me, 1});
  return sched;
}

// In place, a received block waits in scratch until the one that it replaces has been sent.
[[gnu::cold]] inline schedule direct_alltoall(const schedule_args& args) {
  schedule sched{args.size()};
  sched.next_round();
  for (int distance = 1; distance < args.size(); ++distance) {
    const block_range target{buffer_kind::output, args.behind(distance), 1};
    sched.send(args.ahead(distance), {buffer_kind::input, args.ahead(distance), 1});
    const block_range arrived =
        sched.receive(args.behind(distance), args.in_place ? sched.new_scratch(false, target) : target);
    if (args.in_place) sched.copy(arrived, target);
  }
  sched.copy({buffer_kind::input, args.me, 1}, {buffer_kind::output, args.me, 1});
  return sched;
}

}  // namespace rondo::detail
