// The shared-memory transport: a ring buffer for each pair of ranks. It carries messages and schedules. The collectives
// of a one-host job bypass it, and work in the communicator's own shared memory (engine/shm/).
#pragma once

#include <memory>
#include <rondo/api/entry_points.hpp>
#include <rondo/transport/protocol/shm_ring_stream.hpp>
#include <rondo/transport/protocol/stream_set.hpp>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

// The control thread connects and authenticates a Unix socket for each pair on first use. Only the lower rank of a pair
// dials, so two connections never race.
class shm_transport {
 public:
  explicit shm_transport(transport::context& job) : job_{job}, control_{internals(job).control}, streams_{job.size()} {}

  static constexpr std::string_view name() { return "shm"; }
  static constexpr transport::link_costs costs() { return ring_costs; }
  static constexpr bool shares_memory() { return true; }

  void send(transport::transfer& item) {
    // In a collective the lower rank dials by itself, since it takes part too. Before a point-to-point send it must be
    // asked to, or the first short message would wait for its receive, where later ones do not.
    const bool first_contact = streams_.find(item.peer) == nullptr;
    if (first_contact && item.peer < job_.rank() && (item.label.tag & p2p_tag_bit) != 0)
      control_.dial({.purpose = wire::purpose::shm, .peer = item.peer, .id = 1});
    streams_.activate(stream_to(item.peer)).out.send(item);
  }

  void receive(transport::transfer& item) { streams_.activate(stream_to(item.peer)).in.receive(item); }

  bool progress() {
    const bool adopted = adopt_connections();
    return streams_.advance() || adopted;
  }

  [[nodiscard]] std::optional<transport::envelope> peek(const transport::message_filter& wanted) const {
    return streams_.peek(wanted);
  }
  bool withdraw(transport::transfer& item) { return streams_.withdraw(item); }
  void cancel(std::uint64_t communicator) { streams_.cancel(communicator); }
  void watch(os::poll_set& set) { streams_.watch(set); }

  friend void collect_unreceived(shm_transport& self, std::vector<unreceived_message>& all) {
    self.streams_.take_unreceived(all);
  }

  void drain() {
    adopt_connections();
    streams_.drain();
    streams_.discard_cancelled();
  }

 private:
  peer_stream& stream_to(int peer) {
    if (peer_stream* const known = streams_.find(peer)) return *known;
    if (job_.rank() < peer) control_.dial({.purpose = wire::purpose::shm, .peer = peer});
    return streams_.create(peer);
  }

  // Attaches the connections that the control thread has completed. Comparing its counter first avoids taking its lock.
  // For a connect request, creating the stream is the answer, because that dials.
  bool adopt_connections() {
    const std::size_t count = control_.connections_made();
    if (std::exchange(connections_seen_, count) == count) return false;
    while (wire::connection connection = control_.take(wire::purpose::shm)) {
      const int peer = connection.key.peer;
      peer_stream& s = stream_to(peer);
      if (connection.key.is_connect_request() || s.link) continue;
      s.link = std::make_unique<shm_ring_stream>(connection.socket.release(), job_.rank() < peer,
                                                 internals(job_).hosts.local_size(job_.rank()));
    }
    return true;
  }

  const transport::context& job_;
  control_thread& control_;
  stream_set streams_;
  std::size_t connections_seen_ = 0;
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
