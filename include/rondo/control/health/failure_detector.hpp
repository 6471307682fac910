// Detects ranks that have died or fallen silent, from the state of this rank's control links, and reports them to the
// whole job. A rank that has been reported is fenced for good.
#pragma once

#include <cstdint>
#include <rondo/control/departure_table.hpp>
#include <rondo/control/net/mesh.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace rondo::detail {

class failure_detector {
 public:
  failure_detector(const wire::peer_table& ranks, mesh& links, departure_table& departures, interval liveness)
      : ranks_{ranks}, mesh_{links}, departures_{departures}, liveness_{liveness} {}

  // Reports a rank that is being dropped without proof of its end. If it is alive, the report tells it so, through any
  // rank that it can still reach.
  void report_unanswered(int rank) {
    if (departures_.status(rank).failed || is_fenced()) return;
    report(rank, false, errc::unreachable,
           text("does not answer ", ranks_.name(ranks_.rank()), "; it is frozen or cut off"));
  }

  // Takes another rank's report. `in` has read the item's topic.
  void receive(const gossip& item, wire::reader& in) {
    const int rank = in.index(ranks_.size());
    record(rank, {in.number(1) != 0, wire::read_error(in, 0), item.timestamp, item});
  }

  // Reports each neighbour whose link has ended without a goodbye, or has been silent for too long.
  [[gnu::cold]] void poll() {
    if (is_fenced()) return;
    for (const mesh::neighbour& n : mesh_.neighbours()) {
      if (n.fenced) continue;
      // Within a host there are no partitions. Had a local peer dropped this rank, its report would have arrived before
      // the link ended, so here the end of the link proves a death.
      if (n.vanished() && (n.surely_gone() || n.local)) {
        report(n.rank, true, errc::peer_lost,
               "died, or exited without destroying its communicator"
               "\nSee its own output, and the kernel's log on its host for a kill for lack of memory.");
      } else if (n.vanished()) {
        report(n.rank, false, errc::unreachable,
               text("was long out of touch with ", ranks_.name(ranks_.rank()), ", and their connection has ended",
                    "\nIt has died, or has gone on without that rank."));
      } else if (n.socket.open() && n.silence > liveness_) {
        report(n.rank, false, errc::unreachable,
               text("has been silent to ", ranks_.name(ranks_.rank()), " for ", to_string(n.silence),
                    "\nIt is frozen or cut off. To debug a stopped rank, set RONDO_LIVENESS=never."));
      }
    }
  }

 private:
  // The other ranks have dropped this one, so its links ending says nothing about them.
  [[nodiscard]] bool is_fenced() const { return departures_.status(ranks_.rank()).failed; }

  void report(int rank, bool dead, errc code, std::string_view description) {
    const error cause{code, description};
    const std::uint64_t timestamp = mesh_.cache().next_timestamp(rank, ranks_.rank());
    const std::string key = wire::pack(topic::failed_rank, rank);
    const gossip item{key, key + wire::pack(dead) + wire::pack_error(cause), timestamp, true};
    mesh_.announce(item);
    record(rank, {dead, cause, timestamp, item});
  }

  void record(int rank, rank_failure failure) {
    if (departures_.record_failure(rank, std::move(failure))) mesh_.fence(rank);
  }

  const wire::peer_table& ranks_;
  mesh& mesh_;
  departure_table& departures_;
  interval liveness_;
};

}  // namespace rondo::detail
