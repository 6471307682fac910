// Control links beyond the mesh's own. A job makes none while all its ranks are there and no message is overdue.
//
// Once ranks have left the job, the mesh may fall apart and a death go unseen, so each communicator that lives on
// joins its members in a ring. And a rank whose send or receive stalls asks that one peer whether it is still there.
#pragma once

#include <algorithm>
#include <optional>
#include <rondo/control/health/comm_monitor.hpp>
#include <rondo/control/net/connection_manager.hpp>
#include <vector>

namespace rondo::detail {

class extra_links {
 public:
  extra_links(int rank, mesh& links, connection_manager& connections)
      : rank_{rank}, mesh_{links}, connections_{connections} {}

  // It has said goodbye, or no longer answers.
  struct absence {
    int rank;
    instant doubt{};          // a communicator that was made before this may be going on beyond a cut, with that rank
    bool unanswered = false;  // nothing says that it has ended
  };

  [[nodiscard]] const std::vector<absence>& absences() const { return absences_; }
  [[nodiscard]] bool gone(int job_rank) const {
    return std::ranges::find(absences_, job_rank, &absence::rank) != absences_.end();
  }
  [[gnu::cold]] void note_gone(absence one) {
    if (!gone(one.rank)) absences_.push_back(one);
  }

  void note_degraded() {
    if (!degraded_since_) degraded_since_ = clock::now();
  }

  [[gnu::cold]] void poll() {
    for (const mesh::neighbour& n : mesh_.neighbours()) {
      if (!n.said_goodbye && !n.socket.ended()) continue;
      note_gone({n.rank, n.surely_gone() ? instant{} : instant::max()});
      if (!degraded_since_)
        mesh_.announce({.key = "thinned", .body = wire::pack(topic::mesh_degraded), .sticky = true});
      note_degraded();
    }
  }

  // The pause keeps a job whose ranks all leave together from dialing.
  [[gnu::cold]] void link_ring(const comm_state& comm) {
    if (!degraded_since_ || clock::now() - *degraded_since_ < 200ms || comm.health.failed()) return;
    for (int distance = 1; distance < comm.size; ++distance)
      if (const int next = comm.in_job((comm.rank + distance) % comm.size); !gone(next)) return link(next);
  }

  [[gnu::cold]] void probe(int job_rank) {
    constexpr std::size_t max_links = 64;
    if (dialed_.size() < max_links) link(job_rank);
  }

  [[gnu::cold]] void probe(const comm_state& comm, int job_rank) {
    probe(job_rank);
    mesh_.tell(job_rank, wire::pack(topic::still_there, comm.id));
  }

  [[gnu::cold]] void link(int job_rank) {
    if (gone(job_rank) || std::ranges::find(dialed_, job_rank) != dialed_.end()) return;
    for (const mesh::neighbour& n : mesh_.neighbours())
      if (n.rank == job_rank) return;
    dialed_.push_back(job_rank);
    connections_.dial(mesh::link_key(rank_, job_rank, mesh::extra));
  }

 private:
  int rank_;
  mesh& mesh_;
  connection_manager& connections_;
  std::vector<absence> absences_;
  std::vector<int> dialed_;
  std::optional<instant> degraded_since_;
};

}  // namespace rondo::detail
