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
  const work* whole = nullptr;
  std::size_t first = 0;  // element, of the vector or of every share
};

struct geometry {
  geometry(const work& call, const parties& between, const choice& chosen, int block_count, segmentation pieces,
           excerpt of = {})
      : task{call},
        origin{of},
        who{between},
        cut{pieces},
        carriers{std::max<std::size_t>(chosen.carriers, 1)},
        blocks{static_cast<std::size_t>(block_count)},
        of_shares{traits_of(call.kind).has_shares()} {}

  // The rank that runs the schedule for a party.
  [[nodiscard]] int rank_of(int party, std::size_t carrier) const { return who[party].members[carrier]; }

  // Of the input, or else of the output. In a collective of shares, only the region's first block.
  [[nodiscard]] piece locate(region r, std::size_t segment, std::size_t carrier) const {
    const auto buffer = [&](int rank) {
      const work& from = origin.whole != nullptr ? *origin.whole : task;
      const piece all = r.in == store::input ? from.input(rank) : from.output(rank);
      return origin.whole != nullptr ? all.part(origin.first, task.count, task.element_size) : all;
    };
    if (of_shares) return buffer(rank_of(r.first, carrier)).part(segment * cut.block, cut.block, task.element_size);
    const std::size_t first = (((segment * carriers) + carrier) * blocks) + static_cast<std::size_t>(r.first);
    return buffer(0).part(first * cut.block, static_cast<std::size_t>(r.blocks) * cut.block, task.element_size);
  }

  const work& task;
  excerpt origin;
  const parties& who;
  segmentation cut;
  std::size_t carriers, blocks;
  bool of_shares;
};

}  // namespace rondo::detail
