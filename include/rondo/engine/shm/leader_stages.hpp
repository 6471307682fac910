// The shared-memory stages of a hierarchical plan. A host's first few ranks are its leaders, and each of them takes one
// slice of every segment through the schedule:
//
//   reduce_to_leaders    leader i folds slice i of the host's inputs
//   (the schedule)       it runs among leader i of every host
//   copy_from_leaders    every rank copies the slices of the result
#pragma once

#include <algorithm>
#include <rondo/engine/net/schedule_executor.hpp>
#include <rondo/engine/shm/broadcast.hpp>
#include <rondo/engine/shm/single_pass.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class leader_stages {
 public:
  // The workspace is that of this rank's host, or of its locality group.
  leader_stages(shm_workspace workspace, schedule_executor& executor)
      : shm_{std::move(workspace)},
        executor_{executor},
        me_{static_cast<std::size_t>(shm_.rank())},
        sources_(static_cast<std::size_t>(shm_.size())) {
    shm_.other_work = [&executor] { executor.advance(); };
  }

  // On the root's host. It gives the whole segment to every rank there, the leaders among them.
  void broadcast(const segment_layout& layout, std::size_t segment) {
    const std::size_t length = layout.rails * layout.blocks * layout.block_elements;
    const auto root = std::ranges::lower_bound(shm_.ranks(), layout.args.root) - shm_.ranks().begin();
    broadcast_through_slots(shm_, layout.args.part(segment * length, length), static_cast<int>(root));
  }

  // A leader leaves its results where the schedule expects this host's contributions, in the executor's scratch.
  void reduce_to_leaders(const segment_layout& layout, std::size_t segment) {
    for (int index = 0; index < passes(layout); ++index) {
      const block_range input = range_of_pass(layout, layout.sched.whole(buffer_kind::input), index);
      shm_exchange pass{shm_, layout.rails, slice_length(layout), layout.args.element_size};
      const auto fold_own_slice = [&] {
        for (int peer = 0; operand & source : sources_) {
          source.data =
              peer == shm_.rank() ? pass.chunk_of(layout.locate(input, segment, me_)).data : pass.collect(peer, me_);
          ++peer;
        }
        std::span<operand> rest{sources_};
        for (const auto& [tree, place] : layout.sched.contributions) {
          const chunk target = executor_.locate(range_of_pass(layout, place, index), segment);
          const chunk result = pass.chunk_of(target, layout.width(place));
          const auto ranks = static_cast<std::size_t>(tree.ranks);
          if (ranks == 1) {
            pass.copy(rest[0].data, target);
          } else {
            fold_in_tiles(layout.args, rest.first(ranks), result, layout.width(place));
          }
          rest = rest.subspan(ranks);
        }
      };
      pass.run(
          true, [&](std::size_t rail) { return rail == me_ ? chunk{} : layout.locate(input, segment, rail); },
          [&] {
            if (me_ < layout.rails) fold_own_slice();
            executor_.advance();
          });
    }
  }

  void copy_from_leaders(const segment_layout& layout, std::size_t segment) {
    const bool has_output = traits_of(layout.args.kind).writes(shm_.ranks()[me_] == layout.args.root);
    for (int index = 0; index < passes(layout); ++index) {
      const block_range output = range_of_pass(layout, layout.sched.whole(buffer_kind::output), index);
      shm_exchange pass{shm_, 1, slice_length(layout), layout.args.element_size};
      pass.run(
          me_ < layout.rails, [&](std::size_t /*cell*/) { return executor_.locate(output, segment); },
          [&] {
            for (std::size_t rail = 0; rail < layout.rails && has_output; ++rail) {
              if (rail == me_) continue;
              pass.copy(pass.collect(static_cast<int>(rail), 0), layout.locate(output, segment, rail));
              executor_.advance();
            }
          });
    }
  }

  void revoke() { shm_.revoke(); }

 private:
  // A tile takes about as long as copying one source's chunk. It uses up `sources`.
  void fold_in_tiles(const coll_args& args, std::span<operand> sources, chunk result, std::size_t width) {
    const std::size_t tile = std::max<std::size_t>(round_up(result.count / sources.size(), cache_line), 2048);
    for (std::size_t first = 0; first < result.count; first += tile) {
      const chunk part = result.part(first, tile, width);
      args.fold({.sources = sources, .out = part.data, .count = part.count, .partial = true});
      for (operand& source : sources) source.data += part.count * args.element_size;
      if (first + tile < result.count) executor_.advance();
    }
  }

  // A leader's slice of a vector is contiguous, and goes through shared memory in one pass. Shares lie apart, and take
  // one pass for each host.
  static int passes(const segment_layout& layout) { return layout.of_shares ? layout.sched.blocks : 1; }
  static block_range range_of_pass(const segment_layout& layout, block_range all, int index) {
    return layout.of_shares ? all.part(index, 1) : all;
  }
  static std::size_t slice_length(const segment_layout& layout) {
    return (layout.of_shares ? 1 : layout.blocks) * layout.block_elements;
  }

  shm_workspace shm_;
  schedule_executor& executor_;
  std::size_t me_;
  std::vector<operand> sources_;  // by rank of the workspace
};

}  // namespace rondo::detail
