// Detects ranks that have died or fallen silent, from the state of this rank's control links, and reports them to the
// whole job. A rank that has been reported is fenced for good.
//
// Between hosts a failed link shows only that one path has failed. So, as in SWIM, the rank is first suspected, and the
// suspicion is flooded. A rank that hears of it by any path refutes it, and then only the link is at fault. Nobody
// waits for that once the rank has closed the links of all its neighbours and refuses them, since no path is left.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <rondo/control/departure_table.hpp>
#include <rondo/control/net/mesh.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

class failure_detector {
 public:
  failure_detector(const wire::peer_table& ranks, mesh& links, departure_table& departures, interval liveness)
      : ranks_{ranks}, mesh_{links}, departures_{departures}, liveness_{liveness} {}

  // Reports a rank that is being dropped without proof of its end. If it is alive, the report tells it so, through any
  // rank that it can still reach.
  void report_unanswered(int rank) {
    if (departures_.status(rank).failed) return;
    report(rank, false, errc::unreachable,
           text("does not answer ", ranks_.name(ranks_.rank()), "; it is frozen or cut off"));
  }

  // Takes another rank's report, suspicion or refutation. `in` has read the item's topic.
  void receive(const gossip& item, topic about, wire::reader& in) {
    const int rank = in.index(ranks_.size());
    if (about == topic::failed_rank)
      return record(rank, {in.number(1) != 0, wire::read_error(in, 0), item.timestamp, item});
    const int accuser = in.index(ranks_.size());
    const std::uint64_t serial = in.number();
    if (about == topic::suspicion && rank == ranks_.rank()) flood(topic::refutation, rank, accuser, serial);
    if (about == topic::refusal) refusals_[{rank, accuser}] = mesh_.now().awake;
    if (about == topic::refutation && accuser == ranks_.rank()) on_refutation(serial);
  }

  [[gnu::cold]] void poll() {
    std::erase_if(refusals_, [&](const auto& each) { return mesh_.now().awake - each.second > time_to_refute_end; });
    for (control_link& link : mesh_.links()) examine(link);
    // A rank that hears nobody gives all its neighbours up at once. One by one, a gap that ended in between could let
    // its first reports count against ranks that are well.
    const bool may_judge =
        std::ranges::any_of(mesh_.links(), [&](const control_link& link) { return is_witness(link); }) ||
        std::ranges::all_of(mesh_.links(), [&](const control_link& link) {
          return !is_remote_neighbour(link) || silence_is_unrefuted(link);
        });
    for (control_link& link : mesh_.links())
      if (may_judge && silence_is_unrefuted(link)) conclude_silent(link);
    mesh_.links().remove_if(
        [](const control_link& link) { return link.kind == mesh::role::probe && link.connected_once && link.cut; });
  }

  // Whether some suspicion is about to be decided, so that `poll` is needed soon.
  [[nodiscard]] bool is_deciding() const {
    return std::ranges::any_of(mesh_.links(), [](const control_link& link) { return link.suspected.has_value(); });
  }

 private:
  // What a rank has to refute that it has gone. With the other delays, it must leave a death named within a second.
  static constexpr interval time_to_refute_end = 200ms;

  void examine(control_link& link) {
    const control_time now = mesh_.now();
    if (link.said_goodbye && !link.ended) departures_.record_disconnection(link.rank, {});
    if (link.ended || link.fenced || link.said_goodbye) {
      if (link.connected_once && link.said_goodbye && link.input_ended()) link.end();
      if (link.fenced && link.seems_gone()) conclude_gone(link);
      link.suspected.reset();
      return;
    }
    if (!link.connected_once && link.kind == mesh::role::regular) return;  // start-up reports that
    if (link.out_of_touch(now) >= mesh_.timing.refutation) link.last_troubled = now.awake;

    // Within a host there are no gaps and no partitions, so there is nothing to refute.
    const bool gone = link.seems_gone() && (link.closed_by_peer() || ranks_.same_network(link.rank) || !is_shut_out());
    const bool on_this_host = link.connected_once ? link.local : ranks_.same_network(link.rank);
    if (gone && on_this_host) return conclude_gone(link);
    if (link.local) {
      if (now.awake - link.heard > liveness_) conclude_silent(link);
      return;
    }

    if (!gone && link.out_of_touch(now) <= liveness_) {
      link.suspected.reset();
      link.cut = false;
    } else if (!link.suspected || link.suspected->gone != gone) {
      const interval pause = gone ? std::min<interval>(liveness_, 2s) : liveness_;
      if (!link.cut || now.awake - link.refuted > pause) suspect(link, gone);
    } else if (gone) {
      announce_refusal(link, *link.suspected);
      const bool time_is_up = now.awake - link.suspected->since > time_to_refute_end + (6 * link.round_trip());
      if (time_is_up || refuses_all_neighbours(link.rank)) conclude_gone(link);
    }
  }

  void announce_refusal(const control_link& link, control_link::suspicion& suspected) {
    if (!link.closed_by_peer() || !link.is_refused() || std::exchange(suspected.refusal_announced, true)) return;
    refusals_[{link.rank, ranks_.rank()}] = mesh_.now().awake;
    flood(topic::refusal, link.rank, ranks_.rank(), suspected.serial);
  }

