// The stages of a hierarchical plan that run over an island's peer memory, as work for one lane's kernel. They do for
// GPUs what shm/leader_stages.hpp does for processors: leader i takes slice i of every segment between the islands.
//
//   reduce_to_leaders    every GPU writes slice i into the inbox of leader i, which folds them
//   scatter_to_leaders   the root does so, and the leader keeps its slice
//   copy_from_leaders    leader i writes slice i of the result into every inbox
//
// A barrier follows the writes. Stages alternate between two inboxes, so the barrier of one stage also shows that all
// have read the inbox of the stage before. If all buffers come from `allocate`, a GPU reads them directly and uses no
// inbox.
#pragma once

#include <optional>
#include <rondo/device/gpu/local_launches.hpp>
#include <rondo/engine/gpu/peer/memory.hpp>
#include <rondo/engine/gpu/proxy/work_queue.hpp>
#include <rondo/engine/net/segment_steps.hpp>
#include <vector>

namespace rondo::detail::gpu {

// How far each member's input and output lie from this rank's, as this rank has mapped them.
struct buffer_distances {
  std::vector<std::uintptr_t> inputs, outputs;
};

class island_stages {
 public:
  island_stages(const peer_memory& peers, std::size_t lane, work_queue& queue, const segment_steps& steps)
      : peers_{peers}, me_{peers.group.me}, lane_{lane}, queue_{queue}, steps_{steps} {}

  // `number` is different for each call. `zero_copy` is null unless the island reads its buffers where they lie.
  void begin_call(std::uint64_t signature, std::uint64_t number, const buffer_distances* zero_copy) {
    signature_ = signature;
    call_number_ = number;
    zero_copy_ = zero_copy;
    if (zero_copy_ != nullptr) barrier();  // so that earlier work on the peers' streams has written their buffers
  }

  void end_call() {
    if (zero_copy_ != nullptr) barrier(true);
  }

  // A leader leaves its results where the schedule expects this island's contributions.
  void reduce_to_leaders() {
    const segment_layout& layout = steps_.layout();
    if (zero_copy_ != nullptr) {
      for_each_piece(buffer_kind::input, me_, [&](block_range piece, chunk own) {
        fold_contributions(piece, own.count,
                           [&](std::size_t member) { return moved(own.data, zero_copy_->inputs[member]); });
      });
      return;
    }

    // The parts of several shares are not contiguous in the input. So a leader copies its own to its inbox too, where
    // one fold can take them all.
    for (std::size_t rail = 0; rail < layout.rails; ++rail)
      if (rail != me_ || layout.of_shares) write_slice(buffer_kind::input, rail, rail);
    barrier();
    if (me_ >= layout.rails) return;
    const block_range whole = layout.sched.whole(buffer_kind::input);
    const chunk own = layout.of_shares ? chunk{arrived(me_), layout.blocks * layout.block_elements}
                                       : layout.locate(whole, steps_.segment, me_);
    fold_contributions(whole, own.count,
                       [&](std::size_t member) { return member == me_ ? own.data : arrived(member); });
  }

  void scatter_to_leaders() {
    const segment_layout& layout = steps_.layout();
    const std::size_t root = peers_.group.place_of(layout.args.root);
    if (zero_copy_ == nullptr) {
      for (std::size_t rail = 0; rail < layout.rails && me_ == root; ++rail)
        if (rail != me_) write_slice(buffer_kind::output, rail, rail);
      barrier();
    }
    if (me_ != root) read_slice(me_, root);
  }

  void copy_from_leaders() {
    const segment_layout& layout = steps_.layout();
    const auto wants_result = [&](std::size_t member) {
      const bool is_root = peers_.group.members[member].rank == layout.args.root;
      return layout.args.kind == collective::broadcast ? !is_root : traits_of(layout.args.kind).writes(is_root);
    };
    for (std::size_t member = 0; member < peers_.group.size() && zero_copy_ == nullptr; ++member)
      if (member != me_ && wants_result(member)) write_slice(buffer_kind::output, me_, member);
    barrier();
    for (std::size_t rail = 0; rail < layout.rails && wants_result(me_); ++rail)
      if (rail != me_) read_slice(rail, rail);
  }

