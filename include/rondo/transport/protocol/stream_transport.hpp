// The common part of the TCP and shared-memory transports: one stream for each peer, over a socket that the control
// thread connects and authenticates on first use.
//
// Only the lower rank of a pair dials, so two connections never race.
#pragma once

#include <memory>
#include <rondo/transport/protocol/stream_set.hpp>
#include <utility>

namespace rondo::detail {

class stream_transport {
  using link_factory = std::unique_ptr<byte_stream> (*)(const transport::context&, wire::connection);

 public:
  stream_transport(transport::context& job, wire::purpose purpose, link_factory make_link)
      : job_{job}, control_{internals(job).control}, purpose_{purpose}, make_link_{make_link}, streams_{job.size()} {}

  void send(transport::transfer& item) {
    // In a collective the lower rank dials by itself, since it takes part too. Before a point-to-point send it must be
    // asked to, or the first short message would wait for its receive, where later ones do not.
    const bool first_contact = streams_.find(item.peer) == nullptr;
    if (first_contact && item.peer < job_.rank() && (item.label.tag & p2p_tag_bit) != 0)
      control_.dial({.purpose = purpose_, .peer = item.peer, .id = 1});
    streams_.activate(stream_to(item.peer)).out.send(item);
  }

  void receive(transport::transfer& item) { streams_.activate(stream_to(item.peer)).in.receive(item); }

  bool progress() {
    const bool adopted = adopt_connections();
    return streams_.advance() || adopted;
  }

  void cancel(std::uint64_t communicator) { streams_.cancel(communicator); }
  void watch(os::poll_set& set) { streams_.watch(set); }
  [[nodiscard]] bool delivered() const {
    return streams_.delivered([this](int peer) { return control_.peer(peer).departed(); });
  }

  friend void collect_unreceived(stream_transport& self, std::vector<unreceived_message>& all) {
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
    if (job_.rank() < peer) control_.dial({.purpose = purpose_, .peer = peer});
    return streams_.create(peer);
  }

  // Attaches the connections that the control thread has completed. Comparing its counter first avoids taking its lock.
  // For a connect request, creating the stream is the answer, because that dials.
  bool adopt_connections() {
    const std::size_t count = control_.connections_made();
    if (std::exchange(connections_seen_, count) == count) return false;
    while (wire::connection connection = control_.take(purpose_)) {
      peer_stream& s = stream_to(connection.key.peer);
      if (!connection.key.is_connect_request()) s.link = make_link_(job_, std::move(connection));
    }
    return true;
  }

  const transport::context& job_;
  control_thread& control_;
  wire::purpose purpose_;
  link_factory make_link_;
  stream_set streams_;
  std::size_t connections_seen_ = 0;
};

}  // namespace rondo::detail
