// The control thread's part in `shrink`. It exchanges the state of each round of agreement with the other members, and
// excludes those that have departed.
//
// A rank sends its state over all its links to members whenever that changes, though votes may be collected first. The
// remaining members also link up in a ring, so that each is watched and all are connected, however much of the mesh has
// been lost.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <rondo/control/agreement/agreement.hpp>
#include <rondo/control/agreement/vote_pacer.hpp>
#include <rondo/control/health/comm_registry.hpp>
#include <string>
#include <vector>

namespace rondo::detail {

// One round of one communicator. A decided round outlives its communicator, since a dropped rank may ask about it
// later.
struct agreement_round {
  std::uint64_t communicator, round, origin;
  member_list members;
  agreement state;
  bool awaited = false;  // a thread of this rank is waiting for it, or is setting up the resulting communicator
  std::string current{}, sent{};  // the message as of the last poll, and the last that has gone to all
  int events_sent = 0;
  vote_pacer pacer{clock::now()};
  instant next_reminder{};

  // Identifies a round in the job. It becomes the `origin` of the resulting communicator.
  static std::uint64_t name(std::uint64_t communicator, std::uint64_t round) {
    return hash_combine(scramble(communicator), round);
  }
};

class agreement_service {
 public:
  agreement_service(mesh& links, extra_links& extras, failure_detector& detector, comm_registry& registry,
                    const departure_table& departures)
      : mesh_{links}, extras_{extras}, detector_{detector}, registry_{registry}, departures_{departures} {}

  agreement_round& open(const comm_state& comm, std::uint64_t round) {
    if (agreement_round* const known = find(comm.id, round)) return *known;
    return rounds_.emplace_back(
        agreement_round{comm.id, round, comm.origin, comm.roster(), agreement{comm.size, comm.rank}});
  }

  // Takes another member's state. `in` has read the body's topic.
  [[gnu::cold]] void receive(int from, std::string_view body, wire::reader& in) {
    const std::uint64_t id = in.number();
    const std::uint64_t round = in.number();
    const std::uint64_t origin = in.number();
    agreement_round* a = find(id, round);
    if (a == nullptr) {
      const comm_monitor* const monitor = registry_.find(id);
      if (monitor == nullptr) {
        // Denying the communicator would get this rank excluded, which is wrong if it is only about to create it.
        const auto results_in_it = [&](const agreement_round& other) {
          return other.awaited && agreement_round::name(other.communicator, other.round) == origin;
        };
        if (std::ranges::none_of(rounds_, results_in_it)) registry_.deny(from, id);
        return;
      }
      // Ignore finished rounds, and those more than one ahead: the others cannot get that far without this rank's vote,
      // unless they have excluded it.
      if (round < monitor->comm().agreements_done || round - monitor->comm().agreements_done > 1) return;
      a = &open(monitor->comm(), round);
    }
    const int sender = a->members.find(from);
    if (sender < 0) wire::reader::malformed();
    const bool listens = a->state.receive(sender, in);
    // A sender whose state differs has missed something. If the state here has changed, `poll` is about to send it
    // anyway.
    if (listens && body != a->sent && message(*a) == a->sent) mesh_.tell(from, a->sent);
  }

  // Returns whether any round has changed. It forgets the oldest decided rounds, and undecided ones with no
  // communicator.
  [[gnu::cold]] bool poll() {
    bool changed = false;
    std::size_t decided_rounds = 0;
    for (agreement_round& a : rounds_) {
      comm_monitor* const monitor = registry_.find(a.communicator);
      if (monitor != nullptr && !a.state.decided()) exclude_departed(a, *monitor);
      changed |= spread(a, monitor);
      decided_rounds += a.state.decided() ? 1U : 0U;
    }
    rounds_.remove_if([&](const agreement_round& a) {
      if (a.awaited) return false;
      if (!a.state.decided()) return registry_.find(a.communicator) == nullptr;
      const bool too_many = decided_rounds > max_decided;
      --decided_rounds;
      return too_many;
    });
    return changed;
  }

  // When `poll` must next be called, to send votes that have been held back.
  [[nodiscard]] instant next_due() const {
    instant due = instant::max();
    for (const agreement_round& a : rounds_)
      if (a.current != a.sent) due = std::min(due, a.pacer.due());
    return due;
  }

 private:
  static constexpr std::size_t max_decided = 64;

  [[nodiscard]] agreement_round* find(std::uint64_t id, std::uint64_t round) {
    for (agreement_round& a : rounds_)
      if (a.communicator == id && a.round == round) return &a;
    return nullptr;
  }

  [[nodiscard]] static std::string message(const agreement_round& a) {
    return wire::pack(topic::agreement, a.communicator, a.round, a.origin) + a.state.pack();
  }

  [[gnu::cold]] void exclude_departed(agreement_round& a, comm_monitor& monitor) {
    const comm_state& comm = monitor.comm();
    for (const peer_status& peer : departures_.departed_members(comm)) {
      const int rank = comm.find(peer.job_rank);
      if (a.state.has(rank, agreement::excluded)) continue;
      if (!peer.proven_gone) detector_.report_unanswered(peer.job_rank);
      a.state.exclude(rank, peer.proven_gone ? agreement::gone : agreement::silent);
    }

    // If this rank has not joined, it may be waiting for an excluded member in the communicator's set-up. Fail that
    // wait.
    for (int rank = 0; rank < comm.size && !a.state.has(comm.rank, agreement::joined); ++rank)
      if (a.state.has(rank, agreement::excluded))
        return monitor.declare_failure(
            {{errc::peer_lost, text(comm.name(rank), " has left or died; see its own output"), {rank}}});
  }

  void send_to_members(agreement_round& a) {
    const int events = a.state.event_count();
    if (!a.state.decided() && events == a.events_sent && clock::now() < a.pacer.due()) return;
    mesh_.tell_each(a.members, a.current);
    a.sent = a.current;
    a.events_sent = events;
    a.pacer.note_sent(clock::now());
  }

  // Sends the state if it has changed, and returns whether it has. Every 50 ms it also repeats the state to the next
  // member in the ring, whose link or communicator may not have existed the first time.
  [[gnu::cold]] bool spread(agreement_round& a, const comm_monitor* monitor) {
    const std::string current = message(a);
    const bool changed = std::exchange(a.current, current) != current;
    if (current != a.sent) send_to_members(a);
    if (monitor == nullptr || a.state.decided() || clock::now() < a.next_reminder) return changed;
    a.next_reminder = clock::now() + 50ms;

    // A dial across a partition takes long to fail, so the more members are silent, the more are dialed at once.
    const comm_state& comm = monitor->comm();
    std::size_t wanted = std::min<std::size_t>(1 + a.state.with(agreement::silent).size(), 16);
    if (a.state.has(comm.rank, agreement::excluded)) wanted = 0;
    for (int distance = 1; distance < comm.size && wanted != 0; ++distance) {
      const int next = (comm.rank + distance) % comm.size;
      if (a.state.has(next, agreement::excluded)) continue;
      if (extras_.link(comm.in_job(next))) --wanted;
      mesh_.tell(comm.in_job(next), current);
    }
    return changed;
  }

  mesh& mesh_;
  extra_links& extras_;
  failure_detector& detector_;
  comm_registry& registry_;
  const departure_table& departures_;
  std::list<agreement_round> rounds_;
};

}  // namespace rondo::detail
