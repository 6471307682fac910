// Broadcast in shared memory. The root fills slot after slot, a chunk at a time, and the others copy out right behind
// it. The root returns when it has written everything, without waiting for its readers.
//
// A root whose buffer lies in the shared heap posts a reference instead, and waits while the others copy from there.
#pragma once

#include <algorithm>
#include <rondo/core/coll_args.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/engine/shm/workspace.hpp>

namespace rondo::detail {

inline constexpr std::size_t min_broadcast_chunk_bytes = 8 << 10;

// A long output is written with non-temporal stores, except for this much at its end, which fits the caches.
inline constexpr std::size_t cached_tail_bytes = min_streamed_output_bytes / 2;

inline void write_slot(shm_workspace& shm, std::uint64_t step, const std::byte* from, std::size_t bytes,
                       std::size_t chunk_bytes) {
  std::byte* const slot = shm.reserve(step, bytes);
  std::size_t done = std::min(chunk_bytes, bytes);
  shm.writer.copy(slot, from, done);
  if (done < bytes) shm.post_filled(step, done);
  if (bytes > shm_layout::inline_bytes) shm.attach(step, {});
  shm.post(step);
  while (done < bytes) {
    const std::size_t more = std::min(chunk_bytes, bytes - done);
    shm.writer.copy(slot + done, from + done, more);
    done += more;
    shm.post_filled(step, done);
  }
}

inline void read_slot(shm_workspace& shm, int root, std::uint64_t step, std::byte* to, std::size_t bytes,
                      std::size_t chunk_bytes, bool streams) {
  const auto copy = streams ? cpu::copy_nontemporal : cpu::copy;
  const std::byte* const slot = shm.collect(root, step, bytes);
  std::size_t done = std::min(chunk_bytes, bytes);
  copy(to, slot, done);
  while (done < bytes) {
    const std::size_t filled = std::min(bytes, shm.await_filled(root, step, done + 1));
    copy(to + done, slot + done, filled - done);
    done = filled;
  }
  shm.infer_done(root, step - 1);
}

// Calls `copy(offset, bytes)` for each tile of a range. A tile stays in the first-level cache while it goes to many
// ranks.
inline void for_each_tile(const shm_workspace& shm, std::size_t first, std::size_t end, std::size_t tile_bytes,
                          auto copy) {
  for (std::size_t at = first; at < end; at += tile_bytes) {
    copy(at, std::min(tile_bytes, end - at));
    shm.waiter().comm.calls.advances.bump();
  }
}

inline void post_reference(shm_workspace& shm, std::uint64_t step, os::heap_location place) {
  shm.reserve(step, 0);
  shm.attach(step, {&place, 1});
  shm.post(step);
}

// All ranks, the root too, share the copying to the buffers that they may write to. Rank r takes slice r of each.
inline void write_own_slice(shm_workspace& shm, std::uint64_t step, const coll_args& args, int root,
                            const std::byte* source, bool takes_writes) {
  for (int peer = 0; shm_workspace::referenced_buffers & known : shm.peers) {
    if (peer != shm.rank()) shm.collect(peer, step, 0);
    known.out = peer == shm.rank() ? peer_buffer{args.out, takes_writes} : shm.reference(peer, step, 0);
    known.out.writable &= peer != root;
    ++peer;
  }
  const std::size_t length = round_up(divide_up(args.bytes(), shm.peers.size()), cache_line);
  const std::size_t first = length * static_cast<std::size_t>(shm.rank());
  for_each_tile(shm, first, std::min(args.bytes(), first + length), 16 << 10, [&](std::size_t at, std::size_t bytes) {
    for (const shm_workspace::referenced_buffers& known : shm.peers)
      if (known.out.writable) cpu::copy(known.out.data + at, source + at, bytes);
  });
}

// `own` is where this rank's buffer lies. If the root's is one that peers may write to, the others probably have such
// buffers too, so all say where those are.
inline void broadcast_by_reference(shm_workspace& shm, std::uint64_t step, const coll_args& args, int root,
                                   os::heap_location own) {
  const bool at_root = shm.rank() == root;
  const peer_buffer source = at_root ? peer_buffer{args.out, own.writable != 0} : shm.reference(root, step, 0);
  const bool takes_writes = !at_root && source.writable && own.writable != 0;
  write_permit permit{shm, takes_writes ? own : os::heap_location{}, args.out, args.bytes()};
  if (at_root || source.writable) post_reference(shm, step, at_root || takes_writes ? own : os::heap_location{});
  if (source.writable) write_own_slice(shm, step, args, root, source.data, takes_writes);
  if (!at_root && !takes_writes) {
    for_each_tile(shm, 0, args.bytes(), 1 << 20, [&](std::size_t at, std::size_t bytes) {
      if (args.bytes() >= min_streamed_output_bytes)
        return cpu::copy_nontemporal(args.out + at, source.data + at, bytes);
      shm.output_writer.copy(args.out + at, source.data + at, bytes);
    });
    shm.require_none_revoked();
  }
  shm.finish(step);
  if (at_root || takes_writes) shm.await_done(step);
  permit.writers_have_finished();
  if (takes_writes) shm.require_none_revoked();
}

[[gnu::noinline]] inline void broadcast_in_chunks(shm_workspace& shm, const coll_args& args, int root) {
  const std::size_t total = args.bytes();
  const std::size_t chunk_bytes =
      std::clamp<std::size_t>(round_up(total / 4, page_size), min_broadcast_chunk_bytes, 64 << 10);
  os::heap_location own = shm.heap().find(args.out, total);
  if (own.writable == 0 && total < shm_layout::min_fetched_bytes) own = {};
  std::size_t offset = 0;
  do {
    const std::size_t bytes = std::min(shm.capacity(), total - offset);
    const std::uint64_t step = shm.begin();
    if (shm.rank() == root) {
      if (own) return broadcast_by_reference(shm, step, args, root, own);
      write_slot(shm, step, args.out + offset, bytes, chunk_bytes);
    } else {
      if (bytes == total && !own) shm.prefetch_slot(step + 1, bytes);
      shm.collect(root, step, bytes);
      if (offset == 0 && shm.has_references(root, step)) return broadcast_by_reference(shm, step, args, root, own);
      const bool streams = total >= min_streamed_output_bytes && total - offset > cached_tail_bytes;
      read_slot(shm, root, step, args.out + offset, bytes, chunk_bytes, streams);
    }
    shm.finish(step);
    offset += bytes;
  } while (offset < total);
}

[[gnu::always_inline]] inline void broadcast_one_chunk(shm_workspace& shm, std::byte* data, std::size_t bytes,
                                                       int root) {
  const std::uint64_t step = shm.begin();
  if (shm.rank() == root) {
    shm.writer.copy(shm.reserve(step, bytes), data, bytes);
    shm.post(step);
  } else {
    shm.prefetch_slot(step + 1, bytes);
    cpu::copy(data, shm.collect(root, step, bytes), bytes);
    shm.infer_done(root, step - 1);
  }
  shm.finish(step);
}

[[gnu::noinline]] inline void broadcast_rotated(shm_workspace& shm, const coll_args& args, int root) {
  if (args.bytes() >= shm_layout::min_referenced_bytes) return broadcast_in_chunks(shm, args, root);
  broadcast_one_chunk(shm, args.out, args.bytes(), root);
}

// `root` is a rank of the workspace.
//
// The shorter a broadcast, the fewer stores it makes on its way. The root's stores to the slot wait for cache lines
// that the readers hold, and the root stays ahead of the readers only while the processor's store queue also has room
// for its next call. One more stack frame makes a stream of 128-byte broadcasts 60% slower on Zen 3.
[[gnu::always_inline]] inline void broadcast_through_slots(shm_workspace& shm, const coll_args& args, int root) {
  if (args.bytes() >= shm_layout::min_rotated_bytes) return broadcast_rotated(shm, args, root);
  broadcast_one_chunk(shm, args.out, args.bytes(), root);
}

}  // namespace rondo::detail
