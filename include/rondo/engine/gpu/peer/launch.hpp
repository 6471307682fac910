// Launching the kernel for a call over peer memory.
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
  peer_launch(const peer_memory<V>& peers, const coll_args& task, const comm_state& members, const plan& selected)
      : task_{task},
        voyage_{selected.first() == stage_kind::gpu_exchange
                    ? in_one_step(task, members.rank, members.size)
                    : in_slices(task, selected.block_bytes, members.rank, members.size)},
        one_shot_{selected.first() == stage_kind::gpu_one_shot},
        channels_{selected.channels} {
    for (std::size_t rank = 0; rank < peers.windows.size(); ++rank) comm_.windows.at[rank] = peers.windows[rank].get();
    comm_.shape = peers.shape;
    comm_.rank = static_cast<unsigned>(members.rank);
    comm_.size = static_cast<unsigned>(members.size);
    comm_.longest = selected.block_bytes;
    comm_.chunk_bits = static_cast<unsigned>(std::countr_zero(selected.segment_bytes / sizeof(pack)));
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
  static_assert(sizeof(pack) == gpu_pack_bytes);

  const coll_args& task_;
  voyage voyage_;
  device_comm comm_{};
  bool one_shot_;
  unsigned channels_;
};

}  // namespace rondo::detail::gpu
