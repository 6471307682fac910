// The two-shot kernel's path for buffers from `allocate`, which every rank of the island has mapped. A rank reads its
// peers' buffers where they lie, and writes only its own. So a peer of a rank that has failed can do that rank no harm.
//
//   agree   each rank tells the others which arrays its buffers lie in, and where
//   fold    it folds its slice from all inputs
//   gather  it copies the others' results, or their inputs in a call of one step
//   finish  it waits until nobody reads its buffers any more
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/device/gpu/fold_kernels.hpp>
#include <rondo/device/gpu/peer_channel.hpp>

namespace rondo::detail::gpu {

// By rank, in shared memory.
struct peer_sources {
  array<const std::byte*, max_peers> input;   // the range that it would scatter to this rank
  array<const std::byte*, max_peers> result;  // the slice that it folds
};

// Takes one step. Returns the same on all ranks, unless it clears `ok`.
template <class V>
RONDO_ON_GPU bool agree_on_zero_copy(const two_shot_args& args, channel<V>& ch, bool& ok) {
  const device_comm& comm = args.comm;
  const zero_copy_args& own = args.zero_copy;
  const peer_pattern& pattern = args.pattern;

  // The root of a broadcast has no result to write, so its input serves.
  const std::byte* const result =
      pattern.result.data != nullptr ? pattern.result.data : pattern.scatter.at[comm.rank].data;
  ch.begin_step();
  RONDO_ROLLED
  for (unsigned peer = 0; peer < comm.size && V::thread() == 0; ++peer) {
    V::write(ch.slot(peer, comm.rank), pack{own.arrays, 0});
    V::write(ch.slot(peer, comm.rank) + 1,
             pack{address_of(pattern.scatter.at[peer].data) - address_of(own.inputs.at[comm.rank]),
                  address_of(result) - address_of(own.outputs.at[comm.rank])});
  }
  ok = ch.exchange();
  if (!ok) return false;

  auto& sources = V::template shared<peer_sources>();
  bool differs = own.arrays == 0;
  RONDO_ROLLED
  for (unsigned peer = 0; peer < comm.size && V::thread() == 0; ++peer) {
    differs |= V::template read<pack>(ch.slot(comm.rank, peer)).low != own.arrays;
    const auto offsets = V::template read<pack>(ch.slot(comm.rank, peer) + 1);
    sources.input.at[peer] = bit_cast<const std::byte*>(address_of(own.inputs.at[peer]) + offsets.low);
    sources.result.at[peer] = bit_cast<const std::byte*>(address_of(own.outputs.at[peer]) + offsets.high);
  }
  return !V::barrier_any(differs);
}

template <class V, class Rule>
RONDO_ON_GPU bool run_zero_copy(const two_shot_args& args, channel<V>& ch) {
  const peer_pattern& pattern = args.pattern;
  const peer_sources& sources = V::template shared<peer_sources>();
  const std::size_t own_offset = V::thread() * sizeof(pack);
  const std::size_t stride = V::threads() * sizeof(pack);
  const auto end_of = [&](std::size_t first, const byte_range& range) {
    if (range.data == nullptr) return std::size_t{0};
    const std::size_t end = first + ch.chunk_bytes();
    return end < range.bytes ? end : range.bytes;
  };

  const auto fold = [&](std::size_t first) {
    const std::size_t end = end_of(first, pattern.result);
    RONDO_ROLLED
    for (std::size_t at = first + own_offset; at < end; at += stride) {
      const unsigned bytes = bytes_in_pack(at, end);
      typename Rule::lanes result = fold_packs<Rule, max_peers>(pattern.sources, [&](unsigned source) {
        return read_some<V>(sources.input.at[pattern.first_source + source] + at, bytes);
      });
      Rule::divide(result, args.comm.divisor);
      write_some<V>(pattern.result.data + at, bytes, Rule::close(result));
    }
    return true;
  };
  if (!ch.for_each_chunk(fold) || (pattern.two_steps && !ch.next_exchange())) return false;

  const auto gather = [&](std::size_t first) {
    RONDO_ROLLED
    for (unsigned turn = 0; turn < args.comm.size; ++turn) {
      const unsigned peer = V::uniform(ch.peer_in_turn(turn));
      const std::byte* const from = pattern.two_steps ? sources.result.at[peer] : sources.input.at[peer];
      std::byte* const to = pattern.gather.at[peer].data;
      const std::size_t end = from == to ? 0 : end_of(first, pattern.gather.at[peer]);
      move_packs<V>(
          first + own_offset, stride, end,
          [&](std::size_t at) { return read_some<V>(from + at, bytes_in_pack(at, end)); },
          [&](std::size_t at, pack value) { write_some<V>(to + at, bytes_in_pack(at, end), value); });
    }
    return true;
  };
  if (ch.for_each_chunk(gather) && ch.next_exchange()) return true;

  // The program is about to get its buffers back, while a slow peer may still read them.
  ch.withdraw_flags();
  return false;
}

}  // namespace rondo::detail::gpu
