// The canonical fold of many packs, in registers, and the kernels that do it for whole buffers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/device/gpu/rules.hpp>
#include <type_traits>

namespace rondo::detail::gpu {

template <class Rule, class Fetched>
RONDO_ON_GPU typename Rule::lanes opened(const Fetched& value) {
  if constexpr (std::is_same_v<Fetched, pack>) {
    return Rule::open(value);
  } else {
    return value;
  }
}

// Folds `fetch(0)` to `fetch(n - 1)`, which give packs or lanes, for n up to `Most`. Groups of four are loaded
// together and then carried upward as in a binary counter, where `held` has the subtree of each bit that is set.
template <class Rule, unsigned Most, class Fetch>
RONDO_ON_GPU typename Rule::lanes fold_packs(unsigned n, Fetch fetch) {
  using lanes = typename Rule::lanes;
  constexpr unsigned levels = Most <= 16 ? 2 : 4;
  static_assert(Most <= 4 << levels);
  array<lanes, levels> held{};
  RONDO_ROLLED
  for (unsigned group = 0;; ++group) {
    const unsigned left = n - (4 * group);
    array<decltype(fetch(0U)), 4> x{};
    RONDO_UNROLLED
    for (unsigned i = 0; i < 4; ++i)
      if (i < left) x.at[i] = fetch((4 * group) + i);

    lanes all = opened<Rule>(x.at[0]);
    if (left > 1) all = Rule::combine(all, opened<Rule>(x.at[1]));
    if (left > 2) {
      lanes right = opened<Rule>(x.at[2]);
      if (left > 3) right = Rule::combine(right, opened<Rule>(x.at[3]));
      all = Rule::combine(all, right);
    }
    bool carrying = true;
    RONDO_UNROLLED
    for (unsigned level = 0; level < levels; ++level) {
      if (carrying && (group >> level) % 2 != 0) {
        all = Rule::combine(held.at[level], all);
      } else if (carrying && left > 4) {
        held.at[level] = all;
        carrying = false;
      }
    }
    if (left <= 4) return all;
  }
}

struct fold_args {
  static constexpr unsigned max_sources = 64, max_aligned_sources = 16;

  array<const std::byte*, max_sources> sources;
  std::uint64_t partial_sources;  // a bit for each that holds 16-bit floats as float
  std::byte* out;
  std::size_t begin, end;  // in bytes of final elements
  unsigned count;          // of the sources
  int divisor;             // or zero
  bool partial;            // like a source
};

template <class V, class Action>
RONDO_ON_GPU void for_each_pack(const fold_args& o, Action action) {
  V::keep_subnormals();
  const std::size_t stride = std::size_t{V::blocks()} * V::threads() * sizeof(pack);
  const std::size_t me = (std::size_t{V::block()} * V::threads()) + V::thread();
  RONDO_ROLLED
  for (std::size_t offset = o.begin + (me * sizeof(pack)); offset < o.end; offset += stride) action(offset);
}

// For whole, aligned packs of final elements. It needs few registers, so a multiprocessor has many loads in flight.
template <class V, class Rule>
RONDO_KERNEL fold_kernel(RONDO_ARGUMENT fold_args o) {
  for_each_pack<V>(o, [&](std::size_t offset) {
    typename Rule::lanes all = fold_packs<Rule, fold_args::max_aligned_sources>(
        o.count, [&](unsigned source) { return V::template read<pack>(o.sources.at[source] + offset); });
    Rule::divide(all, o.divisor);
    V::write(o.out + offset, Rule::close(all));
  });
}

// For the ends, and for any alignment and any mixture of partial results. What is aligned still moves as packs.
template <class V, class Rule>
RONDO_KERNEL ragged_fold_kernel(RONDO_ARGUMENT fold_args o) {
  using lanes = typename Rule::lanes;
  for_each_pack<V>(o, [&](std::size_t offset) {
    const unsigned bytes = fill_of(offset, o.end);
    [[maybe_unused]] const unsigned half = fill_of(0, std::size_t{2} * bytes);  // in the first pack of a partial result
    lanes all = fold_packs<Rule, fold_args::max_sources>(o.count, [&](unsigned source) {
      if constexpr (sizeof(lanes) > sizeof(pack)) {
        const std::byte* const wide = o.sources.at[source] + (2 * offset);
        if ((o.partial_sources >> source) % 2 != 0)
          return recast<lanes>(
              array<pack, 2>{{read_some<V>(wide, half), read_some<V>(wide + half, (2 * bytes) - half)}});
      }
      return Rule::open(read_some<V>(o.sources.at[source] + offset, bytes));
    });
    if constexpr (sizeof(lanes) > sizeof(pack)) {
      if (o.partial) {
        const auto halves = recast<array<pack, 2>>(all);
        write_some<V>(o.out + (2 * offset), half, halves.at[0]);
        return write_some<V>(o.out + (2 * offset) + half, (2 * bytes) - half, halves.at[1]);
      }
    }
    Rule::divide(all, o.divisor);
    write_some<V>(o.out + offset, bytes, Rule::close(all));
  });
}

}  // namespace rondo::detail::gpu
