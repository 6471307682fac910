// Shared memory. A job on one host runs its collectives in a window; the rings here serve schedules.
#pragma once

#include <rondo/transport/stream/shm_ring_stream.hpp>
#include <rondo/transport/stream/stream_transport.hpp>
#include <string_view>

namespace rondo {
namespace detail {

inline constexpr transport::link_costs ring_costs{.latency_ns = 300, .message_ns = 150, .megabytes_per_second = 10000};

// For the peers on this rank's host.
class ring_transport : public stream_transport {
 public:
  explicit ring_transport(transport::context& job) : stream_transport{job, wire::purpose::shm, shm_ring_stream::make} {}
};

}  // namespace detail

namespace transport {

class shm : public detail::ring_transport {
 public:
  [[gnu::cold]] explicit shm(context& job) : ring_transport{job} {
    const detail::wire::peer_table& ranks = detail::context_access::control(job).ranks();
    for (int rank = 1; rank < job.size(); ++rank)
      if (!job.same_host(0, rank))
        detail::blame(rank, errc::transport, "the shm transport needs all ranks on one host, but ", ranks.name(rank),
                      " cannot share memory with ", ranks.name(0),
                      "\nRanks in different network namespaces count as different hosts. Use automatic or shm+tcp.");
  }

  static constexpr std::string_view name() { return "shm"; }
  static constexpr link_costs costs() { return detail::ring_costs; }
  static constexpr bool shares_memory() { return true; }
};

}  // namespace transport
}  // namespace rondo
