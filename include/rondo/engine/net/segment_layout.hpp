// Where a schedule's blocks lie in a call's buffers, segment by segment.
//
//   a vector    | segment 0                                 | segment 1 ...
//               | carrier 0           | carrier 1           |
//               | block 0 | block 1   | block 0 | block 1   |
//
//   shares      | the share of party 0's carrier | ... of party 1's |         block p is party p's
//               | segment 0 | segment 1 | ...    | segment 0 | ...  |
#pragma once

#include <algorithm>
#include <rondo/schedule/cost_model.hpp>

namespace rondo::detail {

// A slice of a call whose buffers stay where they are.
struct excerpt {
  const coll_args* whole = nullptr;
  std::size_t first = 0;  // element, of the vector or of every share
};

struct segment_layout {
  segment_layout(const coll_args& call, const participant_list& between, const choice& chosen, int block_count,
                 segmentation pieces, excerpt of = {})
      : task{call},
        origin{of},
        participants{between},
        cut{pieces},
        rails{std::max<std::size_t>(chosen.rails, 1)},
        blocks{static_cast<std::size_t>(block_count)},
        of_shares{traits_of(call.kind).has_shares()} {}

  // The rank that runs the schedule for a party.
  [[nodiscard]] int rank_of(int participant, std::size_t rail) const { return participants[participant].members[rail]; }

  // Of the input, or else of the output. In a collective of shares, only the region's first block.
  [[nodiscard]] chunk locate(block_range r, std::size_t segment, std::size_t rail) const {
    const auto buffer = [&](int rank) {
      const coll_args& from = origin.whole != nullptr ? *origin.whole : task;
      const chunk all = r.in == buffer_kind::input ? from.input(rank) : from.output(rank);
      return origin.whole != nullptr ? all.part(origin.first, task.count, task.element_size) : all;
    };
    if (of_shares) return buffer(rank_of(r.first, rail)).part(segment * cut.block, cut.block, task.element_size);
    const std::size_t first = (((segment * rails) + rail) * blocks) + static_cast<std::size_t>(r.first);
    return buffer(0).part(first * cut.block, static_cast<std::size_t>(r.blocks) * cut.block, task.element_size);
  }

  const coll_args& task;
  excerpt origin;
  const participant_list& participants;
  segmentation cut;
  std::size_t rails, blocks;
  bool of_shares;
};

}  // namespace rondo::detail
