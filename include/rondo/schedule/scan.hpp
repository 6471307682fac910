// Scans. The canonical fold of a prefix nests the subtrees of its binary digits from the right, so no prefix follows
// from the one before it:
//
//   rank 6     (x0..x3) + ((x4+x5) + x6)
#pragma once

#include <array>
#include <bit>
#include <optional>
#include <rondo/schedule/direct.hpp>
#include <vector>

namespace rondo::detail {

// Recursive doubling, with the partner `rank xor d`: ceil(log2 n) rounds of whole vectors. For small calls.
//
// Before the round of distance d a rank has the total of its aligned group of d, if any rank beyond that group needs
// it. The upper partner puts the lower one's total in front of its prefix.
[[gnu::cold]] inline schedule doubling_scan(const schedule_args& args, bool inclusive) {
  schedule sched;
  block_range total = sched.whole(buffer_kind::input);
  std::optional<block_range> prefix;
  if (inclusive) prefix = total;
  for (int distance = 1; distance < args.size(); distance *= 2) {
    const int partner = args.me ^ distance;
    if (partner >= args.size()) continue;
    const bool upper = partner < args.me;
    const bool total_needed = (args.me | ((2 * distance) - 1)) + 1 < args.size();
    sched.next_round();
    if (!upper || total_needed) sched.send(partner, total);
    if (!upper && !total_needed) continue;
    const block_range theirs = sched.receive(partner, sched.new_scratch(distance > 1, total));
    if (total_needed) total = sched.combine(upper ? theirs : total, upper ? total : theirs, false);
    if (!upper) continue;
    if (2 * distance <= args.me) {
      prefix = prefix ? sched.combine(theirs, *prefix, false) : theirs;
    } else if (prefix) {
      sched.fold({theirs, *prefix}, sched.whole(buffer_kind::output), args.me + (inclusive ? 1 : 0));
    } else {
      sched.fold({theirs}, sched.whole(buffer_kind::output), args.me);
    }
  }
  if (inclusive && args.me == 0) sched.copy(sched.whole(buffer_kind::input), sched.whole(buffer_kind::output));
  return sched;
}

// Direct: two rounds and twice the vector's bytes. Rank p works out block p of every rank's prefix, and hands them
// back.
[[gnu::cold]] inline schedule direct_scan(const schedule_args& args, bool inclusive) {
  schedule sched{args.size()};
  const block_range mine{buffer_kind::output, args.me, 1};
  const std::vector<placed_subtree> inputs = exchange_blocks(sched, args);
  const int skipped = inclusive ? 0 : 1;

  // As in a binary counter, `digits[b]` is the latest subtree of 2^b ranks. `put_in_front` folds the digits that `bits`
  // names in front of `value`, and leaves the result in `last`.
  std::array<block_range, 32> digits{};
  const block_range spare = sched.new_scratch(true, mine);
  const auto put_in_front = [&](unsigned bits, block_range value, block_range last, int ranks) {
    for (; bits != 0; bits &= bits - 1) {
      const block_range lower = digits.at(static_cast<std::size_t>(std::countr_zero(bits)));
      value = sched.fold({lower, value}, std::has_single_bit(bits) ? last : spare, ranks);
    }
    return value;
  };
  std::vector<block_range> prefixes;
  for (int rank = 0; rank + skipped < args.size(); ++rank) {
    const auto bits = static_cast<unsigned>(rank);
    const block_range value = inputs[bits].place;
    const block_range result = sched.new_scratch(false, mine);
    prefixes.push_back(rank == 0 ? sched.copy(value, result) : put_in_front(bits, value, result, rank + 1));
    block_range& digit = digits.at(static_cast<std::size_t>(std::countr_one(bits)));
    if (bits != 0 && std::has_single_bit(bits + 1)) digit = sched.new_scratch(true, mine);
    digit = put_in_front(bits & ~(bits + 1), value, digit, 0);
  }

  const auto prefix_for = [&](int rank) { return prefixes[static_cast<std::size_t>(rank - skipped)]; };
  sched.next_round();
  for (int distance = 1; distance < args.size(); ++distance) {
    if (args.ahead(distance) >= skipped) sched.send(args.ahead(distance), prefix_for(args.ahead(distance)));
    if (args.me >= skipped) sched.receive(args.behind(distance), {buffer_kind::output, args.behind(distance), 1});
  }
  if (args.me >= skipped) sched.copy(prefix_for(args.me), mine);
  return sched;
}

}  // namespace rondo::detail
