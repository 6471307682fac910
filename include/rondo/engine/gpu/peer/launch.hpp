// Launches the peer kernel that a plan names, on as many channels and with such chunks as the plan says.
#pragma once

#include <bit>
#include <rondo/engine/gpu/peer/collective_patterns.hpp>
#include <rondo/engine/gpu/peer/memory.hpp>
#include <rondo/engine/plan/plan.hpp>

namespace rondo::detail::gpu {

static_assert(sizeof(pack) == gpu_pack_bytes);

inline bool is_peer_kernel(stage_kind stage) {
  return stage == stage_kind::gpu_one_shot || stage == stage_kind::gpu_two_shot || stage == stage_kind::gpu_exchange;
}

// The kernel fails the call if a peer's kernel has another `signature`.
inline void launch_peer_kernel(const runtime& rt, const peer_memory& peers, const coll_args& args, const plan& stages,
                               const zero_copy_args& arrays, stream_handle stream, const launch_context& launch,
                               std::uint64_t signature) {
  const auto me = static_cast<int>(peers.group.me);
  const auto size = static_cast<int>(peers.buffers.size());
  const device_reducer* const op = traits_of(args.kind).reduces ? &device_reducer::of(args.fold) : nullptr;
  const bool divides = op != nullptr && op->divides;
  const grid blocks{stages.channels, peers.threads};

  device_comm comm{};
  for (std::size_t rank = 0; rank < peers.buffers.size(); ++rank)
    comm.channels.at[rank] = peers.at(rank, peer_buffer_layout::channels);
  comm.layout = peer_buffer_layout::channel_for(peers.buffers.size());
  comm.launch = launch;
  comm.signature = signature;
  comm.longest = stages.block_bytes;
  comm.chunk_bits = static_cast<unsigned>(std::countr_zero(stages.segment_bytes / sizeof(pack)));
  comm.rank = static_cast<unsigned>(me);
  comm.size = static_cast<unsigned>(size);

  if (stages.first() == stage_kind::gpu_one_shot) {
    comm.divisor = divides ? size : 0;
    const kernel<one_shot_args> one_shot = device_reducer::of(args.fold).kernels.one_shot;
    return rt.launch_remote(one_shot, blocks, stream, one_shot_args{comm, args.in, args.out});
  }
  const peer_pattern pattern = stages.first() == stage_kind::gpu_two_shot
                                   ? sliced_pattern(args, stages.block_bytes, me, size)
                                   : one_step_pattern(args, me, size);
  comm.divisor = divides ? static_cast<int>(pattern.sources) : 0;
  const kernel<two_shot_args> two_shot = op != nullptr ? op->kernels.two_shot : rt.kernels().bytes.two_shot;
  rt.launch_remote(two_shot, blocks, stream, two_shot_args{comm, pattern, arrays});
}

}  // namespace rondo::detail::gpu
