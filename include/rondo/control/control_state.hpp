// The parts of the control plane, and one pass over them. It has no thread or lock of its own, so that it can be
// fuzzed.
#pragma once

#include <algorithm>
#include <list>
#include <rondo/control/agreement/agreement_service.hpp>
#include <rondo/control/departure_table.hpp>
#include <rondo/control/net/connection_manager.hpp>
#include <rondo/control/status/status_service.hpp>
#include <rondo/os/shared_heap.hpp>
#include <utility>

namespace rondo::detail {

class control_state {
 public:
  control_state(const wire::peer_table& ranks, wire::acceptor acceptor, interval liveness)
      : connections{ranks, std::move(acceptor), liveness},
        links{ranks, connections, departures},
        extras{links, departures},
        detector{ranks, links, departures, liveness},
        registry{ranks.rank(), links, extras, detector, departures},
        agreements{links, extras, detector, registry, departures},
        status{ranks, links, departures, registry} {}

  // Returns whether anything has happened that a calling thread may be waiting for.
  [[gnu::cold]] bool advance(interval elapsed, const os::poll_set& polled = {}) {
    const std::size_t new_connections = connections.advance(failed_dials_);
    connections_made += new_connections;
    while (wire::connection connection = connections.take(wire::purpose::control)) links.adopt(std::move(connection));
    while (const wire::connection asker = connections.take(wire::purpose::heap))
      if (const os::descriptor* const arena = heap.file_of(asker.key.id); arena != nullptr && is_local(asker))
        os::fd_message{}.send(asker.socket.descriptor(), *arena);
    bool given_up = false;
    const bool start_up_advanced = links.advance(elapsed, polled, [&](int from, const gossip& item) {
      wire::reader in{item.body};
      const topic about = in.choice(topic::mesh_degraded);
      given_up |= about == topic::given_up;
      if (about == topic::agreement) {
        agreements.receive(from, item.body, in);
      } else if (about == topic::status) {
        status.receive(from, in);
      } else {
        registry.receive(from, item, about, in);
      }
    });
    const bool has_failed = registry.poll();
    status.poll();
    check_failed_dials(elapsed);
    const bool agreement_changed = agreements.poll();
    return agreement_changed || new_connections != 0 || start_up_advanced || given_up || has_failed;
  }

  // For a rank that is leaving the job: reads the call histories that have arrived, and ignores all else.
  void read_last_histories() {
    if (registry.final_calls.empty()) return;
    links.advance({}, {}, [this](int /*from*/, const gossip& item) {
      wire::reader in{item.body};
      if (in.choice(topic::mesh_degraded) != topic::call_history) return;
      const std::uint64_t id = in.number();
      registry.final_calls.receive(id, in);
    });
  }

  os::shared_heap& heap = os::shared_heap::get();
  departure_table departures;
  connection_manager connections;
  mesh links;
  extra_links extras;
  failure_detector detector;
  comm_registry registry;
  agreement_service agreements;
  status_service status;
  std::size_t connections_made = 0;

 private:
  static bool is_local(const wire::connection& connection) {
    return os::own_address(connection.socket.descriptor()).family == os::address::local;
  }

  // A dial usually fails because the peer has died or left. A report of that explains more than the dial's error does,
  // so it gets a grace period in which to arrive.
  //
  // A shared-memory peer that has left in good order is not blamed. The dial may only have been for a receive from any
  // rank, and a call that needs that peer finds out by itself.
  [[gnu::cold]] void check_failed_dials(interval elapsed) {
    failed_for_ = failed_dials_.empty() ? interval{} : failed_for_ + elapsed;
    for (const auto& [key, cause] : failed_dials_)
      if (key.purpose == wire::purpose::shm) extras.probe(key.peer, nullptr);
    if (failed_for_ < comm_failure::grace_period) return;
    for (const auto& [key, cause] : failed_dials_) {
      const bool is_gone = departures.status(key.peer).disconnected;
      if (key.is_connect_request() || (key.purpose == wire::purpose::shm && is_gone)) continue;
      registry.blame_rank(key.peer, is_gone ? errc::peer_lost : cause.code(), cause.message());
    }
    failed_dials_.clear();
  }

  std::list<connection_manager::failure> failed_dials_;
  interval failed_for_{};  // how long there have been failed dials
};

}  // namespace rondo::detail
