// The memory through which a work kernel (work_kernel.hpp) and its proxy on the host talk. All of it starts as zeros.
//
// The proxy lists copies, folds and barriers in a FIFO in pinned memory, and the kernel posts back that it has started
// and how many entries it has finished. A kernel's argument therefore names no buffer, so a graph can replay it, and
// the FIFO's size is the same for any call on any number of ranks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/device/gpu/kernel_args.hpp>

namespace rondo::detail::gpu {

// The flags of a barrier among an island's GPUs, in each one's peer buffer: by the parity of the step, and by sender.
using barrier_flags = array<array<std::uint64_t, max_peers>, 2>;

struct barrier_args {
  std::uint64_t value;  // a `peer_flag`
  std::uint64_t call;   // nonzero, and different for each call
  unsigned size;
  bool withdraws;                           // peers read this rank's buffers, so after a failure they must not pass
  const std::uint64_t* arrivals;            // this rank's flags, by sender
  array<std::uint64_t*, max_peers> remote;  // its flag on each GPU
};

// The kernel fetches only as much of an entry as is in use.
struct alignas(16) work_entry {
  static constexpr unsigned max_copies = 32;

  enum class type : std::uint8_t { copy, fold, barrier, exit };

  type kind;
  unsigned count;  // of the copies, which must not depend on each other
  union {
    array<copy_args, max_copies> copies;
    fold_args fold;
    barrier_args barrier;
  };
};

// Entry n lies in slot n mod `depth`.
struct work_fifo {
  static constexpr unsigned depth = 16, max_blocks = 16, length_bits = 8;

  // The proxy writes these. A `posted` word has the entry's length in packs in its low bits, and n + 1 above them.
  alignas(128) array<std::uint64_t, depth> posted;
  array<work_entry, depth> entries;

  // The kernel writes these. Only a kernel's first FIFO gets its token.
  alignas(128) std::uint64_t started;
  array<std::uint64_t, max_blocks> done;  // how many entries each block has finished
};

// What the blocks that serve one FIFO share on the GPU.
struct alignas(128) work_blocks {
  array<std::uint64_t, work_fifo::max_blocks> done, busy;
};

// A kernel serves one or more FIFOs that lie side by side, each with `blocks_each` blocks of its own.
struct work_args {
  work_fifo* fifos;
  work_blocks* blocks;
  unsigned blocks_each;
  std::uint64_t token;  // tells the proxy which call this is
  launch_context launch;
};

}  // namespace rondo::detail::gpu
