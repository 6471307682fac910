// The part of setting up a communicator's GPUs in which its CPU ranks take part too: learning which ranks form islands,
// since every rank's plans depend on that. engine/gpu/peer/memory.hpp finds each island.
#pragma once

#include <algorithm>
#include <rondo/engine/comm/comm_impl.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

struct island_membership {
  int first_rank;       // of this rank's island
  int has_problem = 0;  // some GPUs of its host could share an island, and do not
};

// Collective. It completes `gpu` and gives it to the selector. Returns whether this is the lowest rank with a problem.
[[gnu::cold]] inline bool agree_on_islands(comm_impl& comm, island_membership own, gpu_topology gpu) {
  const std::vector<island_membership> all = comm.allgather_struct(own);
  std::vector<int> labels(all.size());
  std::ranges::transform(all, labels.begin(), &island_membership::first_rank);
  gpu.islands.emplace(placement{std::move(labels)});
  comm.plans().set_gpu_topology(std::move(gpu));
  return std::ranges::find(all, 1, &island_membership::has_problem) - all.begin() == comm.rank();
}

// Collective, on a rank that has joined without a GPU.
inline void set_up_among_gpus(comm_impl& comm) {
  if (comm.state()->mixes_devices()) comm.guarded([&] { agree_on_islands(comm, {comm.rank()}, {}); });
}

// Collective over `child`, which was split or shrunk from `parent`.
inline void set_up_device(comm_impl& child, const comm_impl& parent) {
  if (parent.device) {
    parent.device->attach_child(child);
  } else {
    set_up_among_gpus(child);
  }
}

}  // namespace rondo::detail
