// What the stages of a GPU's plan cost. The links' speeds are the vendors' figures. The rest are assumptions that no
// measurement has checked.
#pragma once

#include <algorithm>
#include <rondo/core/coll_args.hpp>
#include <rondo/engine/plan/plan.hpp>

namespace simulate {

struct gpu_model {
  static constexpr unsigned blocks = 32;  // of a peer kernel, or of all of a work kernel's lanes

  double peer_bytes_per_ns = 450;  // that one GPU can send to all its peers together
  int mesh_links = 0;              // that share that rate, one for each peer; zero behind a switch
  double block_bytes_per_ns = 20;  // that one thread block copies, or reads in a fold
  double launch_ns = 4000;
  double step_ns = 2000;   // a fence, and a flag across a link
  double entry_ns = 3000;  // between a work kernel and its proxy, for each entry of their FIFO
};

struct kernel_price {
  double nanoseconds;
  double bytes_sent;  // by the busiest GPU
};

// A call that is one peer kernel.
kernel_price price_peer_kernel(const gpu_model& gpu, const rondo::detail::plan& call_plan,
                               const rondo::detail::coll_args& args, int ranks);

// One lane's time for an island's stage, in which each rail has a slice of that many bytes.
double price_island_stage(const gpu_model& gpu, rondo::detail::stage_kind stage, double slice_bytes, double rails,
                          double members);

}  // namespace simulate
