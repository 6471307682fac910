// The window collectives that are one relay: each byte is copied into the window once, and out once for each reader.
#pragma once

#include <algorithm>
#include <cstring>
#include <rondo/engine/shm/allreduce.hpp>
#include <rondo/engine/shm/exchange.hpp>
#include <span>
#include <vector>

namespace rondo::detail {

// In alltoallv, ranks first show each other their counts. Returns the longest share of all.
inline std::size_t compare_shares(shm_workspace& w, const coll_args& task, std::span<operand> tables) {
  std::vector<std::uint64_t> counts;
  counts.reserve(tables.size() + 1);
  for (int peer = 0; peer < w.size(); ++peer) counts.push_back(task.input(peer).count);
  counts.push_back(task.count);
  const std::span<const std::byte> mine = std::as_bytes(std::span{counts});
  const std::uint64_t step = exchange(w, mine.data(), mine.size(), tables);
  std::uint64_t longest = 0;
  for (int peer = 0; const operand table : tables) {
    const auto entry = [&](int index) {
      std::uint64_t count = 0;
      std::memcpy(&count, table.data + (static_cast<std::size_t>(index) * sizeof count), sizeof count);
      return count;
    };
    if (const std::size_t expected = task.output(peer).count; entry(w.rank()) != expected)
      w.waiter().throw_count_mismatch(peer, entry(w.rank()), expected);
    longest = std::max(longest, entry(w.size()));
    ++peer;
  }
  w.finish(step);
  return longest;
}

// A rank's own share never enters the window.
inline chunk share_for(const shm_workspace& w, const coll_args& task, std::size_t cell) {
  if (!traits_of(task.kind).all_in) return task.input(w.rank());
  return std::cmp_equal(cell, w.rank()) ? chunk{} : task.input(static_cast<int>(cell));
}

inline constexpr std::size_t larger_than_caches = 16 << 20;

// allgather, gather, scatter and alltoall.
inline void relayed_move(shm_workspace& w, const coll_args& task, std::span<operand> room) {
  const collective_traits& is = traits_of(task.kind);
  const int me = w.rank();
  const bool at_root = me == task.root;
  shm_exchange pass{w, is.all_in ? room.size() : 1, task.pairwise() ? compare_shares(w, task, room) : task.count, 1};
  pass.past_caches = task.in != task.out && task.bytes() * (is.all_out ? room.size() : 1) >= larger_than_caches;
  const auto take = [&](int peer) {
    const std::byte* const from = peer == me ? pass.chunk_of(task.input(me)).data
                                             : pass.collect(peer, is.all_in ? static_cast<std::size_t>(me) : 0);
    pass.copy(from, task.output(is.all_out ? peer : me));
  };
  pass.run(
      is.root == root_role::none || at_root == (is.root == root_role::from),
      [&](std::size_t cell) { return share_for(w, task, cell); },
      [&] {
        if (is.root == root_role::from) return take(task.root);
        for (int i = 0; i < w.size() && is.writes(at_root); ++i) take(me + i < w.size() ? me + i : me + i - w.size());
      });
}

// reduce_scatter, scan, exscan and small reduces: a rank folds one column, as far down as it needs.
inline void relayed_reduction(shm_workspace& w, const coll_args& task, std::span<operand> sources) {
  const int me = w.rank();
  const bool scatters = task.kind == collective::reduce_scatter;
  const bool rooted = task.kind == collective::reduce;
  int ranks = rooted && me != task.root ? 0 : w.size();
  if (!scatters && !rooted) ranks = task.kind == collective::scan ? me + 1 : me;
  shm_exchange pass{w, scatters ? sources.size() : 1, task.count, task.element_size};
  pass.run(
      scatters || me != (rooted ? task.root : w.size() - 1), [&](std::size_t cell) { return share_for(w, task, cell); },
      [&] {
        for (int peer = 0; peer < ranks; ++peer)
          sources[static_cast<std::size_t>(peer)].data =
              peer == me ? pass.chunk_of(task.input(me)).data
                         : pass.collect(peer, scatters ? static_cast<std::size_t>(me) : 0);
        if (ranks == 1) pass.copy(sources[0].data, task.output(me));
        if (const chunk result = pass.chunk_of(task.output(me)); ranks > 1)
          task.fold({.sources = sources.first(static_cast<std::size_t>(ranks)),
                     .out = result.data,
                     .count = result.count,
                     .ranks = ranks});
      });
}

}  // namespace rondo::detail
