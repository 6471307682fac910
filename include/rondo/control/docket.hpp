// The control thread's file on one communicator: its claims, its roll calls and its verdict.
#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <rondo/control/claims.hpp>
#include <rondo/control/mesh.hpp>
#include <rondo/control/roll_call.hpp>
#include <string>
#include <vector>

namespace rondo::detail {

// News starts with its topic, and with the communicator that it is about unless it is about the job.
enum class topic : std::uint8_t { verdict, claim, question, late, working, still_there, has_left, casualty, thinned };

class docket {
 public:
  docket(group& members, mesh& links) : team_{members}, mesh_{links}, claims_{members} {}

  [[nodiscard]] group& members() const { return team_; }

  // Neighbours are told before this rank's own thread can learn of it and exit, or they would blame this rank.
  [[gnu::cold]] void rule(const verdict& found) {
    if (team_.state.failed()) return;
    const std::string key = wire::pack(topic::verdict, team_.id);
    if (team_.size > 1) mesh_.announce(key, key + wire::pack(found.spares) + wire::pack_error(found.cause), true);
    team_.state.record(found);
  }

  [[gnu::cold]] void make_claim(bool leaving) {
    const claim own = claims_.own(leaving);
    const std::string head = wire::pack(topic::claim, team_.id);
    if (team_.size > 1) mesh_.announce(head + own.key(), head + own.pack(), leaving);
  }

  [[nodiscard]] bool anyone_took_leave() const { return claims_.anyone_left(); }

  // The roll call for `number` that is under way, or a new one. What a rank has not done `lately`, it is not doing.
  [[gnu::cold]] roll_call call_roll(std::uint64_t number, interval lately) {
    for (const roll_call& roll : rolls_)
      if (roll.number == number && clock::now() - roll.started < roll_call::lifetime) return roll;
    roll_call& roll = find_roll(number, serial_ + 1);
    const std::string key = key_of(topic::question, roll);
    mesh_.announce(key, key + wire::pack(lately.count()));
    answer(roll, lately);
    return roll;
  }

  [[gnu::cold]] void hear(topic about, wire::reader& in) {
    if (about == topic::verdict) {
      const std::uint64_t spares = in.number();
      return rule({wire::read_error(in), spares});
    }
    if (about == topic::claim) return claims_.file(claim::read(in, team_.size));
    if (about == topic::has_left) return left.push_back(in.index());
    const std::uint64_t number = in.number();
    roll_call& roll = find_roll(number, in.number());
    if (about == topic::question) answer(roll, interval{in.number(never.count())});
    roll.working |= about == topic::working;
    if (about == topic::late) {
      const int rank = in.index(team_.size);
      roll.note_late(rank, in.view());
    }
  }

  [[gnu::cold]] void review() {
    look_at_caller();
    if (team_.state.failed()) return;
    std::optional<verdict> found = claims_.review();
    if (!found) found = team_.state.ask_sentry(claims_.anyone_left());
    if (found) rule(*found);
    std::erase_if(rolls_, [](const roll_call& roll) { return clock::now() - roll.started > 5 * roll_call::lifetime; });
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

  [[nodiscard, gnu::cold]] std::string key_of(topic about, const roll_call& roll) const {
    return wire::pack(about, team_.id, roll.number, roll.serial);
  }

  [[gnu::cold]] roll_call& find_roll(std::uint64_t number, std::uint64_t serial) {
    serial_ = std::max(serial_, serial);
    for (roll_call& roll : rolls_)
      if (roll.number == number && roll.serial == serial) return roll;
    return rolls_.emplace_back(roll_call{.number = number, .serial = serial});
  }

  // A rank that waits inside a call is a victim too. A frozen one cannot answer, so its neighbours do.
  [[gnu::cold]] void answer(roll_call& roll, interval lately) {
    const auto report = [&](int rank, const std::string& doing) {
      const std::string key = key_of(topic::late, roll) + wire::pack(rank);
      mesh_.announce(key, key + wire::pack(doing));
      roll.note_late(rank, doing);
    };
    const journal& calls = team_.calls;
    const std::uint64_t finished = calls.finished();
    const bool inside_a_call = calls.made() != finished;
    if (!inside_a_call && finished < roll.number) report(team_.rank, last_seen(calls));
    look_at_caller();
    if (const interval still = std::min(advancing_.quiet_for(), polling_.quiet_for());
        inside_a_call && still > std::max<interval>(lately, 200ms))
      report(team_.rank, text("has been stuck for ", spell(still), " inside call ", calls.made(),
                              "; does an operator, on_idle or a signal handler not return?"));
    if (inside_a_call && advancing_.quiet_for() <= lately) {
      const std::string news = key_of(topic::working, roll);
      mesh_.announce(news, news);
    }
    for (const mesh::neighbour& n : mesh_.neighbours())
      if (n.line.open() && n.silence > 3 * mesh_.pulse() && team_.find(n.rank) >= 0)
        report(team_.find(n.rank), text("has been silent for ", spell(n.silence), "; it is frozen or cut off"));
  }

  group& team_;
  mesh& mesh_;
  claim_book claims_;
  activity advancing_, polling_;
  std::list<roll_call> rolls_;
  std::uint64_t serial_ = 0;
};

}  // namespace rondo::detail
