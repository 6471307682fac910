// Control links in addition to the mesh's regular ones. A job opens none until some rank has left it, or has left a
// communicator. They have two uses:
//
//   - Once ranks have left the job, the mesh may fall apart, and a death could go unseen. So each communicator that is
//     still in use links its members in a ring.
//   - A rank whose send or receive has stalled probes that peer, to find out whether it is among those that have left.
#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <rondo/control/departure_table.hpp>
#include <rondo/control/net/mesh.hpp>
#include <set>

namespace rondo::detail {

class extra_links {
 public:
  extra_links(mesh& links, const departure_table& departures) : mesh_{links}, departures_{departures} {}

  void note_degraded() {
    if (!degraded_since_) degraded_since_ = clock::now();
  }

  // Tells the job when this rank first learns of a departure, and starts the probes that are waiting.
  void poll() {
    if (!degraded_since_ && !departures_.entries().empty()) {
      mesh_.announce({.key = "thinned", .body = wire::pack(topic::mesh_degraded), .sticky = true});
      note_degraded();
    }
    while (!waiting_.empty() && make_room_for_probe()) {
      if (needs_probe(waiting_.front())) mesh_.open_link(waiting_.front(), mesh::role::probe);
      is_waiting_.erase(waiting_.front());
      waiting_.pop_front();
    }
  }

  // Links this rank to the next member that is still there. The delay saves the dials when all ranks leave together.
  void link_ring(const comm_state& comm) {
    if (!degraded_since_ || clock::now() - *degraded_since_ < 200ms || comm.health.failed()) return;
    for (int distance = 1; distance < comm.size; ++distance)
      if (link(comm.in_job((comm.rank + distance) % comm.size))) return;
  }

  // A link shows whether the rank is alive. With a communicator, the rank is also asked whether it still has that.
  void probe(int job_rank, const comm_state* comm) {
    if (!degraded_since_ && (comm == nullptr || !departures_.anyone_announced_leaving(*comm))) return;
    if (needs_probe(job_rank) && is_waiting_.insert(job_rank).second) waiting_.push_back(job_rank);
    if (comm != nullptr) mesh_.tell(job_rank, wire::pack(topic::still_there, comm->id));
  }

  // Opens a link to a rank, unless there is one. Returns false if the rank has gone, or seems to have.
  bool link(int job_rank) {
    if (departures_.status(job_rank).disconnected) return false;
    for (const control_link& each : mesh_.links())
      if (each.rank == job_rank && each.kind != mesh::role::probe) return !each.seems_gone() && !each.cut;
    mesh_.open_link(job_rank, mesh::role::extra);
    return true;
  }

 private:
  static constexpr std::size_t max_probes = 64;

  [[nodiscard]] bool needs_probe(int job_rank) const {
    return !departures_.status(job_rank).departed() &&
           std::ranges::count(mesh_.links(), job_rank, &control_link::rank) == 0;
  }

  // When more peers are in question than that, they take turns. A probe that has had time to be answered is closed.
  bool make_room_for_probe() {
    const auto is_own = [&](const control_link& each) { return mesh_.is_own_probe(each); };
    if (std::cmp_less(std::ranges::count_if(mesh_.links(), is_own), max_probes)) return true;
    for (control_link& each : mesh_.links()) {
      const bool answered = each.has_spoken && !each.suspected && mesh_.now().awake - each.opened > 400ms;
      if (!is_own(each) || (!answered && !each.ended && !each.cut)) continue;
      mesh_.close_probe(each);
      return true;
    }
    return false;
  }

  mesh& mesh_;
  const departure_table& departures_;
  std::deque<int> waiting_;  // the ranks to probe, in turn
  std::set<int> is_waiting_;
  std::optional<instant> degraded_since_;
};

}  // namespace rondo::detail
