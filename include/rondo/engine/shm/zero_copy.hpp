// Allreduce and broadcast on buffers from `allocate`, which every rank of the host has mapped. Rank r alone touches
// slice r of everyone's buffers: it reads the inputs where they lie, and writes the outputs. There is one wait, at the
// end, and a rank reads and writes (n-1)/n of the vector in other ranks' buffers.
#pragma once

#include <algorithm>
#include <rondo/engine/shm/allreduce.hpp>
#include <span>

namespace rondo::detail {

// One rank's buffers, at the addresses that they have in this process.
struct mapped_buffers {
  const std::byte* in;
  std::byte* out;
};

// Calls `process(byte offset, count)` for each tile of this rank's slice, and then waits until all ranks have done so.
// A tile stays in the first-level cache while it is copied to every rank.
inline void process_own_slice(shm_workspace& shm, const coll_args& args, auto process) {
  constexpr std::size_t tile_bytes = 16 << 10;
  const auto n = static_cast<std::size_t>(shm.size());
  const vector_slice mine{args, round_up(divide_up(args.count, n), cache_line), static_cast<std::size_t>(shm.rank())};
  const std::size_t length = divide_up(tile_bytes, args.element_size);
  for (std::size_t first = 0; first < mine.count; first += length) {
    process(mine.offset + (first * args.element_size), std::min(length, mine.count - first));
    shm.waiter().comm.calls.advances.bump();
  }
  const std::uint64_t step = shm.begin();
  shm.finish(step);
  shm.await_done(step);
  shm.require_none_revoked();
}

inline void zero_copy_allreduce(shm_workspace& shm, const coll_args& args, std::span<const mapped_buffers> buffers,
                                std::span<operand> sources) {
  const std::size_t n = buffers.size();
  const auto me = static_cast<std::size_t>(shm.rank());
  process_own_slice(shm, args, [&](std::size_t offset, std::size_t count) {
    for (std::size_t rank = 0; rank < n; ++rank) sources[rank].data = buffers[rank].in + offset;
    args.fold({.sources = sources,
               .out = args.out + offset,
               .mirror = buffers[(me + 1) % n].out + offset,
               .count = count,
               .ranks = shm.size()});
    for (std::size_t distance = 2; distance < n; ++distance)
      cpu::copy(buffers[(me + distance) % n].out + offset, args.out + offset, count * args.element_size);
  });
}

inline void zero_copy_broadcast(shm_workspace& shm, const coll_args& args, std::span<const mapped_buffers> buffers) {
  const mapped_buffers& source = buffers[static_cast<std::size_t>(args.root)];
  process_own_slice(shm, args, [&](std::size_t offset, std::size_t bytes) {
    for (const mapped_buffers& target : buffers)
      if (&target != &source) cpu::copy(target.out + offset, source.in + offset, bytes);
  });
}

}  // namespace rondo::detail
