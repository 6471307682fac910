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

template <class V, class Action>
RONDO_ON_GPU void for_each_pack(const fold_args& args, Action action) {
  V::keep_subnormals();
  const std::size_t stride = std::size_t{V::blocks()} * V::threads() * sizeof(pack);
  const std::size_t me = (std::size_t{V::block()} * V::threads()) + V::thread();
  RONDO_ROLLED
  for (std::size_t offset = args.begin + (me * sizeof(pack)); offset < args.end; offset += stride) action(offset);
}

// The fast kernel, for whole, aligned packs and no partial results. It needs few registers, so a multiprocessor can
// keep many loads in flight.
template <class V, class Rule>
RONDO_KERNEL fold_kernel(RONDO_ARGUMENT fold_args args) {
  for_each_pack<V>(args, [&](std::size_t offset) {
    typename Rule::lanes result = fold_packs<Rule, fold_args::max_aligned_sources>(
        args.count, [&](unsigned source) { return V::template read<pack>(args.sources.at[source] + offset); });
    Rule::divide(result, args.divisor);
    V::write(args.out + offset, Rule::close(result));
  });
}

// The general kernel, for the ends of buffers, any alignment and any mixture of partial results. Whatever is aligned
// still moves as whole packs.
template <class V, class Rule>
RONDO_KERNEL ragged_fold_kernel(RONDO_ARGUMENT fold_args args) {
  using lanes = typename Rule::lanes;
  for_each_pack<V>(args, [&](std::size_t offset) {
    const unsigned bytes = bytes_in_pack(offset, args.end);
    // A partial result is twice as wide, so it takes two packs. This many of its bytes lie in the first.
    [[maybe_unused]] const unsigned half = bytes_in_pack(0, std::size_t{2} * bytes);
    lanes result = fold_packs<Rule, fold_args::max_sources>(args.count, [&](unsigned source) {
      if constexpr (sizeof(lanes) > sizeof(pack)) {
        const std::byte* const wide = args.sources.at[source] + (2 * offset);
        if ((args.partial_sources >> source) % 2 != 0)
          return bit_cast<lanes>(
              array<pack, 2>{{read_some<V>(wide, half), read_some<V>(wide + half, (2 * bytes) - half)}});
      }
      return Rule::open(read_some<V>(args.sources.at[source] + offset, bytes));
    });
    if constexpr (sizeof(lanes) > sizeof(pack)) {
      if (args.partial) {
        const auto halves = bit_cast<array<pack, 2>>(result);
        write_some<V>(args.out + (2 * offset), half, halves.at[0]);
        return write_some<V>(args.out + (2 * offset) + half, (2 * bytes) - half, halves.at[1]);
      }
    }
    Rule::divide(result, args.divisor);
    write_some<V>(args.out + offset, bytes, Rule::close(result));
  });
}

}  // namespace rondo::detail::gpu
