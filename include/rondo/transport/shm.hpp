// The shared-memory transport: a ring buffer for each pair of ranks. It carries messages and schedules. The collectives
// of a one-host job bypass it, and work in the communicator's own shared memory (engine/shm/).
#pragma once

#include <memory>
#include <rondo/api/entry_points.hpp>
#include <rondo/transport/protocol/shm_ring_stream.hpp>
#include <rondo/transport/protocol/stream_transport.hpp>
#include <string_view>

namespace rondo::detail {

class shm_transport : public stream_transport {
 public:
  explicit shm_transport(transport::context& job) : stream_transport{job, wire::purpose::shm, shm_ring_stream::make} {}

  static constexpr std::string_view name() { return "shm"; }
  static constexpr transport::link_costs costs() { return ring_costs; }
  static constexpr bool shares_memory() { return true; }
};

inline std::unique_ptr<any_transport> entry::make_shm_rings(transport::context& job) {
  return make_transport<shm_transport>(job);
}

inline std::unique_ptr<any_transport> entry::make_shm_transport(transport::context& job) {
  const wire::peer_table& ranks = internals(job).control.ranks();
  for (int rank = 1; rank < job.size(); ++rank)
    if (!job.same_host(0, rank))
      blame(rank, errc::transport, "the shm transport needs all ranks on one host, but ", ranks.name(rank),
            " cannot share memory with ", ranks.name(0),
            "\nRanks in different network namespaces count as different hosts. Use automatic or shm+tcp.");
  return make_shm_rings(job);
}

}  // namespace rondo::detail
