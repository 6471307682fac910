// schedule/COLLECTIVE/ALGORITHM/ranks: the time to build one rank's schedule.
#include <rondo/schedule/catalogue.hpp>

#include "suites.hpp"

namespace micro {
namespace {

using rondo::detail::collective;

template <collective Kind>
void add_schedules_of() {
  for (const rondo::detail::schedule_algorithm& how : rondo::detail::schedules_for<Kind>)
    add(rondo::detail::text("schedule/", traits_of(Kind).name, "/", name_of(how.name)),
        [&how](benchmark::State& state) {
          const auto participants = rondo::detail::participant_list::single_ranks(static_cast<int>(state.range(0)));
          for ([[maybe_unused]] const auto turn : state)
            benchmark::DoNotOptimize(how.build({participants, participants.count() / 3, 0, false}));
        })
        ->ArgName("ranks")
        ->Arg(8)
        ->Arg(100)
        ->Arg(4096);
}

}  // namespace

void add_schedules() {
  add_schedules_of<collective::allreduce>();
  add_schedules_of<collective::broadcast>();
  add_schedules_of<collective::reduce>();
  add_schedules_of<collective::reduce_scatter>();
  add_schedules_of<collective::allgather>();
  add_schedules_of<collective::alltoall>();
}

}  // namespace micro
