// The allreduce of accumulators, proved symbolically.
#include <rondo/schedule/parts_allreduce.hpp>

#include "support/catalogue.hpp"
#include "support/catch.hpp"
#include "support/schedule_checker.hpp"
#include "support/shared_parts.hpp"

namespace test {
namespace {

using rondo::detail::collective;
using rondo::detail::participant_list;
using rondo::detail::parts_allreduce;
using rondo::detail::placement;
using rondo::detail::schedule;

void check_schedules(const std::vector<schedule>& all, int total) {
  const participant_list ranks = participant_list::single_ranks(static_cast<int>(all.size()));
  const auto schedule_of = [&](int rank) { return all[static_cast<std::size_t>(rank)]; };
  const schedule_checker checked{collective::allreduce_parts, ranks, 0, false, schedule_of, total};
}

std::vector<schedule> prove(const placement& where, const std::vector<part_range>& ranges, int total) {
  const participant_list hosts{where};
  const parts_allreduce algorithm{hosts, ranges, total};
  std::vector<schedule> all;
  std::string shares;
  bool fits = true;
  for (const part_range& range : ranges) {
    const schedule& own = all.emplace_back(algorithm.build(static_cast<int>(all.size())));
    shares += rondo::detail::text(" ", range.first, "+", range.count);
    std::uint64_t next = range.first;
    for (const auto& [tree, place] : own.contributions)
      fits &= std::exchange(next, next + static_cast<unsigned>(tree.ranks)) == static_cast<unsigned>(tree.first);
    fits &= next == range.end() && own.scratch_blocks == 0 &&
            std::cmp_less_equal(own.partial_blocks, algorithm.most_partial_blocks()) &&
            own.contributions.size() * algorithm.blocks() <= algorithm.most_held_blocks();
  }
  INFO(total << " parts on " << hosts.count() << " hosts:" << shares);
  REQUIRE(fits);
  REQUIRE_NOTHROW(check_schedules(all, total));
  return all;
}

// In blocks, between different hosts.
int blocks_sent(const std::vector<schedule>& all, const placement& where) {
  int sent = 0;
  for (int rank = 0; rank < where.size(); ++rank)
    for (const auto& round : all[static_cast<std::size_t>(rank)].rounds)
      for (const auto& [peer, data] : round.sends) sent += where.same_host(rank, peer) ? 0 : data.blocks;
  return sent;
}

}  // namespace

TEST_CASE("an allreduce of accumulators is canonical for every way to share up to 17 parts among 2 or 3 ranks") {
  for (std::uint64_t total = 1; total <= 17; ++total)
    for (std::uint64_t a = 0; a <= total; ++a) {
      prove(hosts_of(2, 2), {{0, a}, {a, total - a}}, static_cast<int>(total));
      for (std::uint64_t b = a; b <= total; ++b)
        prove(hosts_of(3, 1 + static_cast<int>(b % 3)), {{0, a}, {a, b - a}, {b, total - b}}, static_cast<int>(total));
    }
}

TEST_CASE("an allreduce of accumulators is canonical for random ranges and placements of up to 130 ranks") {
  std::mt19937_64 random{24};  // NOLINT(*-generator-seed)
  for (int trial = 0; trial < 1000; ++trial) {
    const int ranks = trial % 100 == 0 ? 130 - (trial / 20) : 2 + (trial % 13);
    const std::uint64_t total = 1 + (random() % (trial % 3 == 0 ? 5000 : 70));
    const int each = 1 + static_cast<int>(random() % static_cast<unsigned>(ranks));
    const std::vector ranges = trial % 4 == 1 ? even_ranges(ranks, total) : random_ranges(ranks, total, random);
    prove(hosts_of(ranks, each, trial % 5 == 0), ranges, static_cast<int>(total));
  }
}

// An allreduce among h hosts cannot send fewer than 2(h-1) vectors between them.
TEST_CASE("16 accumulated parts on 2 to 8 ranks put at most 1.5 times the least possible bytes on the network") {
  for (int ranks = 2; ranks <= 8; ++ranks)
    for (int each = 1; each < ranks; ++each)
      for (const bool longer_first : {false, true}) {
        if (ranks % each != 0) continue;
        const placement where = hosts_of(ranks, each);
        const std::vector<schedule> all = prove(where, even_ranges(ranks, 16, longer_first), 16);
        INFO(ranks << " ranks, " << each << " on a host");
        CHECK(blocks_sent(all, where) <= 3 * ((ranks / each) - 1) * all[0].blocks);
      }
}

TEST_CASE("the checker rejects a broken allreduce of accumulators") {
  std::vector<schedule> all = prove(hosts_of(3, 1), even_ranges(3, 16), 16);
  std::string fault;
  SECTION("avg divides by the ranks") {
    all[0].rounds[1].steps.back().ranks = 0;
    fault = "a wrong divisor";
  }
  SECTION("a fold overwrites the accumulator") {
    all[1].rounds[0].steps.back().result = all[1].contributions[0].place;
    fault = "a write to the input";
  }
  SECTION("the wrong subtree is handed over") {
    all[0].rounds[0].sends[0].data = all[0].contributions[0].place;
    fault = "a fold outside the canonical order";
  }
  CHECK_THROWS_WITH(check_schedules(all, 16), fault);
}

}  // namespace test
