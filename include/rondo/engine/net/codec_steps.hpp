// The local steps of a compressed schedule. A step whose result is encoded adds floats and any number of encoded terms,
// in the order listed. Any other step decodes.
#pragma once

#include <algorithm>
#include <rondo/device/cpu/codecs.hpp>
#include <rondo/engine/net/segment_steps.hpp>
#include <vector>

namespace rondo::detail {

// It calls `poll` now and then, so that other segments' messages keep moving.
[[gnu::noinline]] inline void run_codec_steps(const segment_steps& steps, const schedule_round& round, auto poll) {
  constexpr std::size_t elements_between_polls = 128 * codec_block_elements;
  const segment_layout& layout = steps.layout();
  const coll_args& args = layout.args;
  std::vector<const std::byte*> terms;
  for (const local_step& step : round.steps) {
    const std::span<const block_range> sources = layout.sched.sources(step);
    const chunk whole = layout.locate({buffer_kind::output, step.result.first, 1}, steps.segment, steps.rail());
    for (std::size_t done = 0; done < whole.count; done += elements_between_polls) {
      const std::size_t count = std::min(elements_between_polls, whole.count - done);
      const auto at = [&](block_range range) {
        return steps.locate(range, steps.segment).data + layout.bytes_in(range, done);
      };
      if (step.result.in == buffer_kind::encoded) {
        terms.clear();
        for (const block_range& term : sources.subspan(1)) terms.push_back(at(term));
        const std::size_t first = (static_cast<std::size_t>(whole.data - args.out) / sizeof(float)) + done;
        cpu::encode({args.codec, at(sources[0]), terms, args.residual != nullptr ? args.residual + first : nullptr,
                     at(step.result), count});
      } else {
        cpu::decode(
            {args.codec, at(sources[0]), at(step.result), count, args.averages ? layout.participants.ranks() : 1});
      }
      poll();
    }
  }
}

}  // namespace rondo::detail
