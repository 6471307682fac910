// The control thread's part in `shrink`: it carries each census between the members, and strikes off those who are
// lost.
//
// Marks go over every link between members whenever they change. The members that are left also join in a ring, so that
// each is watched and all are connected, however much of the mesh has gone.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <rondo/control/agreement/agreement.hpp>
#include <rondo/control/health/comm_registry.hpp>
#include <string>
#include <vector>

namespace rondo::detail {

// One census of one communicator. It outlives that once it is decided, since a rank that was dropped may ask later.
struct agreement_round {
  std::uint64_t communicator, round, origin;
  std::vector<int> members;  // ranks of the job
  agreement state;
  bool awaited = false;  // a thread of this rank waits for it, or is making what follows from it
  std::string sent{};
  instant next_reminder{};

  // The `origin` of the communicator that follows from it.
  static std::uint64_t name(std::uint64_t communicator, std::uint64_t round) {
    return hash_combine(scramble(communicator), round);
  }
};

class agreement_service {
 public:
  agreement_service(mesh& links, extra_links& extras, failure_detector& detector, comm_registry& registry,
                    const departure_table& departures)
      : mesh_{links}, extras_{extras}, detector_{detector}, registry_{registry}, departures_{departures} {}

  [[gnu::cold]] agreement_round& open(const comm_state& comm, std::uint64_t round) {
    if (agreement_round* const known = find(comm.id, round)) return *known;
    return rounds_.emplace_back(
        agreement_round{comm.id, round, comm.origin, comm.members(), agreement{comm.size, comm.rank}});
  }

  // `in` has read the body's topic.
  [[gnu::cold]] void receive(int from, std::string_view body, wire::reader& in) {
    const std::uint64_t id = in.number();
    const std::uint64_t round = in.number();
    const std::uint64_t origin = in.number();
    agreement_round* a = find(id, round);
    if (a == nullptr) {
      const comm_monitor* const monitor = registry_.find(id);
      const auto is_making_it = [&](const agreement_round& other) {
        return other.awaited && agreement_round::name(other.communicator, other.round) == origin;
      };
      if (monitor == nullptr) return std::ranges::any_of(rounds_, is_making_it) ? void() : registry_.deny(from, id);
      // A later round needs this rank's signature on the next, unless it has been dropped.
      if (round < monitor->comm().agreements_done || round - monitor->comm().agreements_done > 1) return;
      a = &open(monitor->comm(), round);
    }
    const auto sender = std::ranges::find(a->members, from);
    if (sender == a->members.end()) wire::reader::malformed();
    const bool listens = a->state.receive(static_cast<int>(sender - a->members.begin()), in);
    // It has missed something. If the marks here have changed, it is about to get them anyway.
    if (listens && body != a->sent && message(*a) == a->sent) mesh_.tell(from, a->sent);
  }

  // Returns whether any census has changed.
  [[gnu::cold]] bool poll() {
    bool changed = false;
    std::size_t past = 0;
    for (agreement_round& a : rounds_) {
      comm_monitor* const monitor = registry_.find(a.communicator);
      if (monitor != nullptr && !a.state.decided()) exclude_departed(a, *monitor);
      changed |= spread(a, monitor);
      past += a.state.decided() ? 1U : 0U;
    }
    rounds_.remove_if([&](const agreement_round& a) {
      return !a.awaited && (a.state.decided() ? past-- > max_decided : registry_.find(a.communicator) == nullptr);
    });
    return changed;
  }

 private:
  static constexpr std::size_t max_decided = 64;

  [[nodiscard, gnu::cold]] agreement_round* find(std::uint64_t id, std::uint64_t round) {
    for (agreement_round& a : rounds_)
      if (a.communicator == id && a.round == round) return &a;
    return nullptr;
  }

  [[nodiscard, gnu::cold]] static std::string message(const agreement_round& a) {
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

    // This rank may be waiting for that one in the communicator's set-up.
    for (int rank = 0; rank < comm.size && !a.state.has(comm.rank, agreement::joined); ++rank)
      if (a.state.has(rank, agreement::excluded))
        return monitor.declare_failure(
            {{errc::peer_lost, text(comm.name(rank), " has left or died; see its own output"), {rank}}});
  }

  // A reminder repeats the marks to the next in the ring, whose link or communicator may be newer than they are.
  [[gnu::cold]] bool spread(agreement_round& a, const comm_monitor* monitor) {
    const std::string now = message(a);
    const bool changed = std::exchange(a.sent, now) != now;
    if (changed) mesh_.tell_each(a.members, now);
    if (monitor == nullptr || a.state.decided() || clock::now() < a.next_reminder) return changed;
    a.next_reminder = clock::now() + 50ms;

    // Each dial across a cut takes long to fail, so the more are silent, the more are tried at once.
    const comm_state& comm = monitor->comm();
    std::size_t wanted = std::min<std::size_t>(1 + a.state.with(agreement::silent).size(), 16);
    if (a.state.has(comm.rank, agreement::excluded)) wanted = 0;
    for (int distance = 1; distance < comm.size && wanted != 0; ++distance) {
      const int next = (comm.rank + distance) % comm.size;
      if (a.state.has(next, agreement::excluded)) continue;
      extras_.link(comm.in_job(next));
      mesh_.tell(comm.in_job(next), now);
      --wanted;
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
