// Every schedule, proved symbolically. A communicator of one runs none: it copies.
#include <random>

#include "support/catalogue.hpp"
#include "support/catch.hpp"
#include "support/schedule_checker.hpp"

namespace test {
namespace {

using rondo::detail::algorithm;
using rondo::detail::collective;
using rondo::detail::host_support;
using rondo::detail::participant_list;
using rondo::detail::schedule;

void prove(const listed_algorithm& a, const participant_list& participants, int root, bool in_place) {
  INFO(a.name() << " on " << participants.ranks() << " ranks in " << participants.count() << " participants, root "
                << root << ", in place " << in_place);
  REQUIRE_NOTHROW(schedule_checker{a.kind, participants, root, in_place, [&](int participant) {
                                     return a.how->build({participants, participant, root, in_place});
                                   }});
}

}  // namespace

TEST_CASE("every schedule is sound and gives the canonical result on 2 to 130 ranks, in place or not") {
  for (int size = 2; size <= 130; ++size) {
    const participant_list participants = participant_list::single_ranks(size);
    for (const listed_algorithm& a : every_algorithm()) {
      prove(a, participants, size * 7 / 11, true);
      prove(a, participants, size % 3 == 0 ? 0 : size - 1, false);
      for (int root = 0; root < size && size <= 17 && traits_of(a.kind).root != rondo::detail::root_role::none; ++root)
        prove(a, participants, root, true);
    }
  }
}

TEST_CASE("every schedule is sound on a sample of up to 4,096 ranks", "[exhaustive]") {
  for (const int size : {257, 1000, 1023, 3001, 4095, 4096}) {
    const participant_list participants = participant_list::single_ranks(size);
    for (const listed_algorithm& a : every_algorithm()) {
      const bool quadratic = traits_of(a.kind).has_shares() || a.how->name == algorithm::direct;
      if (size < 3000 || !quadratic || (size == 4096 && a.kind == rondo::detail::collective::allreduce))
        prove(a, participants, size * 7 / 11, true);
    }
  }
}

TEST_CASE("schedules between hosts are canonical for even, uneven, round-robin and random placements") {
  std::vector<rondo::detail::placement> placements;
  std::mt19937 random{7};  // NOLINT(*-generator-seed)
  for (int ranks = 3; ranks <= 130; ++ranks) {
    for (const int each : {2, 3, 4, 6, 8})
      for (const bool round_robin : {false, true}) placements.push_back(hosts_of(ranks, each, round_robin));
    std::vector<int> hosts(static_cast<std::size_t>(ranks));
    for (int& host : hosts) host = static_cast<int>(random() % 7);
    placements.emplace_back(hosts);
    std::ranges::sort(hosts);
    placements.emplace_back(hosts);
  }
  for (const rondo::detail::placement& hosts : placements) {
    const participant_list participants{hosts};
    for (const listed_algorithm& a : every_algorithm()) {
      const bool allowed = a.how->hierarchy >= host_support::equal_hosts ||
                           (a.how->hierarchy == host_support::regular_hosts && participants.regular) ||
                           (a.how->hierarchy == host_support::consecutive_hosts && participants.consecutive);
      if (allowed && participants.count() > 1)
        prove(a, participants, participants.count() / 2, participants.ranks() % 2 == 0);
    }
  }
}

TEST_CASE("the checker rejects broken schedules") {
  const participant_list four = participant_list::single_ranks(4);
  std::vector<schedule> schedules;
  schedules.reserve(4);
  for (int rank = 0; rank < 4; ++rank) schedules.push_back(rondo::detail::halving_doubling({four, rank}));
  auto& first = schedules[1].rounds[0];
  std::string fault;
  SECTION("operands swapped") {
    std::swap(schedules[1].operands[0], schedules[1].operands[1]);
    fault = "a fold outside the canonical order";
  }
  SECTION("a send left out") {
    schedules[1].rounds.back().sends.clear();
    fault = "a deadlock";
  }
  SECTION("every rank sends before it receives, which only buffering would save") {
    for (schedule& sched : schedules)
      sched.rounds.insert(sched.rounds.begin(), {std::exchange(sched.rounds[0].sends, {}), {}, {}});
    fault = "a deadlock";
  }
  SECTION("a short send") {
    --first.sends[0].data.blocks;
    fault = "a send that does not fit its receive";
  }
  SECTION("too little scratch") {
    --schedules[1].partial_blocks;
    fault = "an overrun";
  }
  SECTION("a receive into what is being sent") {
    schedules[1].rounds.back().receives[0].data = schedules[1].rounds.back().sends[0].data;
    fault = "a race";
  }
  SECTION("a partial result rounded") {
    first.steps[0].result = {rondo::detail::buffer_kind::output, first.steps[0].result.first, 2};
    fault = "a wrong divisor";
  }
  SECTION("the last round left out everywhere") {
    for (schedule& sched : schedules) sched.rounds.pop_back();
    fault = "a wrong result";
  }
  const auto schedule_of = [&](int rank) { return schedules[static_cast<std::size_t>(rank)]; };
  CHECK_THROWS_WITH((schedule_checker{collective::allreduce, four, 0, true, schedule_of}), fault);
}

}  // namespace test
