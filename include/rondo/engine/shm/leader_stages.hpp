// The window's part in a call between hosts. Each of a host's first few ranks carries one slice of every segment:
//
//   inward      the carriers fold their slices of the host's inputs
//   schedule    each carrier runs it with the carriers of the same slice on the other hosts
//   outward     every rank copies the slices of the result
#pragma once

#include <algorithm>
#include <rondo/engine/net/schedule_executor.hpp>
#include <rondo/engine/shm/allreduce.hpp>
#include <rondo/engine/shm/exchange.hpp>
#include <vector>

namespace rondo::detail {

class tiers {
 public:
  tiers(shm_workspace& w, const schedule& sched, const segment_layout& shape, const executor& network)
      : w_{w},
        sched_{sched},
        shape_{shape},
        task_{shape.task},
        network_{network},
        me_{static_cast<std::size_t>(w.rank())},
        root_{traits_of(task_.kind).root == root_role::none ? -1 : place_of(task_.root)} {}

  [[nodiscard]] std::size_t rail() const { return me_; }

  void inward(std::size_t segment) {
    if (task_.kind == collective::broadcast && root_ >= 0) {
      const std::size_t length = shape_.rails * shape_.blocks * shape_.cut.block;
      staged_broadcast(w_, task_.part(segment * length, length), root_);
    } else if (task_.kind != collective::broadcast && task_.kind != collective::allgather) {
      for (int row = 0; row < rows(); ++row) fold_slices(segment, row);
    }
  }

  void outward(std::size_t segment) {
    if (task_.kind == collective::reduce_scatter || (task_.kind == collective::broadcast && root_ >= 0) ||
        (task_.kind == collective::reduce && root_ < 0))
      return;
    for (int row = 0; row < rows(); ++row) spread_slices(segment, row);
  }

 private:
  [[nodiscard]] int place_of(int rank) const {
    const auto found = std::ranges::lower_bound(w_.ranks(), rank);
    return found != w_.ranks().end() && *found == rank ? static_cast<int>(found - w_.ranks().begin()) : -1;
  }

  // A vector passes in one relay, and shares in one for each host.
  [[nodiscard]] int rows() const { return shape_.of_shares ? sched_.blocks : 1; }
  [[nodiscard]] block_range row_of(block_range all, int row) const { return shape_.of_shares ? all.part(row, 1) : all; }
  [[nodiscard]] std::size_t longest() const { return (shape_.of_shares ? 1 : shape_.blocks) * shape_.cut.block; }
  [[nodiscard]] bool carries() const { return me_ < shape_.rails; }

  void fold_slices(std::size_t segment, int row) {
    const auto slice = [&](std::size_t rail) {
      return shape_.locate(row_of(sched_.whole(buffer_kind::input), row), segment, rail);
    };
    shm_exchange pass{w_, shape_.rails, longest(), task_.element_size};
    const auto fold = [&] {
      sources_.resize(static_cast<std::size_t>(w_.size()));
      for (int peer = 0; operand & source : sources_) {
        source.data = peer == w_.rank() ? pass.chunk_of(slice(me_)).data : pass.collect(peer, me_);
        ++peer;
      }
      std::span<const operand> rest{sources_};
      for (const auto& [tree, place] : sched_.contributions) {
        const chunk seed = network_.locate(row_of(place, row), segment);
        const chunk result = pass.chunk_of(seed, network_.width(place));
        const auto ranks = static_cast<std::size_t>(tree.ranks);
        ranks == 1
            ? pass.copy(rest[0].data, seed)
            : task_.fold({.sources = rest.first(ranks), .out = result.data, .count = result.count, .partial = true});
        rest = rest.subspan(ranks);
      }
    };
    pass.run(
        true, [&](std::size_t rail) { return rail == me_ ? chunk{} : slice(rail); },
        [&] {
          if (carries()) fold();
        });
  }

  void spread_slices(std::size_t segment, int row) {
    const block_range result = row_of(sched_.whole(buffer_kind::output), row);
    const bool reads = traits_of(task_.kind).writes(w_.rank() == root_);
    shm_exchange pass{w_, 1, longest(), task_.element_size};
    pass.run(
        carries(), [&](std::size_t /*cell*/) { return network_.locate(result, segment); },
        [&] {
          for (std::size_t rail = 0; rail < shape_.rails && reads; ++rail)
            if (rail != me_) pass.copy(pass.collect(static_cast<int>(rail), 0), shape_.locate(result, segment, rail));
        });
  }

  shm_workspace& w_;
  const schedule& sched_;
  const segment_layout& shape_;
  const coll_args& task_;
  const executor& network_;
  std::size_t me_;
  int root_;  // as a rank of the window; -1 if the call has none on this host
  std::vector<operand> sources_;
};

}  // namespace rondo::detail
