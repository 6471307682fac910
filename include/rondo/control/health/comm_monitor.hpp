// The control thread's file on one communicator: its claims, its roll calls and its verdict.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <optional>
#include <rondo/control/health/desync_checker.hpp>
#include <rondo/control/health/straggler_query.hpp>
#include <rondo/control/net/mesh.hpp>
#include <string>
#include <vector>

namespace rondo::detail {

class comm_monitor {
 public:
  // Ranks may find different failures at the same moment. Each waits this long after the first that it hears of, in
  // which the others reach it too, and takes the foremost.
  static constexpr interval deliberation = 50ms;

  comm_monitor(comm_state& members, mesh& links) : team_{members}, mesh_{links}, claims_{members} {}

  [[nodiscard]] comm_state& members() const { return team_; }

  // Neighbours are told before this rank's own thread can learn of it and exit, or they would blame this rank.
  [[gnu::cold]] void declare_failure(const comm_failure& found) {
    if (team_.health.failed() || foremost_) return;
    const std::vector<int>& blamed = found.cause.ranks();
    const std::uint64_t precedence =
        mesh_.desk().precedence_of(team_.in_job(blamed.empty() ? team_.rank : blamed[0]), team_.in_job(team_.rank));
    const std::string key = wire::pack(topic::comm_failure, team_.id);
    consider(found, precedence);
    if (team_.size == 1) return commit_failure();
    mesh_.announce({key, key + wire::pack(found.last_safe_call) + wire::pack_error(found.cause), precedence, true});
  }

  [[gnu::cold]] void consider(const comm_failure& found, std::uint64_t precedence) {
    if (team_.health.failed() || (foremost_ && precedence_ <= precedence)) return;
    if (!foremost_) due_ = clock::now() + deliberation;
    foremost_ = found;
    precedence_ = precedence;
  }

  [[nodiscard]] bool deliberates() const { return foremost_.has_value(); }

  [[gnu::cold]] void commit_failure() {
    if (foremost_) team_.fail(*foremost_);
    foremost_.reset();
  }

  [[gnu::cold]] void announce_calls(bool leaving) {
    const call_history own = claims_.own(leaving);
    const std::string head = wire::pack(topic::call_history, team_.id);
    if (team_.size > 1) mesh_.announce({.key = head + own.key(), .body = head + own.pack(), .standing = leaving});
  }

  [[nodiscard]] const desync_checker& claims() const { return claims_; }
  [[nodiscard]] bool anyone_took_leave() const { return claims_.anyone_left(); }

  // The roll call for `number` that is under way, or a new one. What a rank has not done `lately`, it is not doing.
  [[gnu::cold]] straggler_query query_stragglers(std::uint64_t number, interval lately) {
    for (const straggler_query& roll : rolls_)
      if (roll.number == number && clock::now() - roll.started < straggler_query::lifetime) return roll;
    straggler_query& roll = find_roll(number, serial_ + 1);
    const std::string key = key_of(topic::question, roll);
    mesh_.announce({key, key + wire::pack(lately.count())});
    answer(roll, lately);
    return roll;
  }

  [[gnu::cold]] void hear(topic about, std::uint64_t precedence, wire::reader& in) {
    if (about == topic::comm_failure) {
      const std::uint64_t last_safe_call = in.number();
      return consider({wire::read_error(in, team_.size), last_safe_call}, precedence);
    }
    if (about == topic::call_history) return claims_.file(call_history::read(in, team_.size));
    if (about == topic::has_left) {
      const int job_rank = in.index();
      if (team_.find(job_rank) >= 0 && std::ranges::find(left, job_rank) == left.end()) left.push_back(job_rank);
      return;
    }
    const std::uint64_t number = in.number();
    straggler_query& roll = find_roll(number, in.number());
    if (about == topic::question) answer(roll, interval{in.number(never.count())});
    roll.working |= about == topic::working;
    if (about == topic::late) roll.note({in.index(team_.size), in.index(team_.size + 1) - 1, in.bytes()});
  }

  [[gnu::cold]] void review() {
    look_at_caller();
    std::erase_if(rolls_, [](const straggler_query& roll) {
      return clock::now() - roll.started > 5 * straggler_query::lifetime;
    });
    if (clock::now() >= due_) commit_failure();
    if (team_.health.failed() || foremost_) return;
    std::optional<comm_failure> found = claims_.review();
    if (!found) found = team_.health.poll_kernel_observer(claims_.anyone_left());
    if (found) declare_failure(*found);
  }

  std::vector<int> left;  // ranks of the job that were asked, and no longer have this communicator

 private:
  // When a counter of the calling thread's was last seen to change.
  struct activity {
    std::uint64_t count = 0;
    instant changed = clock::now();

    void see(std::uint64_t now) {
      if (std::exchange(count, now) != now) changed = clock::now();
    }
    [[nodiscard]] interval quiet_for() const { return clock::now() - changed; }
  };

  void look_at_caller() {
    advancing_.see(team_.calls.made() + team_.calls.advances.read());
    polling_.see(team_.calls.polls.read());
  }

  [[nodiscard, gnu::cold]] std::string key_of(topic about, const straggler_query& roll) const {
    return wire::pack(about, team_.id, roll.number, roll.serial);
  }

  [[gnu::cold]] straggler_query& find_roll(std::uint64_t number, std::uint64_t serial) {
    serial_ = std::max(serial_, serial);
    for (straggler_query& roll : rolls_)
      if (roll.number == number && roll.serial == serial) return roll;
    return rolls_.emplace_back(straggler_query{.number = number, .serial = serial});
  }

  // A rank that waits inside a call is a victim too. A frozen one cannot answer, so its neighbours do.
  [[gnu::cold]] void answer(straggler_query& roll, interval lately) {
    const auto report = [&](int rank, const std::string& doing, int awaits = -1) {
      const std::string key = key_of(topic::late, roll) + wire::pack(rank);
      mesh_.announce({key, key + wire::pack(awaits + 1, doing)});
      roll.note({rank, awaits, doing});
    };
    const flight_recorder& calls = team_.calls;
    const std::uint64_t finished = calls.finished();
    const bool inside_a_call = calls.made() != finished;
    if (!inside_a_call && finished < roll.number) report(team_.rank, last_seen(team_), calls.awaited_peer);
    look_at_caller();
    if (const interval still = std::min(advancing_.quiet_for(), polling_.quiet_for());
        inside_a_call && still > std::max<interval>(lately, 200ms))
      report(team_.rank, text("has been stuck for ", to_string(still), " inside call ", calls.made(),
                              "; does an operator, on_idle or a signal handler not return?"));
    if (inside_a_call && advancing_.quiet_for() <= lately) {
      const std::string key = key_of(topic::working, roll);
      mesh_.announce({key, key});
    }
    for (const mesh::neighbour& n : mesh_.neighbours())
      if (n.listens() && n.silence > 3 * mesh_.pulse() && team_.find(n.rank) >= 0)
        report(team_.find(n.rank), text("has been silent for ", to_string(n.silence), "; it is frozen or cut off"));
  }

  comm_state& team_;
  mesh& mesh_;
  desync_checker claims_;
  activity advancing_, polling_;
  std::list<straggler_query> rolls_;
  std::uint64_t serial_ = 0;
  std::optional<comm_failure> foremost_;
  std::uint64_t precedence_ = 0;
  instant due_;
};

}  // namespace rondo::detail
