// Everything that this rank knows about ranks that are no longer there, and how certain that is. The rest of the
// control plane records what it observes here, and asks here; none of it keeps a list of its own.
//
//   Fact           Scope          Evidence                                                    Proves that it is gone
//   failed         job            some rank's failure detector has told everyone              if all reports say `dead`
//   disconnected   job            this rank's own link to it ended, or could not be opened    see `doubtful_until`
//   confirmed      communicator   it has answered that it does not have the communicator      yes
//   announced      communicator   it has sent its last calls to everyone, as it left          not used as proof
//
// Proof matters to `shrink`. A rank that is only out of reach may be going on at the other side of a network partition,
// so the survivors must outnumber all such ranks. Facts about the job are never forgotten.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <optional>
#include <rondo/control/comm_state.hpp>
#include <rondo/control/net/gossip.hpp>
#include <set>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

namespace rondo::detail {

// A failure detector's report. The rank is fenced: nothing that it sends counts any more.
struct rank_failure {
  bool dead;                // for certain; otherwise it is only silent
  error cause;              // the message lacks the rank's name, which differs between communicators
  std::uint64_t timestamp;  // the report's Lamport timestamp
  gossip notice;            // the first report as it was sent, which the rank itself gets on any link that it opens
};

// This rank's own observation. It includes a rank that has left the job in good order.
struct disconnection {
  // The last time at which a partition may have existed. The peer may have gone on without this rank in a communicator
  // that had been created by then. Zero if the peer has certainly ended, and the maximum if nothing is certain.
  instant doubtful_until{};
  bool unanswered = false;  // a dial got no reply at all, not even a refusal
};

// How this rank has learnt that a member has left a communicator. Equal announcements are flooded only once, so they
// show that somebody has left, but not everybody who has.
enum class leave_evidence : std::uint8_t { announced, confirmed };

// What is known of one peer.
struct peer_status {
  int job_rank = 0;
  bool failed = false;
  bool disconnected = false;
  bool unanswered = false;

  // These two are false unless the question named a communicator.
  bool confirmed_leaving = false;
  bool proven_gone = false;  // it cannot be going on in that communicator without this rank

  // It takes no more part in the job.
  [[nodiscard]] bool departed() const { return failed || disconnected; }

  // It will answer no more messages in the communicator. A failure does not count, because that fails the communicator
  // by itself, and with a better explanation.
  [[nodiscard]] bool has_left() const { return disconnected || confirmed_leaving; }
};

class departure_table {
 public:
  struct entry {
    int job_rank;
    std::optional<rank_failure> failure{};
    std::optional<disconnection> link{};
  };

  // Returns whether this is the first report about that rank. Of several, the earliest gives the cause, and any that
  // lacks proof takes away the others' proof.
  bool record_failure(int job_rank, rank_failure report) {
    const auto peer = find_or_add(job_rank);
    std::optional<rank_failure>& known = peer->failure;
    if (known) {
      known->dead &= report.dead;
      if (report.timestamp < known->timestamp) {
        known->cause = report.cause;
        known->timestamp = report.timestamp;
        reports_.push_back(job_rank);
      }
      return false;
    }
    if (!report.dead) last_silence_ = clock::now();
    known = std::move(report);
    reports_.push_back(job_rank);
    entries_.splice(entries_.end(), entries_, peer);  // keeps failures in the order of their arrival
    return true;
  }

  // The first observation stands.
  void record_disconnection(int job_rank, disconnection seen) {
    std::optional<disconnection>& known = find_or_add(job_rank)->link;
    if (!known) known = seen;
  }

  void record_leaving(const comm_state& comm, int job_rank, leave_evidence how) {
    if (comm.find(job_rank) >= 0) leavers_.emplace(comm.id, how, job_rank);
  }

  // For a communicator that this rank no longer has.
  void forget(const comm_state& comm) {
    auto next = leavers_.lower_bound({comm.id, leave_evidence::announced, 0});
    while (next != leavers_.end() && std::get<std::uint64_t>(*next) == comm.id) next = leavers_.erase(next);
  }

  [[nodiscard]] peer_status status(int job_rank, const comm_state* comm = nullptr) const {
    const auto peer = by_rank_.find(job_rank);
    return peer != by_rank_.end() ? summarise(*peer->second, comm) : summarise({job_rank}, comm);
  }

