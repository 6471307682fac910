// All that the control thread keeps, and one pass over it. It has no thread or lock of its own.
#pragma once

#include <algorithm>
#include <list>
#include <rondo/control/agreement/agreement_service.hpp>
#include <rondo/control/net/connection_manager.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class control_state {
 public:
  [[gnu::cold]] control_state(const wire::peer_table& ranks, std::vector<os::descriptor> listeners, interval liveness)
      : connections{ranks, std::move(listeners), liveness},
        links{ranks},
        extras{ranks.rank(), links, connections},
        detector{ranks, links, liveness},
        registry{ranks.rank(), links, extras, detector},
        agreements{links, extras, detector, registry} {}

  // Returns whether anything has happened that a calling thread may be waiting for.
  [[gnu::cold]] bool advance(interval elapsed) {
    const std::size_t new_connections = connections.advance(failed_dials_);
    connections_made += new_connections;
    while (wire::connection connection = connections.take(wire::purpose::control)) links.adopt(std::move(connection));
    const std::size_t failed = registry.failures();
    const bool block_arrived = links.advance(elapsed, [this](int from, const gossip& item) {
      wire::reader in{item.body};
      const topic about = in.choice(topic::mesh_degraded);
      about == topic::agreement ? agreements.receive(from, item.body, in) : registry.receive(from, item, about, in);
    });
    registry.poll();
    check_failed_dials(elapsed);
    return agreements.poll() || new_connections != 0 || block_arrived || registry.failures() != failed;
  }

  [[gnu::cold]] void read_last_histories() {
    if (registry.final_calls.empty()) return;
    links.advance({}, [this](int /*from*/, const gossip& item) {
      wire::reader in{item.body};
      if (in.choice(topic::mesh_degraded) != topic::call_history) return;
      const std::uint64_t id = in.number();
      registry.final_calls.receive(id, in);
    });
  }

  connection_manager connections;
  mesh links;
  extra_links extras;
  failure_detector detector;
  comm_registry registry;
  agreement_service agreements;
  std::size_t connections_made = 0;

 private:
  // A peer that does not answer has usually died or left, and word of that is the better verdict.
  [[gnu::cold]] void check_failed_dials(interval elapsed) {
    failed_for_ = failed_dials_.empty() ? interval{} : failed_for_ + elapsed;
    for (const auto& [about, cause, refused] : failed_dials_) {
      if (mesh::is_extra(about)) {
        // After a cut, it may have gone on without this rank, and have finished.
        const instant doubt = std::max(links.last_long_gap(), detector.last_silence());
        extras.note_gone(
            {about.peer, refused == wire::refusals::all ? doubt : instant::max(), refused == wire::refusals::none});
      } else if (failed_for_ >= comm_failure::grace_period && !about.is_connect_request()) {
        registry.blame_rank(about.peer, extras.gone(about.peer) ? errc::peer_lost : cause.code(), cause.message());
      }
    }
    if (failed_for_ >= comm_failure::grace_period) failed_dials_.clear();
  }

  std::list<connection_manager::failure> failed_dials_;
  interval failed_for_{};
};

}  // namespace rondo::detail