 private:
  static const std::byte* moved(const std::byte* address, std::uintptr_t distance) {
    return std::bit_cast<const std::byte*>(reinterpret_cast<std::uintptr_t>(address) + distance);
  }

  // A rail's slice of a vector is one piece. In a collective of shares it has one for each island. A rank that is no
  // leader has no slice.
  void for_each_piece(buffer_kind kind, std::size_t rail, auto visit) const {
    const segment_layout& layout = steps_.layout();
    const block_range whole = layout.sched.whole(kind);
    for (int index = 0; rail < layout.rails && index < (layout.of_shares ? whole.blocks : 1); ++index) {
      const block_range piece = layout.of_shares ? whole.part(index, 1) : whole;
      visit(piece, rail == me_ ? steps_.locate(piece, steps_.segment) : layout.locate(piece, steps_.segment, rail));
    }
  }

  [[nodiscard]] std::size_t bytes_of(chunk elements) const {
    return elements.count * steps_.layout().args.element_size;
  }

  // Where `sender` writes in the inbox of `owner` before barrier number `step`.
  [[nodiscard]] std::byte* inbox(std::size_t owner, std::size_t sender, std::uint64_t step) const {
    return peers_.at(owner, peer_buffer_layout::inboxes +
                                (((2 * lane_) + (step % 2)) * gpu_segment_memory::inbox_bytes) +
                                (sender * gpu_segment_memory::inbox_slot_bytes(peers_.group.size())));
  }
  [[nodiscard]] std::byte* arrived(std::size_t sender) const { return inbox(me_, sender, barriers_); }

  void write_slice(buffer_kind kind, std::size_t rail, std::size_t to) {
    for_each_piece(kind, rail, [&](block_range piece, chunk own) {
      queue_.copy({inbox(to, me_, barriers_ + 1) + steps_.offset_of(piece), own.data, bytes_of(own)});
    });
  }

  // Into this rank's output.
  void read_slice(std::size_t rail, std::size_t from) {
    for_each_piece(buffer_kind::output, rail, [&](block_range piece, chunk own) {
      const std::byte* const source =
          zero_copy_ != nullptr ? moved(own.data, zero_copy_->outputs[from]) : arrived(from) + steps_.offset_of(piece);
      queue_.copy({own.data, source, bytes_of(own)});
    });
  }

  // The island's members are in the order of their ranks, so each contribution takes the next few.
  void fold_contributions(block_range piece, std::size_t count, auto input_of) {
    const segment_layout& layout = steps_.layout();
    std::size_t member = 0;
    for (const auto& [tree, place] : layout.sched.contributions) {
      sources_.clear();
      for (int i = 0; i < tree.ranks; ++i) sources_.push_back({input_of(member++)});
      std::byte* const result = steps_.locate(place.part(piece.first, piece.blocks), steps_.segment).data;
      if (tree.ranks == 1) {
        queue_.copy({result, sources_[0].data, count * layout.args.element_size});
      } else {
        queue_.fold(describe_fold(device_reducer::of(layout.args.fold),
                                  {.sources = sources_, .out = result, .count = count, .partial = true}));
      }
    }
  }

  void barrier(bool withdraws = false) {
    ++barriers_;
    const auto flags_of = [&](std::size_t member) {
      return peers_.flags_of(member)->barriers.at[lane_].at[barriers_ % 2].at;
    };
    barrier_args args{.value = (signature_ << peer_flag::step_bits) | (barriers_ & peer_flag::step_mask),
                      .call = call_number_,
                      .size = static_cast<unsigned>(peers_.group.size()),
                      .withdraws = withdraws,
                      .arrivals = flags_of(me_),
                      .remote = {}};
    for (std::size_t member = 0; member < peers_.group.size(); ++member)
      args.remote.at[member] = flags_of(member) + me_;
    queue_.barrier(args);
  }

  const peer_memory& peers_;
  std::size_t me_, lane_;
  work_queue& queue_;
  const segment_steps& steps_;
  std::uint64_t barriers_ = 0;
  std::vector<operand> sources_;

  // Of the call that is running.
  std::uint64_t signature_ = 0, call_number_ = 0;
  const buffer_distances* zero_copy_ = nullptr;
};

}  // namespace rondo::detail::gpu
