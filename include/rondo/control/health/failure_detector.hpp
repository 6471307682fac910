// The job's casualties: noticing them, and keeping their list. A rank that is on it is never listened to again.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <rondo/control/net/mesh.hpp>
#include <string>
#include <string_view>

namespace rondo::detail {

struct failed_rank {
  int rank;
  bool dead;    // for certain; if not, it may be going on beyond a cut
  error cause;  // the message lacks the rank's name, which is another in each communicator
  std::uint64_t timestamp;
};

class failure_detector {
 public:
  failure_detector(const wire::peer_table& ranks, mesh& links, interval liveness)
      : ranks_{ranks}, mesh_{links}, liveness_{liveness} {}

  [[nodiscard]] const std::list<failed_rank>& casualties() const { return casualties_; }
  [[nodiscard]] bool knows_of(int rank) const {
    return std::ranges::find(casualties_, rank, &failed_rank::rank) != casualties_.end();
  }

  // When this rank last learnt of one that may be alive.
  [[nodiscard]] instant last_silence() const { return last_silence_; }

  // So that it hears of being dropped from whomever it can still reach.
  [[gnu::cold]] void report_unanswered(int rank) {
    if (knows_of(rank) || knows_of(ranks_.rank())) return;
    report(rank, false, errc::unreachable,
           text("does not answer ", ranks_.name(ranks_.rank()), "; it is frozen or cut off"));
  }

  // `in` has read the item's topic.
  [[gnu::cold]] void receive(const gossip& item, wire::reader& in) {
    file(item, {in.index(ranks_.size()), in.number(1) != 0, wire::read_error(in, 0), item.timestamp});
  }

  // The others have dropped a rank that is a casualty itself, so what it sees of them means nothing.
  [[gnu::cold]] void poll() {
    if (knows_of(ranks_.rank())) return;
    for (const mesh::neighbour& n : mesh_.neighbours()) {
      if (n.fenced) continue;
      // No cut can lie within a host, so a rank there that had dropped this one would have been heard saying so.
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
  [[gnu::cold]] void report(int rank, bool dead, errc code, std::string_view cause) {
    const failed_rank found{rank, dead, {code, cause}, mesh_.cache().next_timestamp(rank, ranks_.rank())};
    const std::string key = wire::pack(topic::failed_rank, rank);
    const gossip item{key, key + wire::pack(dead) + wire::pack_error(found.cause), found.timestamp, true};
    mesh_.announce(item);
    file(item, found);
  }

  [[gnu::cold]] void file(const gossip& item, failed_rank lost) {
    const auto known = std::ranges::find(casualties_, lost.rank, &failed_rank::rank);
    if (known == casualties_.end()) {
      mesh_.fence(lost.rank, item);
      if (!lost.dead) last_silence_ = clock::now();
      return casualties_.push_back(lost);
    }
    lost.dead = known->dead = known->dead && lost.dead;
    if (lost.timestamp < known->timestamp) *known = lost;
  }

  const wire::peer_table& ranks_;
  mesh& mesh_;
  interval liveness_;
  instant last_silence_;
  std::list<failed_rank> casualties_;
};

}  // namespace rondo::detail
