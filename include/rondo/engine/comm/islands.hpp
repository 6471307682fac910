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

// Collective over `child`, which was split, shrunk or grown from `parent`.
inline void set_up_device(comm_impl& child, const comm_impl& parent) {
  if (parent.device) {
    parent.device->attach_child(child);
  } else {
    set_up_among_gpus(child);
  }
}

// Collective. The device comes after joining, so that the other ranks hear at once of a rank that has no GPU.
inline std::unique_ptr<comm_impl> join_job(const std::shared_ptr<job_context>& job, device_hooks device) {
  auto comm = std::make_unique<comm_impl>(job);
  if (device.attach != nullptr) {
    device.attach(*comm);
  } else {
    set_up_among_gpus(*comm);
  }
  return comm;
}

}  // namespace rondo::detail
