// The shared-memory stages of a communicator whose ranks are all on one host.
#pragma once

#include <rondo/engine/plan/plan.hpp>
#include <rondo/engine/shm/allreduce.hpp>
#include <rondo/engine/shm/broadcast.hpp>
#include <rondo/engine/shm/single_pass_collectives.hpp>
#include <rondo/engine/shm/two_shot.hpp>
#include <rondo/engine/shm/uneven_gather.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class host_collectives {
 public:
  // `tree_spans` is empty on a small host.
  host_collectives(shm_workspace workspace, std::vector<int> tree_spans)
      : shm_{std::move(workspace)},
        sources_(static_cast<std::size_t>(shm_.size())),
        tree_spans_{std::move(tree_spans)},
        partial_(tree_spans_.empty() ? 0 : max_tree_bytes) {}

  // Runs a plan's only stage, which is shm_one_shot, shm_two_shot, shm_tree or shm_broadcast.
  template <collective Kind>
  [[gnu::always_inline]] void run(stage_kind which, const coll_args& args) {
    if constexpr (Kind == collective::barrier || Kind == collective::allreduce || Kind == collective::reduce) {
      if (which == stage_kind::shm_tree) return run_tree(args);
      if (Kind != collective::barrier && which == stage_kind::shm_two_shot) return run_two_shot(args);
    }
    if constexpr (Kind == collective::barrier) {
      shm_.finish(post_and_collect(shm_, nullptr, 0, sources_));
    } else if constexpr (Kind == collective::broadcast) {
      broadcast_through_slots(shm_, args, args.root);
    } else if constexpr (Kind == collective::allreduce) {
      one_shot_allreduce(shm_, args, sources_);
    } else if constexpr (traits_of(Kind).reduces) {
      reduce_by_exchange(shm_, args, sources_);
    } else if constexpr (Kind == collective::alltoall) {
      alltoall_by_exchange(shm_, args);
    } else if (Kind == collective::gather && args.pairwise) {
      uneven_gather{shm_, args}.run();
    } else {
      move_by_exchange(shm_, args);
    }
  }

  bool are_all_ready(interval patience) { return shm_.are_all_ready(patience); }

  void revoke() { shm_.revoke(); }

 private:
  [[gnu::noinline]] void run_tree(const coll_args& args) { tree_reduction(shm_, args, tree_spans_, partial_.data()); }

  [[gnu::noinline]] void run_two_shot(const coll_args& args) { two_shot_reduction{shm_, args, sources_}.run(); }

  shm_workspace shm_;
  std::vector<operand> sources_;  // by rank
  std::vector<int> tree_spans_;
  std::vector<std::byte> partial_;
};

}  // namespace rondo::detail