  // The members that cannot take part in an agreement, each once. The failed come first, because this rank may be among
  // them, and must then exclude itself before the others' absence could leave it to decide alone.
  [[nodiscard]] std::vector<peer_status> departed_members(const comm_state& comm) const {
    std::vector<peer_status> members;
    for (const entry& peer : entries_)
      if (peer.failure && comm.find(peer.job_rank) >= 0) members.push_back(summarise(peer, &comm));
    for (const int job_rank : leavers(comm, leave_evidence::confirmed))
      if (const peer_status peer = status(job_rank, &comm); !peer.departed()) members.push_back(peer);
    for (const entry& peer : entries_)
      if (!peer.failure && comm.find(peer.job_rank) >= 0) members.push_back(summarise(peer, &comm));
    return members;
  }

  [[nodiscard]] bool anyone_announced_leaving(const comm_state& comm) const {
    return !leavers(comm, leave_evidence::announced).empty();
  }

  // The first member to have disconnected with no word of its last call. There is none once any member has announced
  // its leaving: that may stand for this one too, and its calls show whether anybody has left too early.
  [[nodiscard]] std::optional<peer_status> find_missing(const comm_state& comm) const {
    if (anyone_announced_leaving(comm)) return std::nullopt;
    for (const entry& peer : entries_)
      if (peer.link && comm.find(peer.job_rank) >= 0) return summarise(peer, &comm);
    return std::nullopt;
  }

  // One for each rank that has failed or disconnected.
  [[nodiscard]] const std::list<entry>& entries() const { return entries_; }
  [[nodiscard]] bool any_failure() const { return !reports_.empty(); }

  // The failed ranks in the order of their reports. One is listed again when an earlier report changes the cause.
  [[nodiscard]] const std::vector<int>& reports() const { return reports_; }

  // Null unless that rank has failed.
  [[nodiscard]] const rank_failure* failure_of(int job_rank) const {
    const auto peer = by_rank_.find(job_rank);
    if (peer == by_rank_.end()) return nullptr;
    const std::optional<rank_failure>& failure = peer->second->failure;
    return failure ? &*failure : nullptr;
  }

  // When this rank last learnt of a failure without proof, which may have been a partition.
  [[nodiscard]] instant last_silence() const { return last_silence_; }

 private:
  std::list<entry>::iterator find_or_add(int job_rank) {
    const auto [peer, is_new] = by_rank_.try_emplace(job_rank);
    if (is_new) peer->second = entries_.insert(entries_.end(), {job_rank});
    return peer->second;
  }

  [[nodiscard]] std::vector<int> leavers(const comm_state& comm, leave_evidence how) const {
    std::vector<int> job_ranks;
    for (auto next = leavers_.lower_bound({comm.id, how, 0}); next != leavers_.end(); ++next) {
      const auto& [id, evidence, job_rank] = *next;
      if (id != comm.id || evidence != how) break;
      job_ranks.push_back(job_rank);
    }
    return job_ranks;
  }

  // A failure decides the question of proof whatever else is known: a rank that was once silent may have gone on
  // elsewhere, even if it has ended since.
  [[nodiscard]] peer_status summarise(const entry& peer, const comm_state* comm) const {
    peer_status known{.job_rank = peer.job_rank,
                      .failed = peer.failure.has_value(),
                      .disconnected = peer.link.has_value(),
                      .unanswered = peer.link && peer.link->unanswered};
    if (comm == nullptr) return known;
    known.confirmed_leaving = leavers_.contains({comm->id, leave_evidence::confirmed, peer.job_rank});
    known.proven_gone = peer.failure
                            ? peer.failure->dead
                            : known.confirmed_leaving || (peer.link && peer.link->doubtful_until < comm->created);
    return known;
  }

  std::list<entry> entries_;
  std::set<std::tuple<std::uint64_t, leave_evidence, int>> leavers_;  // a communicator's id, the evidence, a job rank
  std::unordered_map<int, std::list<entry>::iterator> by_rank_;
  std::vector<int> reports_;
  instant last_silence_;
};

}  // namespace rondo::detail
