// Choosing and launching the kernel for a call over peer memory.
#pragma once

#include <algorithm>
#include <bit>
#include <rondo/device/gpu/kernels.hpp>
#include <rondo/engine/gpu/peer/memory.hpp>
#include <rondo/engine/gpu/peer/patterns.hpp>

namespace rondo::detail::gpu {

template <class V>
class peer_launch {
 public:
  peer_launch(const peer_memory<V>& peers, const coll_args& task, const comm_state& members, algorithm forced)
      : task_{task}, voyage_{plan_voyage(task, members.rank, members.size)} {
    // One step saves a fence and a crossing, a few microseconds, in which a link carries about this much.
    constexpr std::size_t gained_bytes = 128 << 10;
    const bool small = task.bytes() * static_cast<std::size_t>(members.size - 1) <= gained_bytes;
    one_shot_ =
        task.kind == collective::allreduce && (needs_shared_memory(forced) ? forced == algorithm::one_shot : small);

    for (std::size_t rank = 0; rank < peers.windows.size(); ++rank) comm_.windows.at[rank] = peers.windows[rank].get();
    comm_.shape = peers.shape;
    comm_.rank = static_cast<unsigned>(members.rank);
    comm_.size = static_cast<unsigned>(members.size);
    comm_.longest = one_shot_ ? task.bytes() : voyage_.longest;

    const std::size_t chunk = std::clamp(std::bit_ceil(divide_up(comm_.longest, peers.channels)), least_chunk,
                                         one_shot_ ? peer_buffer_layout::ll_payload_bytes : peers.shape.slot_bytes);
    comm_.chunk_bits = static_cast<unsigned>(std::countr_zero(chunk / sizeof(pack)));
    channels_ = static_cast<unsigned>(std::clamp<std::size_t>(divide_up(comm_.longest, chunk), 1, peers.channels));
  }

  [[nodiscard]] unsigned channels() const { return channels_; }

  void launch(typename V::stream stream, unsigned threads, const launch_context& call, std::uint64_t signature) const {
    device_comm all = comm_;
    all.call = call;
    all.signature = signature;
    const device_reducer<V>* const op = traits_of(task_.kind).reduces ? &device_reducer<V>::of(task_.fold) : nullptr;
    const kernel_set<V>& kernels = op != nullptr ? op->kernels : kernel_set<V>::template of<byte_rule>();
    if (op != nullptr && op->divides) all.divisor = static_cast<int>(voyage_.plan.sources);
    if (one_shot_)
      return V::launch_remote(kernels.one_shot, channels_, threads, stream, one_shot_args{all, task_.in, task_.out});
    V::launch_remote(kernels.two_shot, channels_, threads, stream, two_shot_args{all, voyage_.plan});
  }

 private:
  static constexpr std::size_t least_chunk = 2048;

  const coll_args& task_;
  voyage voyage_;
  device_comm comm_{};
  bool one_shot_;
  unsigned channels_;
};

}  // namespace rondo::detail::gpu
