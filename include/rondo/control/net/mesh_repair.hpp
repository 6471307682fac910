// Control links in addition to the mesh's regular ones. A job opens none while all its ranks are there and no send or
// receive is overdue. They have two uses:
//
//   - Once ranks have left the job, the mesh may fall apart, and a death could go unseen. So each communicator that is
//     still in use links its members in a ring.
//   - A rank whose send or receive has stalled links to that peer, to find out whether it is still there.
#pragma once

#include <algorithm>
#include <optional>
#include <rondo/control/departure_table.hpp>
#include <rondo/control/net/connection_manager.hpp>
#include <rondo/control/net/mesh.hpp>
#include <vector>

namespace rondo::detail {

class extra_links {
 public:
  extra_links(int rank, mesh& links, connection_manager& connections, departure_table& departures)
      : rank_{rank}, mesh_{links}, connections_{connections}, departures_{departures} {}

  void note_degraded() {
    if (!degraded_since_) degraded_since_ = clock::now();
  }

  // Records the links that have ended, and tells the job when the first does.
  void poll() {
    if (departures_.any_failure()) note_degraded();
    for (const mesh::neighbour& n : mesh_.neighbours()) {
      if (!n.said_goodbye && !n.socket.ended()) continue;
      departures_.record_disconnection(n.rank, {n.surely_gone() ? instant{} : instant::max()});
      if (!degraded_since_)
        mesh_.announce({.key = "thinned", .body = wire::pack(topic::mesh_degraded), .sticky = true});
      note_degraded();
    }
  }

  // Links this rank to the next member that is still there. The delay saves the dials when all ranks leave together.
  void link_ring(const comm_state& comm) {
    if (!degraded_since_ || clock::now() - *degraded_since_ < 200ms || comm.health.failed()) return;
    for (int distance = 1; distance < comm.size; ++distance)
      if (const int next = comm.in_job((comm.rank + distance) % comm.size); !departures_.status(next).disconnected)
        return link(next);
  }

  // A link shows whether the rank is alive. With a communicator, the rank is also asked whether it still has that.
  void probe(int job_rank, const comm_state* comm) {
    constexpr std::size_t max_links = 64;
    if (dialed_.size() < max_links) link(job_rank);
    if (comm != nullptr) mesh_.tell(job_rank, wire::pack(topic::still_there, comm->id));
  }

  // Dials a rank, unless it has disconnected, has been dialed before, or is a neighbour.
  void link(int job_rank) {
    if (departures_.status(job_rank).disconnected || std::ranges::find(dialed_, job_rank) != dialed_.end()) return;
    for (const mesh::neighbour& n : mesh_.neighbours())
      if (n.rank == job_rank) return;
    dialed_.push_back(job_rank);
    connections_.dial(mesh::link_key(rank_, job_rank, mesh::extra));
  }

 private:
  int rank_;
  mesh& mesh_;
  connection_manager& connections_;
  departure_table& departures_;
  std::vector<int> dialed_;
  std::optional<instant> degraded_since_;
};

}  // namespace rondo::detail
