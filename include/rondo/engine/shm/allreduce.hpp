// The window collectives for ordinary buffers, which pass through the slots a piece at a time.
#pragma once

#include <algorithm>
#include <rondo/core/coll_args.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/engine/shm/workspace.hpp>
#include <span>

namespace rondo::detail {

// Part `index` of a vector that is cut into parts of `length` elements, of which the last are short or empty.
struct slice {
  slice(const coll_args& task, std::size_t length, std::size_t index)
      : count{std::min(length, task.count - std::min(task.count, index * length))},
        offset{std::min(task.count, index * length) * task.element_size},
        bytes{count * task.element_size} {}

  std::size_t count, offset, bytes;
};

// One step in which every rank posts `bytes` and collects everyone's. The caller finishes the step that it returns.
inline std::uint64_t exchange(shm_workspace& w, const std::byte* mine, std::size_t bytes, std::span<operand> posts) {
  const std::uint64_t step = w.begin();
  w.writer.copy(w.reserve(step, bytes), mine, bytes);
  w.post(step);
  w.warm(step + 1, bytes);
  for (int rank = 0; rank < w.size(); ++rank)
    posts[static_cast<std::size_t>(rank)].data = rank == w.rank() ? mine : w.collect(rank, step, bytes);
  w.infer_all_done(step - 1);
  return step;
}

// One-shot: every rank posts its input and folds everyone's. One wait, and n-1 vectors read.
inline void one_shot_allreduce(shm_workspace& w, const coll_args& task, std::span<operand> sources) {
  const std::size_t length = task.bytes() <= w.capacity() ? task.count : w.capacity() / task.element_size;
  std::size_t first = 0;
  do {
    const std::size_t count = std::min(length, task.count - first);
    const std::size_t offset = first * task.element_size;
    const std::uint64_t step = exchange(w, task.in + offset, count * task.element_size, sources);
    task.fold({.sources = sources, .out = task.out + offset, .count = count, .ranks = w.size()});
    w.finish(step);
    first += count;
  } while (first < task.count);
}

// Two-shot: a piece has one slice for each rank. Two waits, and 2(n-1)/n of the vector read.
//
//   post      my slot gets my input's slices for the others
//   fold      I reduce my slice from everyone's slots, and write the result over what I have read in each
//   gather    I copy the others' results from my own slot
//
// So whoever writes a line has just read it, and owns it. Writing to a line that another core has read would cost a
// further trip, and up to three times the time. The three stages work on three consecutive pieces, so that what a rank
// waits for was begun a stage ago. In a reduce, only the root gets results.
inline void two_shot_reduction(shm_workspace& w, const coll_args& task, std::span<operand> sources) {
  const auto n = static_cast<std::size_t>(w.size());
  const auto me = static_cast<std::size_t>(w.rank());
  const std::size_t wanted = std::clamp<std::size_t>(round_up(task.bytes() / n / 2, page_size), 8 << 10, 128 << 10);
  const std::size_t room = std::min(wanted, w.capacity() / n / cache_line * cache_line);
  const std::size_t length =
      std::clamp<std::size_t>(divide_up(task.count, n), 1, std::max<std::size_t>(room / task.element_size, 1));
  const std::size_t stride = round_up(length * task.element_size, cache_line);
  const std::size_t pieces = std::max<std::size_t>(divide_up(task.count, length * n), 1);
  const std::uint64_t first = w.begin(pieces);
  const auto slice_of = [&](std::size_t piece, std::size_t rank) { return slice{task, length, (piece * n) + rank}; };
  const auto each_peer = [&](auto visit) {
    for (std::size_t peer = me + 1; peer != me + n; ++peer) visit(peer < n ? peer : peer - n);
  };

  const auto cell = [&](std::size_t owner, std::size_t piece, std::size_t rank) {
    return w.payload(static_cast<int>(owner), first + piece, w.capacity()) + (rank * stride);
  };

  const auto post = [&](std::size_t piece) {
    w.reserve(first + piece, w.capacity());
    each_peer([&](std::size_t peer) {
      const slice s = slice_of(piece, peer);
      if (task.out == nullptr) return w.writer.copy(cell(me, piece, peer), task.in + s.offset, s.bytes);  // no reply
      cpu::copy(cell(me, piece, peer), task.in + s.offset, s.bytes);
    });
    w.post(first + piece);
  };
  const auto fold = [&](std::size_t piece) {
    const slice s = slice_of(piece, me);
    sources[me].data = task.in + s.offset;
    each_peer([&](std::size_t peer) {
      sources[peer].data = w.collect(static_cast<int>(peer), first + piece, w.capacity()) + (me * stride);
    });
    const bool for_all = task.kind == collective::allreduce;
    std::byte* const result =
        task.out != nullptr ? task.out + s.offset : cell(static_cast<std::size_t>(task.root), piece, me);
    std::byte* const mirror = for_all ? cell((me + 1) % n, piece, me) : nullptr;
    task.fold({.sources = sources, .out = result, .mirror = mirror, .count = s.count, .ranks = w.size()});
    each_peer([&](std::size_t peer) {
      if (for_all && cell(peer, piece, me) != mirror) cpu::copy(cell(peer, piece, me), result, s.bytes);
    });
    w.post_folded(first + piece);
  };
  const auto gather = [&](std::size_t piece) {
    each_peer([&](std::size_t peer) {
      if (task.out == nullptr) return;
      const slice s = slice_of(piece, peer);
      w.await_folded(static_cast<int>(peer), first + piece);
      cpu::copy(task.out + s.offset, cell(me, piece, peer), s.bytes);
    });
    w.finish(first + piece);
  };

  for (std::size_t i = 0; i < pieces + 2; ++i) {
    if (i < pieces) post(i);
    if (i >= 1 && i <= pieces) fold(i - 1);
    if (i >= 2) gather(i - 2);
  }
  w.infer_all_done(first - 1);
}

// Broadcast: the root fills slot after slot, a chunk at a time, and the others copy out right behind it. The root
// returns when it has written everything.
inline void send_slot(shm_workspace& w, std::uint64_t step, const std::byte* from, std::size_t bytes,
                      std::size_t chunk) {
  std::byte* const slot = w.reserve(step, bytes);
  std::size_t done = std::min(chunk, bytes);
  w.writer.copy(slot, from, done);
  if (done < bytes) w.post_filled(step, done);
  w.post(step);
  while (done < bytes) {
    const std::size_t more = std::min(chunk, bytes - done);
    w.writer.copy(slot + done, from + done, more);
    w.post_filled(step, done += more);
  }
}

inline void receive_slot(shm_workspace& w, int root, std::uint64_t step, std::byte* to, std::size_t bytes,
                         std::size_t chunk) {
  const std::byte* const slot = w.collect(root, step, bytes);
  std::size_t done = std::min(chunk, bytes);
  cpu::copy(to, slot, done);
  while (done < bytes) {
    const std::size_t filled = std::min(bytes, w.await_filled(root, step, done + 1));
    cpu::copy(to + done, slot + done, filled - done);
    done = filled;
  }
  w.infer_done(root, step - 1);
}

inline void staged_broadcast(shm_workspace& w, const coll_args& task, int root) {
  const std::size_t total = task.bytes();
  const std::size_t chunk = std::clamp<std::size_t>(round_up(total / 4, page_size), 8 << 10, 64 << 10);
  std::size_t offset = 0;
  do {
    const std::size_t bytes = std::min(w.capacity(), total - offset);
    const std::uint64_t step = w.begin();
    if (w.rank() == root) {
      send_slot(w, step, task.out + offset, bytes, chunk);
    } else {
      if (bytes == total) w.warm(step + 1, bytes);
      receive_slot(w, root, step, task.out + offset, bytes, chunk);
    }
    w.finish(step);
    offset += bytes;
  } while (offset < total);
}

}  // namespace rondo::detail
