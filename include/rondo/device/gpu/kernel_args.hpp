// The argument of each kernel, and the layout of the memory that kernels share with peers or with the host. All of it
// is plain data, so the engine can launch kernels without seeing them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/core/coll_args.hpp>
#include <rondo/device/gpu/host_flags.hpp>

namespace rondo::detail::gpu {

// For signal_kernels.hpp.

struct signal_args {
  host_flags* host;
  std::uint64_t launch_id;
};

struct graph_lock_args {
  std::uint64_t* word;
  bool lock;  // or unlock
  host_flags* host;
};

// For fold_kernels.hpp.

struct fold_args {
  static constexpr unsigned max_sources = 64, max_aligned_sources = 16;

  array<const std::byte*, max_sources> sources;
  std::uint64_t partial_sources;  // a bit for each source that holds 16-bit floats as float
  std::byte* out;
  std::size_t begin, end;  // in bytes of final elements
  unsigned count;          // of the sources
  int divisor;             // for avg, or zero
  bool partial;            // the output holds 16-bit floats as float
};

// For copy_kernels.hpp.

// The list is passed by value, because a graph keeps a kernel's argument. An argument may have 4 KiB.
struct batch_copy_args {
  static constexpr unsigned max_copies = 160;

  array<copy_args, max_copies> copies;
  unsigned count;
};

// A queue in pinned memory from the host to the staging kernel. Each entry is a list of copies, and entry i lies in
// slot i mod `depth`.
struct copy_fifo {
  static constexpr unsigned depth = 4, max_blocks = 8;

  struct entry {
    std::uint64_t copies;  // how many
    std::uint64_t last;    // nonzero makes the kernel exit after this entry
  };

  alignas(128) std::uint64_t posted;  // how many entries the host has written; stored with release
  array<entry, depth> entries;
  alignas(128) array<std::uint64_t, max_blocks> done;  // how many each block has finished; stored with release
};

struct staging_args {
  copy_fifo* fifo;
  const copy_args* copies;  // the entries' lists, `max_copies` apart
  std::size_t max_copies;
  launch_context launch;

  // Null, or the `failed` word of this rank's peer buffer. Setting it keeps later peer kernels from sending data that
  // a halted staging kernel never delivered.
  std::uint64_t* failed;
};

// For peer_kernels.hpp. Each rank has a peer buffer on its GPU, which the host's other ranks map and write into:
//
//   peer buffer:  | failed | channel 0 | channel 1 | ...
//   channel:      | step, busy | flags | LL lines | slots |
//
// Of the last three there is one for each sender and each parity of the step. All of it starts as zeros.

struct channel_header {
  alignas(128) std::uint64_t step;
  std::uint64_t busy;  // nonzero while a kernel uses the channel
  alignas(128) array<array<std::uint64_t, max_peers>, 2> flags;
};

struct peer_buffer_layout {
  static constexpr std::size_t header_bytes = 128;

  // The data in one sender's low-latency (LL) lines. They take twice that, since half of each word is a flag.
  static constexpr std::size_t ll_payload_bytes = 4096;

  std::size_t slot_bytes;  // a power of two
  std::size_t channel_bytes;
};

// The communicator and the call, as a peer kernel sees them.
struct device_comm {
  array<std::byte*, max_peers> buffers;  // each rank's peer buffer
  peer_buffer_layout layout;
  launch_context launch;
  std::uint64_t signature;
  std::size_t longest;  // the bytes of the longest range that the call moves, on any rank
  unsigned chunk_bits;  // one step moves 2^chunk_bits packs of each range
  unsigned rank, size;
  int divisor;  // for avg, or zero
};

struct one_shot_args {
  device_comm comm;
  const std::byte* in;
  std::byte* out;
};

struct byte_range {
  std::byte* data;
  std::size_t bytes;
};

// What one rank sends, folds and receives in the two-shot kernel. Any range may be empty.
struct peer_pattern {
  array<byte_range, max_peers> scatter;  // what goes to each rank in the first step
  unsigned first_source, sources;        // the ranks whose data this one folds
  byte_range result;                     // its `data` is null if this rank only passes the result on
  bool two_steps;                        // the same on all ranks
  std::uint32_t readers;                 // a bit for each rank that gets the result in the second step
  array<byte_range, max_peers> gather;   // what comes from each rank in the last step
};

struct two_shot_args {
  device_comm comm;
  peer_pattern pattern;
};

}  // namespace rondo::detail::gpu
