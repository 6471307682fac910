// All that the selector knows about a communicator. It is the same on every rank, so all ranks select alike.
#pragma once

#include <cstddef>
#include <optional>
#include <rondo/config/algorithm.hpp>
#include <rondo/config/tuning.hpp>
#include <rondo/core/link_costs.hpp>
#include <rondo/core/placement.hpp>
#include <rondo/engine/plan/call_shape.hpp>
#include <rondo/engine/shm/layout.hpp>
#include <rondo/schedule/participants.hpp>
#include <vector>

namespace rondo::detail {

// How the GPUs reach each other.
struct gpu_topology {
  // An island is a set of a host's GPUs that write to each other's memory. Any other rank is an island by itself.
  std::optional<participant_list> islands{};  // unset until the GPUs are connected

  // These are zero unless one island holds all ranks.
  unsigned peer_channels = 0;           // the most thread blocks of a peer kernel
  std::size_t peer_cell_bytes = 0;      // the most that one of them sends to a peer in one step
  std::size_t one_shot_cell_bytes = 0;  // the same in the one-shot kernel
};

struct comm_topology {
  explicit comm_topology(const placement& where) : ranks{participant_list::single_ranks(where.size())}, hosts{where} {}

  [[nodiscard]] int size() const { return ranks.count(); }
  [[nodiscard]] bool all_share_memory() const { return shared_memory && hosts.count() == 1; }

  // The participants of a hierarchical schedule.
  [[nodiscard]] const participant_list& groups(call_source source) const {
    if (source == call_source::gpu) return gpu.islands ? *gpu.islands : ranks;
    return locality_groups ? *locality_groups : hosts;
  }

  // Whether there are two levels: shared memory or peer memory inside each group, and a schedule between the groups.
  [[nodiscard]] bool is_hierarchical(call_source source) const {
    return shared_memory && groups(source).count() > 1 && groups(source).largest > 1;
  }

  // It is the same on all hosts. A large host has one workspace for all its ranks, and one for each group.
  [[nodiscard]] shm_layout workspace_layout() const {
    return shm_layout::within_budget(hosts.largest, locality_groups ? 2 : 1);
  }

  participant_list ranks, hosts;
  std::optional<participant_list> locality_groups;  // the ranks of one large host, by cache, NUMA node or package

  bool shared_memory = true;    // the transport lets the ranks of a host share memory
  bool oversubscribed = false;  // they have fewer cores than there are ranks
  transport::link_costs network;
  transport::link_costs shm_rings;  // what schedules use in place of `network` if all ranks share memory

  bool mixes_devices = false;  // some ranks have their buffers on a GPU, and others in host memory
  gpu_topology gpu;

  // What the user asks for.
  forced_algorithms forced;
  std::vector<tuning_rule> tuning_rules;
};

}  // namespace rondo::detail