  // A neighbour that has gone too has nothing to say.
  [[nodiscard]] bool refuses_all_neighbours(int rank) const {
    const auto is_no_path = [&](int neighbour) {
      const auto first = refusals_.lower_bound({neighbour, 0});
      const bool refuses_too = first != refusals_.end() && first->first.first == neighbour;
      return refusals_.contains({rank, neighbour}) || refuses_too || departures_.status(neighbour).departed();
    };
    return refusals_.contains({rank, ranks_.rank()}) && std::ranges::all_of(mesh_.neighbours_of(rank), is_no_path);
  }

  // Whether a neighbour that has not been seen to end is refusing this rank. Other refusals may then be a firewall's
  // too.
  [[nodiscard]] bool is_shut_out() const {
    return std::ranges::any_of(mesh_.links(), [](const control_link& link) {
      return is_remote_neighbour(link) && !link.cut && link.is_refused() && !link.seems_gone();
    });
  }

  void suspect(control_link& link, bool gone) {
    ++last_serial_;
    link.suspected = {.serial = last_serial_, .since = mesh_.now().awake, .gone = gone};
    flood(topic::suspicion, link.rank, ranks_.rank(), last_serial_);
  }

  void flood(topic about, int rank, int accuser, std::uint64_t serial) {
    const std::string body = wire::pack(about, rank, accuser, serial);
    mesh_.announce({.key = body, .body = body});
  }

  void on_refutation(std::uint64_t serial) {
    for (control_link& link : mesh_.links()) {
      if (!link.suspected || link.suspected->serial != serial) continue;
      link.suspected.reset();
      link.cut = true;
      link.refuted = mesh_.now().awake;
    }
  }

  [[nodiscard]] bool silence_is_unrefuted(const control_link& link) const {
    return link.suspected && !link.suspected->gone &&
           mesh_.now().awake - link.suspected->since >= mesh_.timing.refutation;
  }

  static bool is_remote_neighbour(const control_link& link) {
    return link.listens() && !link.local && !link.said_goodbye;
  }

  // Whether a refutation could have come by this link.
  [[nodiscard]] bool is_witness(const control_link& link) const {
    return is_remote_neighbour(link) && mesh_.now().awake - link.last_troubled > mesh_.timing.refutation / 4;
  }

  // Only a rank that would have said goodbye on this link can be called dead by it. On a link outside the pattern it
  // may have been leaving already.
  static bool owes_goodbye(const control_link& link) {
    return !link.cut && (link.kind == mesh::role::regular || (link.kind == mesh::role::extra && link.has_spoken));
  }

  void conclude_gone(control_link& link) {
    const bool certain = link.local || mesh_.now().real >= link.in_doubt_until;
    if (link.connected_once) {
      departures_.record_disconnection(link.rank, {certain ? instant{} : instant::max()});
    } else {
      // A refusal at every address shows that the peer has ended. But after a partition it may first have gone on
      // without this rank, and finished its work.
      departures_.record_disconnection(link.rank, {std::max(mesh_.last_long_gap(), departures_.last_silence())});
    }
    link.suspected.reset();
    link.end();
    if (link.fenced || !owes_goodbye(link)) return;
    if (certain) {
      report(link.rank, true, errc::peer_lost,
             "died, or exited without destroying its communicator"
             "\nSee its own output, and the kernel's log on its host for a kill for lack of memory.");
    } else {
      report(link.rank, false, errc::unreachable,
             text("was long out of touch with ", ranks_.name(ranks_.rank()), ", and their connection has ended",
                  "\nIt has died, or has gone on without that rank."));
    }
  }

  void conclude_silent(control_link& link) {
    link.suspected.reset();
    if (!link.connected_once || link.kind == mesh::role::probe) {
      departures_.record_disconnection(
          link.rank, {.doubtful_until = instant::max(), .unanswered = link.refused() == wire::refusals::none});
      return link.end();
    }
    const char* cause = "\nIt is frozen or cut off. To debug a stopped rank, set RONDO_LIVENESS=never.";
    if (link.connects_in_vain(mesh_.timing))
      cause = "\nConnections to it open, but longer packets are lost; check the network.";
    if (link.refused() != wire::refusals::none)
      cause = "\nIts host refuses connections: it has died during a fault of the network, or a firewall is in the way.";
    report(link.rank, false, errc::unreachable,
           text("has been silent to ", ranks_.name(ranks_.rank()), " for ", to_string(link.out_of_touch(mesh_.now())),
                cause));
  }

  // A rank that has been dropped, or has said goodbye, is owed nothing, so its links ending says nothing about others.
  void report(int rank, bool dead, errc code, std::string_view description) {
    if (mesh_.leaving() || departures_.status(ranks_.rank()).failed) return;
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
  std::uint64_t last_serial_ = 0;
  std::map<std::pair<int, int>, interval> refusals_;  // by a rank and the neighbour that it refuses, when that was said
};

}  // namespace rondo::detail
