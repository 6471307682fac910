// The control thread's work for one communicator. It picks the failure that all members will throw, compares their call
// histories, and asks and answers straggler queries.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <optional>
#include <rondo/control/departure_table.hpp>
#include <rondo/control/health/desync_checker.hpp>
#include <rondo/control/health/informed_members.hpp>
#include <rondo/control/health/straggler_query.hpp>
#include <rondo/control/net/flood_scope.hpp>
#include <rondo/control/net/mesh.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class comm_monitor {
 public:
  // Ranks may find different failures at the same moment. Each collects reports until every member that is left has
  // heard of one, and then takes the one with the least timestamp, so that all take the same. A member that does not
  // answer is awaited for this long.
  static constexpr interval report_window = 50ms;

  comm_monitor(comm_state& comm, mesh& links, departure_table& departures)
      : comm_{comm}, mesh_{links}, departures_{departures}, desync_{comm}, informed_{comm.size} {}

  [[nodiscard]] comm_state& comm() const { return comm_; }

  // Reports a failure that this rank has found. The report goes out before this rank's own threads can see the failure
  // and exit, or the neighbours would blame this rank for dying.
  void declare_failure(const comm_failure& found) {
    if (comm_.health.failed() || earliest_) return;
    const std::vector<int>& blamed = found.cause.ranks();
    const std::uint64_t timestamp =
        mesh_.cache().next_timestamp(comm_.in_job(blamed.empty() ? comm_.rank : blamed[0]), comm_.in_job(comm_.rank));
    const std::string key = wire::pack(topic::comm_failure, comm_.id);
    consider(found, timestamp);
    if (comm_.size == 1) return commit_failure();
    announce({key, key + wire::pack(found.last_safe_call) + wire::pack_error(found.cause), timestamp, true});
  }

  // Keeps a report if it is the earliest so far.
  void consider(const comm_failure& found, std::uint64_t timestamp) {
    if (comm_.health.failed() || (earliest_ && earliest_timestamp_ <= timestamp)) return;
    if (!earliest_) due_ = clock::now() + report_window;
    informed_.add(comm_.rank);
    earliest_ = found;
    earliest_timestamp_ = timestamp;
  }

  [[nodiscard]] bool is_collecting_reports() const { return earliest_.has_value(); }

  // Fails the communicator with the earliest report, if there is any.
  void commit_failure() {
    if (earliest_) comm_.fail(*earliest_);
    earliest_.reset();
  }

  // The least number reaches all members, since it serves as the message's timestamp.
  void announce_giving_up() {
    const std::uint64_t finished = comm_.calls.finished();
    if (!comm_.health.note_given_up(finished) || comm_.size == 1) return;
    const std::string key = wire::pack(topic::given_up, comm_.id);
    announce({key, key, finished});
  }

  // Floods this rank's last calls. A leaver's are sticky, since a member may register the communicator only later.
  void announce_calls(bool leaving) {
    const call_history own = desync_.own(leaving);
    const std::string head = wire::pack(topic::call_history, comm_.id);
    if (comm_.size > 1) announce({.key = head + own.key(), .body = head + own.pack(), .sticky = leaving});
  }

  [[nodiscard]] const desync_checker& desync() const { return desync_; }

  // Returns the query about call `number` that is under way, or starts one. A rank counts as stuck if it has shown no
  // activity for `recent_period`.
  straggler_query query_stragglers(std::uint64_t number, interval recent_period) {
    for (const straggler_query& query : queries_)
      if (query.number == number && clock::now() - query.started < straggler_query::lifetime) return query;
    straggler_query& query = find_query(number, serial_ + 1);
    const std::string key = key_of(topic::question, query);
    announce({key, key + wire::pack(recent_period.count())});
    answer(query, recent_period);
    return query;
  }

  // `in` has read the topic and the communicator's id.
  [[gnu::cold]] void receive(topic about, std::uint64_t timestamp, wire::reader& in) {
    if (about == topic::comm_failure) {
      const std::uint64_t last_safe_call = in.number();
      return consider({wire::read_error(in, comm_.size), last_safe_call}, timestamp);
    }
    if (about == topic::call_history) {
      call_history history = call_history::read(in, comm_.size);
      if (history.leaving) departures_.record_leaving(comm_, comm_.in_job(history.rank), leave_evidence::announced);
      return desync_.add(std::move(history));
    }
    if (about == topic::informed) return informed_.merge(in.view());
    if (about == topic::given_up) {
      comm_.health.note_given_up(timestamp);
      return;
    }
    if (about == topic::has_left) return departures_.record_leaving(comm_, in.index(), leave_evidence::confirmed);
    const std::uint64_t number = in.number();
    straggler_query& query = find_query(number, in.number());
    if (about == topic::question) answer(query, interval{in.number(never.count())});
    query.working |= about == topic::working;
    if (about == topic::late) query.note({in.index(comm_.size), in.index(comm_.size + 1) - 1, in.bytes()});
  }

  // Returns whether the communicator has failed since the last time.
  bool poll() {
    consider_lost_ranks();
    sample_activity();
    std::erase_if(queries_, [](const straggler_query& query) {
      return clock::now() - query.started > 5 * straggler_query::lifetime;
    });
    if (!comm_.health.failed() && !earliest_) look_for_failure();
    if (earliest_ && informed_.take_change())
      mesh_.tell_each(comm_.roster(), wire::pack(topic::informed, comm_.id, informed_.bits()));
    if (earliest_ && (clock::now() >= due_ || all_are_informed())) commit_failure();
    return comm_.health.failed() && !std::exchange(had_failed_, true);
  }

  // Takes up the failures of ranks that the departure table has recorded since the last time.
  void consider_lost_ranks() {
    for (; reports_seen_ < departures_.reports().size(); ++reports_seen_) {
      const int job_rank = departures_.reports()[reports_seen_];
      const int rank = comm_.find(job_rank);
      if (rank < 0) continue;
      comm_.health.note_lost(job_rank);
      const auto& [dead, cause, timestamp, notice] = *departures_.failure_of(job_rank);
      consider({{cause.code(), text(comm_.name(rank), " ", cause.message()), {rank}}}, timestamp);
    }
  }

 private:
  // Samples a counter of the calling thread's, to tell for how long it has not changed.
  struct activity {
    std::uint64_t count = 0;
    instant changed = clock::now();

    void see(std::uint64_t now) {
      if (std::exchange(count, now) != now) changed = clock::now();
    }
    [[nodiscard]] interval quiet_for() const { return clock::now() - changed; }
  };

  void announce(gossip item) {
    if (!scope_) scope_ = flood_scope(comm_.members(), mesh_.size());
    item.scope = *scope_;
    mesh_.announce(std::move(item));
  }

  void look_for_failure() {
    std::optional<comm_failure> found = desync_.poll();
    if (!found) found = comm_.health.poll_kernel_observer(departures_.anyone_announced_leaving(comm_));
    if (found) declare_failure(*found);
  }

  [[nodiscard]] bool all_are_informed() const {
    for (int member = 0; member < comm_.size; ++member)
      if (!informed_.has(member) && !comm_.health.has_lost(comm_.in_job(member))) return false;
    return true;
  }

  void sample_activity() {
    advancing_.see(comm_.calls.made() + comm_.calls.advances.read());
    polling_.see(comm_.calls.polls.read());
  }

  [[nodiscard]] std::string key_of(topic about, const straggler_query& query) const {
    return wire::pack(about, comm_.id, query.number, query.serial);
  }

  straggler_query& find_query(std::uint64_t number, std::uint64_t serial) {
    serial_ = std::max(serial_, serial);
    for (straggler_query& query : queries_)
      if (query.number == number && query.serial == serial) return query;
    return queries_.emplace_back(straggler_query{.number = number, .serial = serial});
  }

  // This rank is late if it has not reached the call, or is stuck inside one. If it is waiting inside a call, it is
  // only held up by another. A frozen rank cannot answer, so its neighbours answer for it.
  [[gnu::cold]] void answer(straggler_query& query, interval recent_period) {
    const auto report = [&](int rank, const std::string& doing, int awaits = -1) {
      const std::string key = key_of(topic::late, query) + wire::pack(rank);
      announce({key, key + wire::pack(awaits + 1, doing)});
      query.note({rank, awaits, doing});
    };
    const flight_recorder& calls = comm_.calls;
    const std::uint64_t finished = calls.finished();
    const bool inside_a_call = calls.made() != finished;
    if (!inside_a_call && finished < query.number) report(comm_.rank, last_seen(comm_), calls.awaited_peer);
    sample_activity();
    if (const interval still = std::min(advancing_.quiet_for(), polling_.quiet_for());
        inside_a_call && still > std::max<interval>(recent_period, 200ms))
      report(comm_.rank, text("has been stuck for ", to_string(still), " inside call ", calls.made(),
                              "; does an operator, on_idle or a signal handler not return?"));
    if (inside_a_call && advancing_.quiet_for() <= recent_period) {
      const std::string key = key_of(topic::working, query);
      announce({key, key});
    }
    for (const control_link& link : mesh_.links())
      if (const interval silence = mesh_.now().awake - link.heard; link.listens() && !link.said_goodbye && !link.cut &&
                                                                   silence > mesh_.timing.noticeable_silence &&
                                                                   comm_.find(link.rank) >= 0)
        report(comm_.find(link.rank), text("has been silent for ", to_string(silence), "; it is frozen or cut off"));
  }

  comm_state& comm_;
  mesh& mesh_;
  departure_table& departures_;
  desync_checker desync_;
  informed_members informed_;
  std::optional<std::vector<int>> scope_;  // found when it is first needed
  activity advancing_, polling_;
  std::list<straggler_query> queries_;
  std::uint64_t serial_ = 0;  // the greatest that any query has had
  std::optional<comm_failure> earliest_;
  std::uint64_t earliest_timestamp_ = 0;
  std::size_t reports_seen_ = 0;
  bool had_failed_ = false;
  instant due_;  // when the report window ends
};

}  // namespace rondo::detail
