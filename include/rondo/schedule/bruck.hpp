// Bruck's algorithms: dissemination of shares, in ceil(log2 n) rounds of one message. For small calls.
//
// Both work in scratch that is rotated so that a party's own block comes first.
#pragma once

#include <algorithm>
#include <rondo/schedule/schedule.hpp>

namespace rondo::detail {

// A party that has d shares gets the next d from the party d ahead. It moves (n-1)/n of the output's bytes.
//
//   party 1 of 5     1  ->  1 2  ->  1 2 3 4  ->  1 2 3 4 0
[[gnu::cold]] inline schedule bruck_allgather(const role& r) {
  schedule plan{r.size()};
  const region ring = plan.scratch(false, {store::output, r.me, r.size()});
  plan.next_round();
  plan.copy_from_input(ring.part(r.me, 1));
  for (int distance = 1; distance < r.size(); distance *= 2) {
    const int length = std::min(distance, r.size() - distance);
    plan.next_round();
    plan.send(r.behind(distance), ring.part(r.me, length));
    plan.receive(r.ahead(distance), {store::staged, r.ahead(distance), length, distance});
  }
  plan.copy_to_output(ring);
  return plan;
}

// The block in place i has i parties to go. In the round of distance d, those with bit d set go d ahead and take the
// same places there. It moves half the vector in each round, and needs even shares.
[[gnu::cold]] inline schedule bruck_alltoall(const role& r) {
  const int n = r.size();
  schedule plan{n};
  plan.next_round();
  plan.copy_from_input(plan.scratch(false, {store::input, r.me, n}));
  const auto places = [](int first, int blocks) { return region{store::staged, 0, blocks, first}; };
  const int outgoing = plan.scratch(false, places(0, n / 2)).at;
  const int incoming = plan.scratch(false, places(0, n / 2)).at;
  for (int distance = 1; distance < n; distance *= 2) {
    const auto for_each_run = [&](auto act) {
      int packed = 0;
      for (int first = distance; first < n; first += 2 * distance) {
        const int blocks = std::min(distance, n - first);
        act(places(first, blocks), packed);
        packed += blocks;
      }
      return packed;
    };
    const int total = for_each_run([&](region run, int at) { plan.copy(run, places(outgoing + at, run.blocks)); });
    plan.next_round();
    plan.send(r.ahead(distance), places(outgoing, total));
    plan.receive(r.behind(distance), places(incoming, total));
    for_each_run([&](region run, int at) { plan.copy(places(incoming + at, run.blocks), run); });
  }
  for (int i = 0; i < n; ++i) plan.copy(places(i, 1), {store::output, r.behind(i), 1});
  return plan;
}

}  // namespace rondo::detail
