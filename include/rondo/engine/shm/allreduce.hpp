// The allreduce and the reduce of small vectors in shared memory: in one shot, or on a large host up a tree.
#pragma once

#include <algorithm>
#include <array>
#include <rondo/core/coll_args.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/engine/shm/single_pass.hpp>
#include <rondo/topology/locality_groups.hpp>
#include <span>

namespace rondo::detail {

// One-shot: every rank posts its input and folds everyone's. One wait, and n-1 vectors read.
inline void one_shot_allreduce(shm_workspace& shm, const coll_args& args, std::span<operand> sources) {
  const std::size_t length = args.bytes() <= shm.capacity() ? args.count : shm.capacity() / args.element_size;
  std::size_t first = 0;
  do {
    const std::size_t count = std::min(length, args.count - first);
    const std::size_t offset = first * args.element_size;
    const std::uint64_t step = post_and_collect(shm, args.in + offset, count * args.element_size, sources);
    args.fold({.sources = sources, .out = args.out + offset, .count = count, .ranks = shm.size()});
    shm.finish(step);
    first += count;
  } while (first < args.count);
}

// Up a tree: two or three lines are read for each rank, where one-shot reads n-1. It serves as a barrier too.
//
//   spans 1, 4, 16    0 <-- 1 2 3     4 <-- 5 6 7     8 <-- 9        first each block of 4 is folded,
//                     0 <------------ 4 ------------- 8              then each of 16, and rank 0 posts the result
//
// A block is a power of two of ranks, so it is a subtree of the canonical order. `scratch` holds one partial result.
inline void tree_reduction(shm_workspace& shm, const coll_args& args, std::span<const int> spans, std::byte* scratch) {
  const int me = shm.rank();
  const int n = shm.size();
  const std::size_t bytes = args.count * args.fold.partial_size;
  const std::uint64_t step = shm.begin();
  std::byte* const slot = shm.reserve(step, bytes);
  operand mine{args.in};
  std::array<operand, max_tree_fan_in> sources;
  for (std::size_t level = 0; level + 1 < spans.size() && me % spans[level + 1] == 0; ++level) {
    std::size_t count = 0;
    sources[count++] = mine;
    for (int child = me + spans[level]; child < std::min(n, me + spans[level + 1]); child += spans[level])
      sources[count++] = {shm.collect(child, step, bytes), level != 0 && child + 1 < n};
    if (count == 1 || bytes == 0) continue;
    const bool is_final = spans[level + 1] >= n;
    mine = {is_final ? slot : scratch, !is_final};
    args.fold({.sources = std::span{sources}.first(count),
               .out = is_final ? slot : scratch,
               .count = args.count,
               .ranks = n,
               .partial = !is_final});
  }
  if (me != 0) cpu::copy(slot, mine.data, mine.partial ? bytes : args.bytes());
  shm.post(step);
  const std::byte* const result = me == 0 ? slot : shm.collect(0, step, bytes);
  if (args.out != nullptr) cpu::copy(args.out, result, args.bytes());
  shm.infer_all_done(step - 1);
  shm.finish(step);
}

}  // namespace rondo::detail
