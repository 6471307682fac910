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
  std::uint64_t* word;
  std::uint64_t value;
};

struct graph_lock_args {
  std::uint64_t* word;
  bool lock;  // or unlock
  host_flags* host;
};

// For fold_kernels.hpp.

struct fold_args {
  static constexpr unsigned max_sources = max_fold_sources, max_aligned_sources = 16;

  std::uint64_t partial_sources;  // a bit for each source that holds short floats as float
  std::byte* out;
  std::size_t begin, end;  // in bytes of final elements
  unsigned count;          // of the sources
  int divisor;             // for avg, or zero
  bool partial;            // the output holds short floats as float
  array<const std::byte*, max_sources> sources;
};

// For copy_kernels.hpp.

// The list is passed by value, because a graph keeps a kernel's argument. An argument may have 4 KiB.
struct batch_copy_args {
  static constexpr unsigned max_copies = 160;

  array<copy_args, max_copies> copies;
  unsigned count;
};

// For peer_kernels.hpp. Each rank has its channels in a peer buffer on its GPU, which the others map and write into:
//
//   channel:      | steps, busy | flags | LL lines | slots |
//
// Of the last three there is one for each sender and each parity of the step. All of it starts as zeros.

struct channel_header {
  alignas(128) std::uint64_t step;
  std::uint64_t ll_step;  // the LL lines alternate by a count of their own, since their steps set no flags
  std::uint64_t busy;     // nonzero while a kernel uses the channel
  alignas(128) array<array<std::uint64_t, max_peers>, 2> flags;
};

struct channel_layout {
  // The data in one sender's low-latency (LL) lines. They take twice that, since half of each word is a flag.
  static constexpr std::size_t ll_payload_bytes = 4096;

  std::size_t slot_bytes;  // a power of two
  std::size_t channel_bytes;
};

// The communicator and the call, as a peer kernel sees them.
struct device_comm {
  array<std::byte*, max_peers> channels;  // each rank's first
  channel_layout layout;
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

// For a call whose buffers may come from `allocate` on all ranks.
struct zero_copy_args {
  bool enabled;                                        // the same on all ranks
  std::uint64_t arrays;                                // names the arrays that this rank's buffers lie in, or is zero
  array<const std::byte*, max_peers> inputs, outputs;  // where each rank's array of those starts
};

struct two_shot_args {
  device_comm comm;
  peer_pattern pattern;
  zero_copy_args zero_copy;
};

}  // namespace rondo::detail::gpu
