// What the cost model's prices lead the selector to choose, and the scratch that those choices take.
#include <rondo/engine/plan/selector.hpp>

#include "support/catalogue.hpp"
#include "support/catch.hpp"

namespace test {
namespace {

template <rondo::detail::collective Kind>
std::string_view chosen_for(int ranks, std::size_t bytes) {
  const rondo::detail::comm_topology topology{hosts_of(ranks, 1)};
  return name_of(
      select_plan({.kind = Kind, .count = bytes}, topology, rondo::detail::schedules_for<Kind>).schedule->name);
}

}  // namespace

TEST_CASE("the cost model trades rounds for bytes as calls grow") {
  using enum rondo::detail::collective;
  CHECK(chosen_for<allreduce>(64, 8) == "dissemination");
  CHECK(chosen_for<allreduce>(64, 1 << 20) == "halving_doubling");
  CHECK(chosen_for<allreduce>(7, 64 << 20) == "direct");
  CHECK(chosen_for<broadcast>(64, 8) == "binomial");
  CHECK(chosen_for<broadcast>(64, 1 << 20) == "scatter_allgather");
  CHECK(chosen_for<broadcast>(64, ~std::size_t{0}) == "chain");
  for (const auto choose : {chosen_for<reduce>, chosen_for<gather>, chosen_for<scatter>}) {
    CHECK(choose(64, 8) == "binomial");
    CHECK(choose(64, 64 << 20) == "direct");
  }
  for (const auto choose : {chosen_for<scan>, chosen_for<exscan>, chosen_for<reduce_scatter>, chosen_for<allgather>,
                            chosen_for<alltoall>}) {
    CHECK(choose(64, 8) == "dissemination");
    CHECK(choose(64, 64 << 20) == "direct");
  }
}

TEST_CASE("a schedule that needs more connections than a rank may have is passed over") {
  using namespace rondo::detail;
  comm_topology topology{hosts_of(1000, 1)};
  const auto chosen = [&] {
    return select_plan({.kind = collective::allreduce, .count = 1 << 30}, topology,
                       schedules_for<collective::allreduce>)
        .schedule->name;
  };
  topology.network.message_ns = 300;
  CHECK(chosen() == algorithm::direct);
  topology.network.max_connections = 512;
  CHECK(chosen() == algorithm::halving_doubling);
  topology.network.max_connections = 1000;
  topology.network.connection_ns = 1'000'000'000;
  CHECK(chosen() == algorithm::halving_doubling);
}

TEST_CASE("scratch stays within 12 MiB for every algorithm, size of job and placement") {
  using namespace rondo::detail;
  for (const int size : {2, 3, 7, 8, 24, 31, 100, 255, 1000})
    for (const placement& hosts : {hosts_of(size, 1), hosts_of(size, 4), hosts_of(size, 6), hosts_of(size, 4, true)}) {
      const comm_topology topology{hosts};
      for (const listed_algorithm& a : every_algorithm()) {
        const call_shape huge{.kind = a.kind, .count = 1ULL << 34, .element_size = 4};
        const auto selected = select_schedule(huge, topology, {a.how, 1});
        const participant_list& participants = selected.rails != 0 ? topology.hosts : topology.ranks;
        INFO(a.name() << " on " << size << " ranks as " << participants.count() << " participants");
        std::size_t most_blocks = 0;
        for (int participant = 0; participant < participants.count(); participant += 1 + (size / 64)) {
          const schedule sched = a.how->build({participants, participant, 0, true});
          const int for_root = a.kind == collective::reduce && selected.rails != 0 ? sched.blocks : 0;
          most_blocks =
              std::max(most_blocks, static_cast<std::size_t>(sched.scratch_blocks + sched.partial_blocks + for_root));
        }
        CHECK(most_blocks * selected.block_elements * 4 * selected.depth <= 12 << 20);
      }
    }
}

TEST_CASE("every estimate gives the number of blocks that its schedule has") {
  using namespace rondo::detail;
  for (const int size : {2, 3, 7, 8, 24})
    for (const listed_algorithm& a : every_algorithm()) {
      const participant_list ranks = participant_list::single_ranks(size);
      INFO(a.name() << " on " << size << " ranks");
      CHECK(std::cmp_equal(a.how->estimate({ranks, a.kind, 1000, 1, {1000}}).blocks, a.how->build({ranks}).blocks));
    }
}

}  // namespace test
