// Halving and doubling: about 2 log2 n rounds, and twice the vector's bytes when n is a power of two.
//
// The ranks fall into groups by the binary digits of n, which are the subtrees down the right edge of the canonical
// order. Each group halves from distance 1 upward, until each member holds the group's fold of one slice. The groups
// merge smallest first, the result goes back the same way, and each group doubles.
//
//   7 ranks    [0 1 2 3]  <-  [4 5]  <-  [6]      after halving: quarters, halves, the whole
//              [0 1 2 3]  ->  [4 5]  ->  [6]      then doubling
#pragma once

#include <bit>
#include <rondo/schedule/schedule.hpp>

namespace rondo::detail {

// The blocks that member `index` of a group still has after halving among `members` ranks.
inline block_range slice_after_halving(block_range whole, int index, int members) {
  for (int distance = 1; distance < members; distance *= 2)
    whole = whole.part(whole.first + ((index & distance) != 0 ? whole.blocks / 2 : 0), whole.blocks / 2);
  return whole;
}

[[gnu::cold]] inline schedule halving_doubling(const schedule_args& args) {
  const int rank = args.me;
  const int size = args.size();
  const auto floor_power = [](int n) { return static_cast<int>(std::bit_floor(static_cast<unsigned>(n))); };
  const int members = floor_power(rank ^ size);
  const int base = rank & -members;
  const int index = rank - base;
  const int smaller = floor_power(size - base - members);  // members of the next group, or 0
  const int larger = base & -base;                         // members of the one before, or 0

  schedule sched{floor_power(size)};
  const auto slice = [&](int i, int n) { return slice_after_halving(sched.whole(buffer_kind::output), i, n); };
  sched.place_contributions(args);
  block_range mine = sched.contributions[0].place;
  const auto part_of_mine = [&](block_range wanted) { return mine.part(wanted.first, wanted.blocks); };

  for (int distance = 1; distance < members; distance *= 2) {
    const int partner = rank ^ distance;
    sched.next_round();
    sched.send(partner, part_of_mine(slice(index ^ distance, 2 * distance)));
    const block_range kept = part_of_mine(slice(index, 2 * distance));
    const block_range theirs =
        sched.receive(partner, sched.new_scratch(args.participants.several_ranks(partner & -distance, distance), kept));
    mine = sched.combine(rank < partner ? kept : theirs, rank < partner ? theirs : kept, 2 * distance == size);
  }

  // A member's slice lies inside that of the member of any smaller group that has the same low bits.
  const int follower = smaller == 0 ? 0 : base + members + (index % smaller);
  if (smaller != 0) {
    sched.next_round();
    const block_range rest = sched.new_scratch(args.participants.several_ranks(base + members, members), mine);
    mine = sched.combine(mine, sched.receive(follower, rest), larger == 0);
  }
  if (larger != 0) {
    sched.next_round();
    for (int i = index; i < larger; i += members) sched.send(base - larger + i, part_of_mine(slice(i, larger)));
    sched.next_round();
    for (int i = index; i < larger; i += members) sched.receive(base - larger + i, slice(i, larger));
  }

  sched.next_round();
  if (smaller != 0) sched.send(follower, slice(index, members));
  for (int distance = members / 2; distance >= 1; distance /= 2) {
    sched.send(rank ^ distance, slice(index, 2 * distance));
    sched.receive(rank ^ distance, slice(index ^ distance, 2 * distance));
    if (distance > 1) sched.next_round();
  }
  return sched;
}

}  // namespace rondo::detail
