#include "support/catalogue.hpp"
#include "support/catch.hpp"

namespace test {
namespace {

template <rondo::detail::collective Kind>
std::string_view chosen_for(int ranks, std::size_t bytes) {
  const rondo::detail::cost_model costs{hosts_of(ranks, 1), true, {}};
  return name_of(costs.choose(rondo::detail::schedules_for<Kind>, {.kind = Kind, .count = bytes}).how->name);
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

TEST_CASE("scratch stays within 12 MiB for every algorithm, size of job and placement") {
  using namespace rondo::detail;
  for (const int size : {2, 3, 7, 8, 24, 31, 100, 255, 1000})
    for (const placement& hosts : {hosts_of(size, 1), hosts_of(size, 4), hosts_of(size, 6), hosts_of(size, 4, true)})
      for (const listed_algorithm& a : every_algorithm()) {
        const cost_model costs{hosts, true, {}};
        const coll_args huge{.kind = a.kind, .count = 1ULL << 34, .element_size = 4, .fold = {nullptr, nullptr, 4}};
        const choice chosen = costs.choose({a.how, 1}, huge);
        const participant_list& participants = costs.parties_of(chosen);
        std::size_t most = 0;
        for (int participant = 0; participant < participants.count(); participant += 1 + (size / 64)) {
          const schedule sched = a.how->build({participants, participant, 0, true});
          const int stand_in = a.kind == collective::reduce && chosen.rails != 0 ? sched.blocks : 0;
          most = std::max(most, segmentation{huge, chosen, sched.blocks}.block * 4 *
                                    static_cast<std::size_t>(sched.scratch_blocks + sched.partial_blocks + stand_in));
        }
        INFO(a.name() << " on " << size << " ranks in " << participants.count() << " parties");
        CHECK(most * pipeline_depth <= 12 << 20);
      }
}

}  // namespace test
