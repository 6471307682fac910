// Bruck's algorithms: dissemination of shares, in ceil(log2 n) rounds of one message. For small calls.
//
// Both work in scratch that is rotated so that a participant's own block comes first.
#pragma once

#include <algorithm>
#include <rondo/schedule/schedule.hpp>

namespace rondo::detail {

// A participant that has d shares gets the next d from the participant d ahead. It moves (n-1)/n of the output's bytes.
//
//   participant 1 of 5     1  ->  1 2  ->  1 2 3 4  ->  1 2 3 4 0
[[gnu::cold]] inline schedule bruck_allgather(const schedule_args& args) {
  schedule sched{args.size()};
  const block_range ring = sched.new_scratch(false, {buffer_kind::output, args.me, args.size()});
  sched.next_round();
  sched.copy_from_input(ring.part(args.me, 1));
  for (int distance = 1; distance < args.size(); distance *= 2) {
    const int length = std::min(distance, args.size() - distance);
    sched.next_round();
    sched.send(args.behind(distance), ring.part(args.me, length));
    sched.receive(args.ahead(distance), {buffer_kind::scratch, args.ahead(distance), length, distance});
  }
  sched.copy_to_output(ring);
  return sched;
}

// The block in place i is for the participant i ahead. In the round of distance d, the blocks whose places have bit d
// set go d ahead and take the same places there. It moves half the vector in each round, and needs even shares.
[[gnu::cold]] inline schedule bruck_alltoall(const schedule_args& args) {
  const int n = args.size();
  schedule sched{n};
  sched.next_round();
  sched.copy_from_input(sched.new_scratch(false, {buffer_kind::input, args.me, n}));
  const auto places = [](int first, int blocks) { return block_range{buffer_kind::scratch, 0, blocks, first}; };
  const int outgoing = sched.new_scratch(false, places(0, n / 2)).at;
  const int incoming = sched.new_scratch(false, places(0, n / 2)).at;
  for (int distance = 1; distance < n; distance *= 2) {
    const auto for_each_run = [&](auto visit) {
      int packed = 0;
      for (int first = distance; first < n; first += 2 * distance) {
        const int blocks = std::min(distance, n - first);
        visit(places(first, blocks), packed);
        packed += blocks;
      }
      return packed;
    };
    const int total =
        for_each_run([&](block_range run, int at) { sched.copy(run, places(outgoing + at, run.blocks)); });
    sched.next_round();
    sched.send(args.ahead(distance), places(outgoing, total));
    sched.receive(args.behind(distance), places(incoming, total));
    for_each_run([&](block_range run, int at) { sched.copy(places(incoming + at, run.blocks), run); });
  }
  for (int i = 0; i < n; ++i) sched.copy(places(i, 1), {buffer_kind::output, args.behind(i), 1});
  return sched;
}

}  // namespace rondo::detail
