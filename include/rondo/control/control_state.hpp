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
      : lines{ranks, std::move(listeners), liveness},
        links{ranks},
        contacts{ranks.rank(), links, lines},
        losses{ranks, links, liveness},
        registry{ranks.rank(), links, contacts, losses},
        agreements{links, contacts, losses, registry} {}

  // Returns whether anything has happened that a calling thread may be waiting for.
  [[gnu::cold]] bool advance(interval elapsed) {
    const std::size_t fresh = lines.advance(failed_calls_);
    connections_made += fresh;
    while (wire::connection made = lines.take(wire::purpose::control)) links.adopt(std::move(made));
    const std::size_t failed = registry.failures();
    const bool parcel_came = links.advance(elapsed, [this](int from, const gossip& item) {
      wire::reader in{item.body};
      const topic about = in.choice(topic::thinned);
      about == topic::agreement ? agreements.hear(from, item.body, in) : registry.hear(from, item, about, in);
    });
    registry.review();
    review_failed_calls(elapsed);
    return agreements.review() || fresh != 0 || parcel_came || registry.failures() != failed;
  }

  [[gnu::cold]] void read_last_claims() {
    if (registry.final_calls.empty()) return;
    links.advance({}, [this](int /*from*/, const gossip& item) {
      wire::reader in{item.body};
      if (in.choice(topic::thinned) != topic::call_history) return;
      const std::uint64_t id = in.number();
      registry.final_calls.hear(id, in);
    });
  }

  connection_manager lines;
  mesh links;
  extra_links contacts;
  failure_detector losses;
  comm_registry registry;
  agreement_service agreements;
  std::size_t connections_made = 0;

 private:
  // A peer that does not answer has usually died or left, and word of that is the better verdict.
  [[gnu::cold]] void review_failed_calls(interval elapsed) {
    failed_for_ = failed_calls_.empty() ? interval{} : failed_for_ + elapsed;
    for (const auto& [about, cause, refused] : failed_calls_) {
      if (mesh::is_extra(about)) {
        // After a cut, it may have gone on without this rank, and have finished.
        const instant doubt = std::max(links.last_long_gap(), losses.last_silence());
        contacts.note_gone(
            {about.peer, refused == wire::refusals::all ? doubt : instant::max(), refused == wire::refusals::none});
      } else if (failed_for_ >= comm_failure::grace_period && !about.is_connect_request()) {
        registry.blame_rank(about.peer, contacts.gone(about.peer) ? errc::peer_lost : cause.code(), cause.message());
      }
    }
    if (failed_for_ >= comm_failure::grace_period) failed_calls_.clear();
  }

  std::list<connection_manager::failure> failed_calls_;
  interval failed_for_{};
};

}  // namespace rondo::detail
