// Folding packs in the canonical order, in registers, and the kernels that do so for whole buffers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/device/gpu/kernel_args.hpp>
#include <rondo/device/gpu/reduction_ops.hpp>
#include <type_traits>

namespace rondo::detail::gpu {

template <class Rule, class Fetched>
RONDO_ON_GPU typename Rule::lanes as_lanes(const Fetched& value) {
  if constexpr (std::is_same_v<Fetched, pack>) {
    return Rule::open(value);
  } else {
    return value;
  }
}

// Folds `fetch(0)` to `fetch(n - 1)`, which return packs or lanes, for n up to `Max`. Groups of four are loaded
// together, and their results are carried upward as in a binary counter: `subtrees` has one for each set bit of the
// group's number.
template <class Rule, unsigned Max, class Fetch>
RONDO_ON_GPU typename Rule::lanes fold_packs(unsigned n, Fetch fetch) {
  using lanes = typename Rule::lanes;
  constexpr unsigned levels = Max <= 16 ? 2 : 4;
  static_assert(Max <= 4 << levels);
  array<lanes, levels> subtrees{};
  RONDO_ROLLED
  for (unsigned group = 0;; ++group) {
    const unsigned remaining = n - (4 * group);
    array<decltype(fetch(0U)), 4> loaded{};
    RONDO_UNROLLED
    for (unsigned i = 0; i < 4; ++i)
      if (i < remaining) loaded.at[i] = fetch((4 * group) + i);

    lanes result = as_lanes<Rule>(loaded.at[0]);
    if (remaining > 1) result = Rule::combine(result, as_lanes<Rule>(loaded.at[1]));
    if (remaining > 2) {
      lanes right = as_lanes<Rule>(loaded.at[2]);
      if (remaining > 3) right = Rule::combine(right, as_lanes<Rule>(loaded.at[3]));
      result = Rule::combine(result, right);
    }
    bool carrying = true;
    RONDO_UNROLLED
    for (unsigned level = 0; level < levels; ++level) {
      if (carrying && (group >> level) % 2 != 0) {
        result = Rule::combine(subtrees.at[level], result);
      } else if (carrying && remaining > 4) {
        subtrees.at[level] = result;
        carrying = false;
      }
    }
    if (remaining <= 4) return result;
  }
}

// Calls `action` with the offset of each of this thread's units of work, where `parts` blocks share the fold.
template <class V, class Action>
RONDO_ON_GPU void for_each_unit(const fold_args& args, unsigned unit, unsigned part, unsigned parts, Action action) {
  V::keep_subnormals();
  const std::size_t stride = std::size_t{parts} * V::threads() * unit;
  const std::size_t me = (std::size_t{part} * V::threads()) + V::thread();
  RONDO_ROLLED
  for (std::size_t offset = args.begin + (me * unit); offset < args.end; offset += stride) action(offset);
}

// The fast kernel, for whole, aligned packs and no partial results. It needs few registers, so a multiprocessor can
// keep many loads in flight.
template <class V, class Rule>
RONDO_KERNEL fold_kernel(RONDO_ARGUMENT fold_args args) {
  for_each_unit<V>(args, sizeof(pack), V::block(), V::blocks(), [&](std::size_t offset) {
    typename Rule::lanes result = fold_packs<Rule, fold_args::max_aligned_sources>(
        args.count, [&](unsigned source) { return V::template read<pack>(args.sources.at[source] + offset); });
    Rule::divide(result, args.divisor);
    V::write(args.out + offset, Rule::close(result));
  });
}

// This block's part of the general fold, which takes the ends of buffers, any alignment and any mixture of partial
// results. Whatever is aligned still moves as whole packs.
template <class V, class WholeRule>
RONDO_ON_GPU void fold_part(const fold_args& args, unsigned part, unsigned parts) {
  using rule = typename WholeRule::for_partials;
  using lanes = typename rule::lanes;
  constexpr unsigned unit = rule::used_bytes;
  constexpr unsigned widening = sizeof(lanes) / unit;
  for_each_unit<V>(args, unit, part, parts, [&](std::size_t offset) {
    const auto bytes = static_cast<unsigned>(args.end - offset < unit ? args.end - offset : unit);
    // A partial result takes two packs, which hold this many of its bytes.
    [[maybe_unused]] const unsigned first = bytes_in_pack(0, std::size_t{widening} * bytes);
    [[maybe_unused]] const unsigned second = (widening * bytes) - first;
    lanes result = fold_packs<rule, fold_args::max_sources>(args.count, [&](unsigned source) {
      if constexpr (widening > 1) {
        const std::byte* const wide = args.sources.at[source] + (widening * offset);
        if ((args.partial_sources >> source) % 2 != 0)
          return bit_cast<lanes>(array<pack, 2>{{read_some<V>(wide, first), read_some<V>(wide + first, second)}});
      }
      return rule::open(read_some<V>(args.sources.at[source] + offset, bytes));
    });
    if constexpr (widening > 1) {
      if (args.partial) {
        const auto halves = bit_cast<array<pack, 2>>(result);
        write_some<V>(args.out + (widening * offset), first, halves.at[0]);
        return write_some<V>(args.out + (widening * offset) + first, second, halves.at[1]);
      }
    }
    rule::divide(result, args.divisor);
    write_some<V>(args.out + offset, bytes, rule::close(result));
  });
}

template <class V, class Rule>
RONDO_KERNEL ragged_fold_kernel(RONDO_ARGUMENT fold_args args) {
  fold_part<V, Rule>(args, V::block(), V::blocks());
}

}  // namespace rondo::detail::gpu
