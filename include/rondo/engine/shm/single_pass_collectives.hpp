// The shared-memory collectives that are one `shm_exchange`: each byte is copied into shared memory once, unless it
// lies there already, and out once for each reader.
#pragma once

#include <algorithm>
#include <cstring>
#include <rondo/engine/shm/single_pass.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail {

// In alltoallv and scatterv the senders first show their counts, which the receivers check. Returns the longest share
// of all.
inline std::size_t agree_on_longest_share(shm_workspace& shm, const coll_args& args) {
  using word = std::uint64_t;  // for each share, and then for the longest
  const collective_traits& is = traits_of(args.kind);
  const auto place = [](int index) { return static_cast<std::size_t>(index) * sizeof(word); };
  const std::uint64_t step = shm.begin();
  if (is.reads(shm.rank() == args.root)) {
    std::byte* const table = shm.reserve(step, place(shm.size() + 1));
    for (int peer = 0; peer <= shm.size(); ++peer) {
      const word count = peer < shm.size() ? args.input(peer).count : args.count;
      std::memcpy(table + place(peer), &count, sizeof count);
    }
    shm.post(step);
  }
  word longest = args.count;
  for (int peer = 0; peer < shm.size(); ++peer) {
    if (peer == shm.rank() || !is.reads(peer == args.root)) continue;
    const std::byte* const table = shm.collect(peer, step, place(shm.size() + 1));
    word sent = 0;
    word their_longest = 0;
    std::memcpy(&sent, table + place(shm.rank()), sizeof sent);
    std::memcpy(&their_longest, table + place(shm.size()), sizeof their_longest);
    if (const std::size_t expected = args.output(peer).count; sent != expected)
      shm.waiter().throw_count_mismatch(peer, sent, expected);
    longest = std::max(longest, their_longest);
  }
  shm.finish(step);
  return longest;
}

// What this rank writes into a cell of its row. Its share for itself never enters shared memory.
inline chunk input_for_cell(const shm_workspace& shm, const coll_args& args, std::size_t cell) {
  if (!traits_of(args.kind).all_in) return args.input(shm.rank());
  return std::cmp_equal(cell, shm.rank()) ? chunk{} : args.input(static_cast<int>(cell));
}

inline bool should_stream_output(const shm_workspace& shm, const coll_args& args) {
  const std::size_t shares = traits_of(args.kind).all_out ? static_cast<std::size_t>(shm.size()) : 1;
  return args.in != args.out && args.bytes() * shares >= min_streamed_output_bytes;
}

// allgather, gather and scatter.
inline void move_by_exchange(shm_workspace& shm, const coll_args& args) {
  const collective_traits& is = traits_of(args.kind);
  const int me = shm.rank();
  const bool at_root = me == args.root;
  const std::size_t longest = args.pairwise ? agree_on_longest_share(shm, args) : args.count;
  shm_exchange pass{shm, is.all_in ? static_cast<std::size_t>(shm.size()) : 1, longest, 1};
  pass.streams_output = should_stream_output(shm, args);
  const auto copy_from = [&](int peer) {
    const std::byte* const from = peer == me ? pass.chunk_of(args.input(me)).data
                                             : pass.collect(peer, is.all_in ? static_cast<std::size_t>(me) : 0);
    pass.copy(from, args.output(is.all_out ? peer : me));
  };
  pass.run(
      is.root == root_role::none || at_root == (is.root == root_role::from),
      [&](std::size_t cell) { return input_for_cell(shm, args, cell); },
      [&] {
        if (is.root == root_role::from) {
          copy_from(args.root);
        } else if (is.writes(at_root)) {
          for (int peer = me; peer < me + shm.size(); ++peer) copy_from(peer < shm.size() ? peer : peer - shm.size());
        }
      });
}

// On a large host a row has no room for a useful chunk of every share. So there the ranks form blocks, which exchange
// in pairs: in round k, block b with block k - b. That works in place, since a pair swaps its shares at once.
inline void alltoall_by_exchange(shm_workspace& shm, const coll_args& args) {
  const auto n = static_cast<std::size_t>(shm.size());
  const auto me = static_cast<std::size_t>(shm.rank());
  const std::size_t longest = args.pairwise ? agree_on_longest_share(shm, args) : args.count;
  const std::size_t width = longest * n <= shm.capacity() ? n : std::min(n, shm.capacity() / page_size);
  const std::size_t blocks = width == n ? 1 : divide_up(n, width);
  const std::size_t own_block = width == n ? 0 : me / width;
  for (std::size_t round = 0; round < blocks; ++round) {
    const std::size_t first = (round >= own_block ? round - own_block : round + blocks - own_block) * width;
    const std::size_t peers = std::min(width, n - first);
    const std::size_t own_cell = me - (own_block * width);
    shm_exchange pass{shm, width, longest, 1};
    pass.streams_output = should_stream_output(shm, args);
    pass.overwrites_input = args.in == args.out;
    pass.run(
        true, [&](std::size_t cell) { return cell < peers ? input_for_cell(shm, args, first + cell) : chunk{}; },
        [&] {
          for (std::size_t i = 0, at = own_cell < peers ? own_cell : 0; i < peers;
               ++i, at = at + 1 < peers ? at + 1 : 0) {
            const auto peer = static_cast<int>(first + at);
            pass.copy(first + at == me ? pass.chunk_of(args.input(peer)).data : pass.collect(peer, own_cell),
                      args.output(peer));
          }
        });
  }
}

// reduce_scatter, scan, exscan and small reduces: a rank folds one column, over as many ranks as its result covers.
inline void reduce_by_exchange(shm_workspace& shm, const coll_args& args, std::span<operand> sources) {
  const int me = shm.rank();
  const bool scatters = args.kind == collective::reduce_scatter;
  const bool rooted = args.kind == collective::reduce;
  int ranks = rooted && me != args.root ? 0 : shm.size();
  if (!scatters && !rooted) ranks = args.kind == collective::scan ? me + 1 : me;
  const bool has_readers = scatters || me != (rooted ? args.root : shm.size() - 1);
  shm_exchange pass{shm, scatters ? sources.size() : 1, args.count, args.element_size};
  pass.overwrites_input = !scatters && args.in == args.out;
  pass.run(
      has_readers, [&](std::size_t cell) { return input_for_cell(shm, args, cell); },
      [&] {
        for (int peer = 0; peer < ranks; ++peer)
          sources[static_cast<std::size_t>(peer)].data =
              peer == me ? pass.chunk_of(args.input(me)).data
                         : pass.collect(peer, scatters ? static_cast<std::size_t>(me) : 0);
        if (ranks == 1) pass.copy(sources[0].data, args.output(me));
        if (const chunk result = pass.chunk_of(args.output(me)); ranks > 1)
          args.fold({.sources = sources.first(static_cast<std::size_t>(ranks)),
                     .out = result.data,
                     .count = result.count,
                     .ranks = ranks});
      });
}

}  // namespace rondo::detail
