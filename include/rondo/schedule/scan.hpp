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

// Partner `rank xor d`: ceil(log2 n) rounds of whole vectors. For small calls.
//
// Before the round of distance d a rank has the total of its aligned group of d, if any rank beyond that group needs
// it. The upper partner puts the lower one's total in front of its prefix.
[[gnu::cold]] inline schedule doubling_scan(const role& r, bool inclusive) {
  schedule plan;
  region total = plan.whole(store::input);
  std::optional<region> prefix;
  if (inclusive) prefix = total;
  for (int distance = 1; distance < r.size(); distance *= 2) {
    const int partner = r.me ^ distance;
    if (partner >= r.size()) continue;
    const bool upper = partner < r.me;
    const bool total_needed = (r.me | ((2 * distance) - 1)) + 1 < r.size();
    plan.next_round();
    if (!upper || total_needed) plan.send(partner, total);
    if (!upper && !total_needed) continue;
    const region theirs = plan.receive(partner, plan.scratch(distance > 1, total));
    if (total_needed) total = plan.combine(upper ? theirs : total, upper ? total : theirs, false);
    if (!upper) continue;
    if (2 * distance <= r.me) {
      prefix = prefix ? plan.combine(theirs, *prefix, false) : theirs;
    } else if (prefix) {
      plan.fold({theirs, *prefix}, plan.whole(store::output), r.me + (inclusive ? 1 : 0));
    } else {
      plan.fold({theirs}, plan.whole(store::output), r.me);
    }
  }
  if (inclusive && r.me == 0) plan.copy(plan.whole(store::input), plan.whole(store::output));
  return plan;
}

// Direct: two rounds and twice the vector's bytes. Rank p works out block p of every rank's prefix, and hands them
// back.
[[gnu::cold]] inline schedule direct_scan(const role& r, bool inclusive) {
  schedule plan{r.size()};
  const region mine{store::output, r.me, 1};
  const std::vector<placed_subtree> inputs = exchange_blocks(plan, r);
  const int skipped = inclusive ? 0 : 1;

  // Like a binary counter, `digits[b]` is the latest subtree of 2^b ranks. The result lands in `last`.
  std::array<region, 32> digits{};
  const region spare = plan.scratch(true, mine);
  const auto put_in_front = [&](unsigned bits, region value, region last, int ranks) {
    for (; bits != 0; bits &= bits - 1) {
      const region lower = digits.at(static_cast<std::size_t>(std::countr_zero(bits)));
      value = plan.fold({lower, value}, std::has_single_bit(bits) ? last : spare, ranks);
    }
    return value;
  };
  std::vector<region> prefixes;
  for (int rank = 0; rank + skipped < r.size(); ++rank) {
    const auto bits = static_cast<unsigned>(rank);
    const region value = inputs[bits].place;
    const region result = plan.scratch(false, mine);
    prefixes.push_back(rank == 0 ? plan.copy(value, result) : put_in_front(bits, value, result, rank + 1));
    region& digit = digits.at(static_cast<std::size_t>(std::countr_one(bits)));
    if (bits != 0 && std::has_single_bit(bits + 1)) digit = plan.scratch(true, mine);
    digit = put_in_front(bits & ~(bits + 1), value, digit, 0);
  }

  const auto prefix_for = [&](int rank) { return prefixes[static_cast<std::size_t>(rank - skipped)]; };
  plan.next_round();
  for (int distance = 1; distance < r.size(); ++distance) {
    if (r.ahead(distance) >= skipped) plan.send(r.ahead(distance), prefix_for(r.ahead(distance)));
    if (r.me >= skipped) plan.receive(r.behind(distance), {store::output, r.behind(distance), 1});
  }
  if (r.me >= skipped) plan.copy(prefix_for(r.me), mine);
  return plan;
}

}  // namespace rondo::detail
