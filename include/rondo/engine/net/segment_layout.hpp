// Where a schedule's blocks lie in a call's buffers, segment by segment.
//
//   a vector    | segment 0                                 | segment 1 ...
//               | rail 0              | rail 1              |
//               | block 0 | block 1   | block 0 | block 1   |
//
//   shares      | block 0                     | block 1               |     block p is the share of the rank that
//               | segment 0 | segment 1 | ... | segment 0 | ...       |     runs this rail for participant p
#pragma once

#include <algorithm>
#include <rondo/core/coll_args.hpp>
#include <rondo/engine/plan/plan.hpp>
#include <rondo/schedule/schedule.hpp>

namespace rondo::detail {

struct segment_layout {
  segment_layout(const coll_args& call, const plan& call_plan, const participant_list& among, const schedule& steps)
      : args{call},
        participants{among},
        sched{steps},
        segments{call_plan.segments},
        depth{call_plan.depth},
        block_elements{call_plan.block_elements},
        rails{std::max<std::size_t>(call_plan.rails, 1)},
        blocks{static_cast<std::size_t>(steps.blocks)},
        of_shares{traits_of(call.kind).has_shares()} {}

  // The rank that runs a rail for a participant.
  [[nodiscard]] int rank_of(int participant, std::size_t rail) const { return participants[participant].members[rail]; }

  // The bytes of one element.
  [[nodiscard]] std::size_t width(block_range range) const {
    return holds_partials(range.in) ? args.fold.partial_size : args.element_size;
  }

  // The bytes of so many elements.
  [[nodiscard]] std::size_t bytes_in(block_range range, std::size_t count) const {
    return range.in == buffer_kind::encoded ? encoded_bytes(args.codec, count) : count * width(range);
  }

  // Where blocks lie in the input or an accumulator, or for any other kind of buffer in the output. In a collective of
  // shares the result covers only the range's first block.
  [[nodiscard]] chunk locate(block_range range, std::size_t segment, std::size_t rail) const {
    const auto buffer = [&](int rank) { return range.in == buffer_kind::input ? args.input(rank) : args.output(rank); };
    if (of_shares)
      return buffer(rank_of(range.first, rail)).part(segment * block_elements, block_elements, args.element_size);
    const std::size_t first = (((segment * rails) + rail) * blocks) + static_cast<std::size_t>(range.first);
    const std::size_t elements = static_cast<std::size_t>(range.blocks) * block_elements;
    if (range.in != buffer_kind::held) return buffer(0).part(first * block_elements, elements, args.element_size);
    const chunk held{args.parts->subtrees[static_cast<std::size_t>(range.at) / blocks].get(), args.count};
    return held.part(first * block_elements, elements, args.fold.partial_size);
  }

  const coll_args& args;
  const participant_list& participants;
  const schedule& sched;
  std::size_t segments, depth, block_elements, rails, blocks;
  bool of_shares;
};

}  // namespace rondo::detail
