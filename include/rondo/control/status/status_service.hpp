// Gathers every rank's report for rondo-status. The rank that the tool asks floods a query through the mesh. Each rank
// sends its report, and those that it is sent, to the neighbour from which it first had the query:
//
//   tool --> status_file --> asker --query--> neighbours --query--> theirs
//                                 <--reports--           <--reports--
//
// Only a running rank forwards a query, so the tree forms around the stopped ones. No rank waits for another, and the
// tool alone decides when it has waited long enough.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <rondo/control/status/call_sampler.hpp>
#include <rondo/control/status/link_table.hpp>
#include <rondo/control/status/status_file.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

class status_service {
 public:
  status_service(const wire::peer_table& ranks, mesh& links, const departure_table& departures,
                 const comm_registry& registry)
      : calls{registry}, ranks_{ranks}, mesh_{links}, departures_{departures} {}

  // `in` has read the message's topic.
  [[gnu::cold]] void receive(int from, wire::reader& in) {
    const kind what = in.choice(kind::reports);
    const int asker = in.index(ranks_.size());
    const std::uint64_t number = in.number();
    if (what == kind::query) {
      if (asker != ranks_.rank() && number > queries_[asker].number)
        queries_[asker] = {.number = number, .parent = from, .is_new = true};
      return;
    }
    const auto known = queries_.find(asker);
    for (std::size_t left = in.count(); left != 0; --left) {
      const int rank = in.index(ranks_.size());
      const std::string_view report = in.view();
      if (known != queries_.end() && known->second.number == number) known->second.add(rank, report);
    }
  }

  void poll() {
    if (mesh_.leaving()) return;
    const instant now = mesh_.now().real;
    if (now >= next_tick_) tick(now);
    for (auto& [asker, latest] : queries_) {
      if (std::exchange(latest.is_new, false)) answer(asker, latest);
      if (!latest.reports.empty()) pass_on(asker, latest);
    }
  }

  void close() { file_ = {}; }

  call_sampler calls;
  link_table tcp_links;

 private:
  enum class kind : std::uint8_t { query, reports };

  static constexpr std::size_t max_reported_links = 32;

  // The latest of one asker's.
  struct query {
    std::uint64_t number = 0;
    int parent = 0;
    bool is_new = false;
    std::vector<std::pair<int, std::string>> reports{};  // with their ranks, until they are passed on

    void add(int rank, std::string_view report) { reports.emplace_back(rank, report); }
  };

  // The file is made here since this thread blocks signals, and a write beyond RLIMIT_FSIZE raises one.
  [[gnu::cold]] void tick(instant now) {
    if (std::exchange(next_tick_, now + 50ms) == instant{})
      file_ = {hex(ranks_.job_name().substr(0, 6)), ranks_.rank(), roster()};
    calls.sample(now);
    if (now >= next_link_period_) {
      tcp_links.start_period();
      next_link_period_ = now + (call_sampler::window / 2);
    }
    // A query starts only once the reports of the last have stopped coming. So any number of tools share one query at
    // a time, and none cuts another's short.
    if (now - last_report_ < 100ms || !file_.take_request()) return;
    query& own = queries_[ranks_.rank()];
    own = {.number = own.number + 1, .parent = ranks_.rank(), .is_new = true};
    file_.start_query(own.number);
  }

  [[nodiscard]] job_roster roster() const {
    job_roster all{.started = ranks_[0].join_time};
    for (int rank = 0; rank < ranks_.size(); ++rank) {
      all.started = std::min(all.started, ranks_[rank].join_time);
      all.ranks.push_back({ranks_[rank].host, ranks_[rank].pid});
    }
    return all;
  }

  // A silent neighbour is not sent the query, so that queries do not pile up for a rank that stays stopped.
  [[gnu::cold]] void answer(int asker, query& asked) {
    std::vector<int> neighbours;
    std::vector<absence> absent = departed(asker == ranks_.rank());
    for (const control_link& link : mesh_.links()) {
      if (!link.listens() || link.said_goodbye) continue;
      if (const interval silence = mesh_.now().awake - link.heard; silence > mesh_.timing.noticeable_silence) {
        absent.push_back({.rank = link.rank, .how = absence::kind::silent, .silent_for = silence});
      } else if (link.rank != asked.parent) {
        neighbours.push_back(link.rank);
      }
    }
    mesh_.tell_each(member_list{neighbours}, wire::pack(topic::status, kind::query, asker, asked.number));
    rank_report own = calls.report();
    own.links = tcp_links.recent(max_reported_links);
    own.absent = std::move(absent);
    asked.add(ranks_.rank(), own.pack());
  }

  // All ranks know of a failure, so only the asker lists those. That a rank has left is known only to its neighbours.
  [[nodiscard]] std::vector<absence> departed(bool with_failures) const {
    std::vector<absence> absent;
    for (const departure_table::entry& peer : departures_.entries()) {
      if (peer.failure && with_failures) {
        absent.push_back({.rank = peer.job_rank,
                          .how = peer.failure->dead ? absence::kind::dead : absence::kind::dropped,
                          .cause = std::string{peer.failure->cause.message()}});
      } else if (!peer.failure && peer.link && !peer.link->unanswered) {
        absent.push_back({.rank = peer.job_rank, .how = absence::kind::left});
      }
    }
    return absent;
  }

  [[gnu::cold]] void pass_on(int asker, query& asked) {
    const std::vector<std::pair<int, std::string>> reports = std::exchange(asked.reports, {});
    if (asker == ranks_.rank()) {
      for (const auto& [rank, report] : reports) file_.append(rank, report);
      last_report_ = clock::now();
      return;
    }
    std::string message = wire::pack(topic::status, kind::reports, asker, asked.number, reports.size());
    for (const auto& [rank, report] : reports) message += wire::pack(rank, report);
    mesh_.tell(asked.parent, message);
  }

  const wire::peer_table& ranks_;
  mesh& mesh_;
  const departure_table& departures_;
  status_file file_;
  std::map<int, query> queries_;  // by asker
  instant next_tick_, next_link_period_, last_report_;
};

}  // namespace rondo::detail
