// Broadcast in shared memory, for ordinary buffers. The root fills slot after slot, a chunk at a time, and the others
// copy out right behind it. The root returns when it has written everything, without waiting for its readers.
#pragma once

#include <algorithm>
#include <rondo/core/coll_args.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/engine/shm/workspace.hpp>

namespace rondo::detail {

inline constexpr std::size_t min_broadcast_chunk_bytes = 8 << 10;

inline void write_slot(shm_workspace& shm, std::uint64_t step, const std::byte* from, std::size_t bytes,
                       std::size_t chunk_bytes) {
  std::byte* const slot = shm.reserve(step, bytes);
  std::size_t done = std::min(chunk_bytes, bytes);
  shm.writer.copy(slot, from, done);
  if (done < bytes) shm.post_filled(step, done);
  shm.post(step);
  while (done < bytes) {
    const std::size_t more = std::min(chunk_bytes, bytes - done);
    shm.writer.copy(slot + done, from + done, more);
    done += more;
    shm.post_filled(step, done);
  }
}

inline void read_slot(shm_workspace& shm, int root, std::uint64_t step, std::byte* to, std::size_t bytes,
                      std::size_t chunk_bytes) {
  const std::byte* const slot = shm.collect(root, step, bytes);
  std::size_t done = std::min(chunk_bytes, bytes);
  cpu::copy(to, slot, done);
  while (done < bytes) {
    const std::size_t filled = std::min(bytes, shm.await_filled(root, step, done + 1));
    cpu::copy(to + done, slot + done, filled - done);
    done = filled;
  }
  shm.infer_done(root, step - 1);
}

[[gnu::noinline]] inline void broadcast_in_chunks(shm_workspace& shm, const coll_args& args, int root) {
  const std::size_t total = args.bytes();
  const std::size_t chunk_bytes =
      std::clamp<std::size_t>(round_up(total / 4, page_size), min_broadcast_chunk_bytes, 64 << 10);
  std::size_t offset = 0;
  do {
    const std::size_t bytes = std::min(shm_layout::capacity, total - offset);
    const std::uint64_t step = shm.begin();
    if (shm.rank() == root) {
      write_slot(shm, step, args.out + offset, bytes, chunk_bytes);
    } else {
      if (bytes == total) shm.prefetch_slot(step + 1, bytes);
      read_slot(shm, root, step, args.out + offset, bytes, chunk_bytes);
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
  if (args.bytes() > min_broadcast_chunk_bytes) return broadcast_in_chunks(shm, args, root);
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
