// The window collectives for buffers from `allocate`, which peers read where they lie. Nobody writes to another's.
#pragma once

#include <rondo/engine/staged_collectives.hpp>
#include <span>

namespace rondo::detail {

// One rank's buffers, at the addresses that they have in this process.
struct peer_buffers {
  const std::byte* in;
  const std::byte* out;
};

// The buffers are the users' again only when nobody reads them any more.
inline void release_buffers(window& w, std::uint64_t last_step) {
  w.finish(last_step);
  w.require_nobody_withdrew();
  w.await_done(last_step);
}

// Two-shot without its first copy. In place, a rank overwrites a slice only after the one peer that reads it has
// folded.
inline void direct_allreduce(window& w, const work& task, std::span<const peer_buffers> all,
                             std::span<operand> sources) {
  const std::size_t n = all.size();
  const auto me = static_cast<std::size_t>(w.rank());
  const std::size_t length = std::min(divide_up(task.count, n), divide_up(128 << 10, task.element_size));
  const std::size_t pieces = divide_up(task.count, length * n);
  const std::uint64_t first = w.begin(pieces);
  for (std::size_t i = 0; i <= pieces; ++i) {
    if (i < pieces) {
      const slice s{task, length, (i * n) + me};
      for (std::size_t rank = 0; rank < n; ++rank) sources[rank].data = all[rank].in + s.offset;
      task.fold({.sources = sources, .out = task.out + s.offset, .count = s.count, .ranks = w.size()});
      w.post_folded(first + i);
    }
    for (std::size_t distance = 1; distance < n && i > 0; ++distance) {
      const std::size_t peer = (me + distance) % n;
      const slice s{task, length, ((i - 1) * n) + peer};
      w.await_folded(static_cast<int>(peer), first + i - 1);
      cpu::copy(task.out + s.offset, all[peer].out + s.offset, s.bytes);
    }
  }
  release_buffers(w, first + pieces - 1);
}

inline void direct_broadcast(window& w, const work& task, std::span<const peer_buffers> all, int root) {
  if (w.rank() != root) cpu::copy(task.out, all[static_cast<std::size_t>(root)].out, task.bytes());
  release_buffers(w, w.begin());
}

}  // namespace rondo::detail
