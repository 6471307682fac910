// This rank's communicators, as the control thread knows them. It passes each control message to the right monitor, and
// fails the communicators that a failed rank is a member of, and no others.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <memory>
#include <rondo/control/health/comm_monitor.hpp>
#include <rondo/control/health/failure_detector.hpp>
#include <rondo/control/health/final_call_checker.hpp>
#include <rondo/control/health/path_table.hpp>
#include <rondo/control/net/mesh_repair.hpp>
#include <rondo/core/scan_limiter.hpp>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

namespace rondo::detail {

class comm_registry {
 public:
  comm_registry(int rank, mesh& links, extra_links& extras, failure_detector& detector, departure_table& departures)
      : rank_{rank}, mesh_{links}, extras_{extras}, detector_{detector}, departures_{departures} {}

  // The other members may have been quicker, and have failed or left already, so the sticky gossip is replayed for it.
  void add_comm(comm_state& comm) {
    by_id_.emplace(comm.id, monitors_.emplace(monitors_.end(), comm, mesh_, departures_));
    active_.insert(comm.id);
    for (const gossip& old : mesh_.cache().sticky()) {
      wire::reader in{old.body};
      const topic about = in.choice(topic::mesh_degraded);
      if (about <= topic::call_history && in.number() == comm.id) monitors_.back().receive(about, old.timestamp, in);
    }
    monitors_.back().consider_lost_ranks();
  }

  // Tells the members that this rank will make no more calls on the communicator.
  void announce_leaving(const std::shared_ptr<comm_state>& comm) {
    comm_monitor* const monitor = find(comm->id);
    if (monitor == nullptr) return;
    if (!comm->health.failed()) monitor->announce_calls(true);
    final_calls.add(comm, monitor->desync());
  }

  void remove_comm(const std::shared_ptr<comm_state>& comm) {
    announce_leaving(comm);
    if (const auto entry = by_id_.extract(comm->id)) monitors_.erase(entry.mapped());
    active_.erase(comm->id);
    departures_.forget(*comm);
    forget_old_removals();
    removed_.emplace_back(comm->id, clock::now());
  }

  // Null unless this rank has that communicator. The next `poll` looks at it.
  [[nodiscard]] comm_monitor* find(std::uint64_t id) {
    const auto found = by_id_.find(id);
    if (found == by_id_.end()) return nullptr;
    active_.insert(id);
    return &*found->second;
  }

  [[nodiscard]] const std::list<comm_monitor>& monitors() const { return monitors_; }

  [[nodiscard]] bool is_collecting_reports() const {
    return std::ranges::any_of(active_, [&](std::uint64_t id) { return by_id_.at(id)->is_collecting_reports(); });
  }

  void commit_failure() {
    for (comm_monitor& monitor : monitors_) monitor.commit_failure();
  }

  // Answers a rank that has asked about a communicator which this rank does not have.
  void deny(int asker, std::uint64_t id) { mesh_.tell(asker, wire::pack(topic::has_left, id, rank_)); }

  // Fails all communicators of `job_rank`, for a fault of that rank which only this one has seen.
  void blame_rank(int job_rank, errc code, std::string_view description) {
    all_are_active_ = true;
    for (comm_monitor& monitor : monitors_)
      if (const int rank = monitor.comm().find(job_rank); rank >= 0)
        monitor.declare_failure({{code, description, {rank}}, monitor.comm().calls.finished()});
  }

  // Records that data to `job_rank` has not moved for too long, and fails the communicators that have both ranks.
  void blame_path(int job_rank, std::string diagnosis) {
    const bool is_known = paths.is_broken(job_rank);
    paths.note_stalled(job_rank, std::move(diagnosis));
    if (is_known) return;
    all_are_active_ = true;
    for (comm_monitor& monitor : monitors_)
      if (const std::optional<error> cause = paths.find_broken(monitor.comm()))
        monitor.declare_failure({*cause, monitor.comm().calls.finished()});
  }

  // `in` has read the item's topic.
  void receive(int from, const gossip& item, topic about, wire::reader& in) {
    if (about == topic::mesh_degraded) return extras_.note_degraded();
    if (about >= topic::failed_rank) return detector_.receive(item, about, in);
    const std::uint64_t id = in.number();
    comm_monitor* const monitor = find(id);
    if (about == topic::call_history) final_calls.receive(id, in);
    if (about == topic::still_there) {
      if (monitor == nullptr && !may_have_data_under_way(from, id)) deny(from, id);
    } else if (monitor != nullptr) {
      monitor->receive(about, item.timestamp, in);
    }
  }

  // Returns whether a communicator has failed. Of very many, it looks each time only at those with news.
  bool poll() {
    detector_.poll();
    extras_.poll();
    bool has_failed = false;
    const auto poll_one = [&](comm_monitor& monitor) {
      has_failed |= monitor.poll();
      extras_.link_ring(monitor.comm());
      if (monitor.is_collecting_reports()) active_.insert(monitor.comm().id);
    };
    const auto poll_all = [&] { std::ranges::for_each(monitors_, poll_one); };
    const std::set<std::uint64_t> with_news = std::exchange(active_, {});
    all_are_active_ |= std::exchange(reports_seen_, departures_.reports().size()) != departures_.reports().size();
    if (std::exchange(all_are_active_, false)) {
      poll_all();
    } else if (!limiter_.run(monitors_.size(), poll_all)) {
      for (const std::uint64_t id : with_news) poll_one(*by_id_.at(id));
    }
    return has_failed;
  }

  final_call_checker final_calls;
  path_table paths;

 private:
  using removal = std::pair<std::uint64_t, instant>;  // a communicator's id, and when this rank left it

  // A rank that is told that this one has left stops waiting for its messages, so it is not told while one may be held
  // up on the way. The transport needs a moment to notice a stall.
  bool may_have_data_under_way(int asker, std::uint64_t id) {
    forget_old_removals();
    return paths.is_stalled(asker) || std::ranges::count(removed_, id, &removal::first) != 0;
  }

  void forget_old_removals() {
    constexpr std::size_t max_remembered = 64;
    while (removed_.size() > max_remembered || (!removed_.empty() && clock::now() - removed_.front().second > 300ms))
      removed_.pop_front();
  }

  int rank_;
  mesh& mesh_;
  extra_links& extras_;
  failure_detector& detector_;
  departure_table& departures_;
  std::list<comm_monitor> monitors_;
  std::unordered_map<std::uint64_t, std::list<comm_monitor>::iterator> by_id_;
  std::set<std::uint64_t> active_;  // the ids of those that have had news, or are collecting reports
  bool all_are_active_ = false;
  std::size_t reports_seen_ = 0;  // of the departure table
  scan_limiter limiter_;
  std::list<removal> removed_;  // the latest
};

}  // namespace rondo::detail
