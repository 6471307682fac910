// Prices a call on a described cluster by simulating the library's own schedules.
//
// Each host has one link in each direction, the switch between them never blocks, and buffers never fill. A message
// takes its sender's time, its turn on both links and the latency. Folds and shared-memory copies take the rank's time.
// Past a few segments the pipeline is steady, so the rest are extrapolated.
//
// A GPU has an adapter of its own, and its lanes work side by side. gpu_model.hpp prices their kernels.
#pragma once

#include <cstdint>
#include <optional>
#include <rondo/core/coll_args.hpp>
#include <rondo/schedule/cost_model.hpp>
#include <span>

#include "gpu_model.hpp"

namespace simulate {

struct cluster {
  int hosts = 2, ranks_per_host = 1;
  bool round_robin = false;
  double latency_ns = 2000;  // on the wire
  double message_ns = 300;   // the work for each message: half the sender's and half the receiver's
  double bytes_per_ns = 12.5;
  double folded_per_ns = 16;       // bytes that a rank reads in a fold or a copy
  std::optional<gpu_model> gpu{};  // each rank has one, and those of a host are an island

  [[nodiscard]] int host_of(int rank) const { return round_robin ? rank % hosts : rank / ranks_per_host; }
};

struct price {
  rondo::detail::algorithm chosen;
  double nanoseconds;
  double bytes_sent;  // by the busiest host, or on one host by the busiest GPU
};

price play(const cluster& machines, std::span<const rondo::detail::schedule_algorithm> candidates,
           const rondo::detail::coll_args& args, rondo::detail::forced_algorithms forced);

}  // namespace simulate
