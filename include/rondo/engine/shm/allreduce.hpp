// One-shot and two-shot allreduce in shared memory, for ordinary buffers, which pass through the slots a chunk at a
// time.
#pragma once

#include <algorithm>
#include <rondo/core/coll_args.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/engine/shm/single_pass.hpp>
#include <span>

namespace rondo::detail {

// Part `index` of a vector that is cut into parts of `length` elements, of which the last are short or empty.
struct vector_slice {
  vector_slice(const coll_args& args, std::size_t length, std::size_t index)
      : count{std::min(length, args.count - std::min(args.count, index * length))},
        offset{std::min(args.count, index * length) * args.element_size},
        bytes{count * args.element_size} {}

  std::size_t count, offset, bytes;
};

// One-shot: every rank posts its input and folds everyone's. One wait, and n-1 vectors read.
inline void one_shot_allreduce(shm_workspace& shm, const coll_args& args, std::span<operand> sources) {
  const std::size_t length =
      args.bytes() <= shm_layout::capacity ? args.count : shm_layout::capacity / args.element_size;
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

// Two-shot allreduce or reduce: each chunk has one slice for each rank. Two waits, and 2(n-1)/n of the vector read.
//
//   post      a rank writes the others' slices of its input into its own slot
//   fold      it reduces its slice from everyone's slots, and writes the result over what it has read in each
//   gather    it copies the others' results from its own slot
//
// So whoever writes a line has just read it, and owns it. Writing to a line that another core has read would cost a
// further transfer, and up to three times the time. The three phases work on three consecutive chunks, so that what a
// rank waits for was begun a phase ago. In a reduce, only the root gets results.
inline void two_shot_reduction(shm_workspace& shm, const coll_args& args, std::span<operand> sources) {
  constexpr std::size_t capacity = shm_layout::capacity;
  const auto n = static_cast<std::size_t>(shm.size());
  const auto me = static_cast<std::size_t>(shm.rank());
  const std::size_t wanted = std::clamp<std::size_t>(round_up(args.bytes() / n / 2, page_size), 8 << 10, 128 << 10);
  const std::size_t slice_bytes = std::min(wanted, capacity / n / cache_line * cache_line);
  const std::size_t length =
      std::clamp<std::size_t>(divide_up(args.count, n), 1, std::max<std::size_t>(slice_bytes / args.element_size, 1));
  const std::size_t stride = round_up(length * args.element_size, cache_line);
  const std::size_t chunks = std::max<std::size_t>(divide_up(args.count, length * n), 1);
  const std::uint64_t first_step = shm.begin(chunks);

  // In the following, `index` is that of a chunk.
  const auto slice_of = [&](std::size_t index, std::size_t rank) {
    return vector_slice{args, length, (index * n) + rank};
  };
  const auto each_peer = [&](auto visit) {
    for (std::size_t peer = me + 1; peer != me + n; ++peer) visit(peer < n ? peer : peer - n);
  };
  const auto cell = [&](std::size_t owner, std::size_t index, std::size_t rank) {
    return shm.payload(static_cast<int>(owner), first_step + index, capacity) + (rank * stride);
  };

  const auto post = [&](std::size_t index) {
    shm.reserve(first_step + index, capacity);
    each_peer([&](std::size_t peer) {
      const vector_slice slice = slice_of(index, peer);
      // A rank that gets no results has not read these lines back, so it does not own them.
      if (args.out == nullptr) {
        shm.writer.copy(cell(me, index, peer), args.in + slice.offset, slice.bytes);
      } else {
        cpu::copy(cell(me, index, peer), args.in + slice.offset, slice.bytes);
      }
    });
    shm.post(first_step + index);
  };
  const auto fold = [&](std::size_t index) {
    const vector_slice slice = slice_of(index, me);
    sources[me].data = args.in + slice.offset;
    each_peer([&](std::size_t peer) {
      sources[peer].data = shm.collect(static_cast<int>(peer), first_step + index, capacity) + (me * stride);
    });
    const bool for_all = args.kind == collective::allreduce;
    std::byte* const result =
        args.out != nullptr ? args.out + slice.offset : cell(static_cast<std::size_t>(args.root), index, me);
    std::byte* const mirror = for_all ? cell((me + 1) % n, index, me) : nullptr;
    args.fold({.sources = sources, .out = result, .mirror = mirror, .count = slice.count, .ranks = shm.size()});
    each_peer([&](std::size_t peer) {
      if (for_all && cell(peer, index, me) != mirror) cpu::copy(cell(peer, index, me), result, slice.bytes);
    });
    shm.post_folded(first_step + index);
  };
  const auto gather = [&](std::size_t index) {
    each_peer([&](std::size_t peer) {
      if (args.out == nullptr) return;
      const vector_slice slice = slice_of(index, peer);
      shm.await_folded(static_cast<int>(peer), first_step + index);
      cpu::copy(args.out + slice.offset, cell(me, index, peer), slice.bytes);
    });
    shm.finish(first_step + index);
  };

  for (std::size_t i = 0; i < chunks + 2; ++i) {
    if (i < chunks) post(i);
    if (i >= 1 && i <= chunks) fold(i - 1);
    if (i >= 2) gather(i - 2);
  }
  shm.infer_all_done(first_step - 1);
}

}  // namespace rondo::detail
