// The window collectives for buffers from `allocate`. Rank r alone touches slice r of everyone's buffers: it reads the
// inputs where they lie, and writes the outputs. One wait at the end, and (n-1)/n of the vector read and written.
#pragma once

#include <algorithm>
#include <rondo/engine/shm/allreduce.hpp>
#include <span>

namespace rondo::detail {

// One rank's buffers, at the addresses that they have in this process.
struct peer_buffers {
  const std::byte* in;
  std::byte* out;
};

// Calls `work_on` for each tile of this rank's slice. A tile stays in the first-level cache while it is handed out.
inline void share_out(shm_workspace& w, const coll_args& task, auto work_on) {
  constexpr std::size_t tile_bytes = 16 << 10;
  const auto n = static_cast<std::size_t>(w.size());
  const slice mine{task, round_up(divide_up(task.count, n), cache_line), static_cast<std::size_t>(w.rank())};
  const std::size_t length = divide_up(tile_bytes, task.element_size);
  for (std::size_t first = 0; first < mine.count; first += length) {
    work_on(mine.offset + (first * task.element_size), std::min(length, mine.count - first));
    w.waiter().comm.calls.advances.bump();
  }
  const std::uint64_t step = w.begin();
  w.finish(step);
  w.await_done(step);
  w.require_nobody_withdrew();
}

inline void direct_allreduce(shm_workspace& w, const coll_args& task, std::span<const peer_buffers> all,
                             std::span<operand> sources) {
  const std::size_t n = all.size();
  const auto me = static_cast<std::size_t>(w.rank());
  share_out(w, task, [&](std::size_t offset, std::size_t count) {
    for (std::size_t rank = 0; rank < n; ++rank) sources[rank].data = all[rank].in + offset;
    task.fold({.sources = sources,
               .out = task.out + offset,
               .mirror = all[(me + 1) % n].out + offset,
               .count = count,
               .ranks = w.size()});
    for (std::size_t distance = 2; distance < n; ++distance)
      cpu::copy(all[(me + distance) % n].out + offset, task.out + offset, count * task.element_size);
  });
}

inline void direct_broadcast(shm_workspace& w, const coll_args& task, std::span<const peer_buffers> all, int root) {
  const peer_buffers& source = all[static_cast<std::size_t>(root)];
  share_out(w, task, [&](std::size_t offset, std::size_t bytes) {
    for (const peer_buffers& each : all)
      if (&each != &source) cpu::copy(each.out + offset, source.in + offset, bytes);
  });
}

}  // namespace rondo::detail
