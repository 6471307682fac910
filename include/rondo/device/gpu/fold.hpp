// The canonical fold of many packs, in registers, and the kernel that does it for whole buffers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/device/gpu/rules.hpp>
#include <type_traits>

namespace rondo::detail::gpu {

template <class Rule, class Fetched>
RONDO_DEVICE typename Rule::lanes opened(const Fetched& value) {
  if constexpr (std::is_same_v<Fetched, pack>) {
    return Rule::open(value);
  } else {
    return value;
  }
}

// Folds `fetch(0)` to `fetch(n - 1)`, which give packs or lanes, for n up to 4 * 2^Levels. Groups of four are loaded
// together and then carried upward as in a binary counter, where `held` has the subtree of each bit that is set.
template <class Rule, unsigned Levels, class Fetch>
RONDO_DEVICE typename Rule::lanes fold_packs(unsigned n, Fetch fetch) {
  using lanes = typename Rule::lanes;
  row<lanes, Levels> held{};
  RONDO_ROLLED
  for (unsigned group = 0;; ++group) {
    const unsigned left = n - (4 * group);
    row<decltype(fetch(0U)), 4> x{};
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
    for (unsigned level = 0; level < Levels; ++level) {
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

struct fold_order {
  static constexpr unsigned levels = 4, most_sources = 4 << levels;

  row<const std::byte*, most_sources> sources;
  std::uint64_t partial_sources;  // a bit for each that holds 16-bit floats as float
  std::byte* out;
  std::size_t bytes;  // of final elements
  std::size_t head;   // how many of them come before the first whole pack
  unsigned count;     // of the sources
  int divisor;        // or zero
  bool partial;       // like a source
  bool aligned;       // every buffer is aligned after `head` bytes, and none is partial
};

// The `bytes` at `offset`, with any alignment and any mixture of partial results.
template <class V, class Rule>
RONDO_DEVICE void fold_ragged(const fold_order& o, std::size_t offset, unsigned bytes) {
  using lanes = typename Rule::lanes;
  constexpr bool widens = sizeof(lanes) > sizeof(pack);
  [[maybe_unused]] const unsigned first_half = fill_of(0, std::size_t{2} * bytes);
  lanes all = fold_packs<Rule, fold_order::levels>(o.count, [&](unsigned source) {
    if constexpr (widens) {
      if ((o.partial_sources >> source) % 2 != 0) {
        const std::byte* const wide = o.sources.at[source] + (2 * offset);
        return recast<lanes>(
            row<pack, 2>{{read_some<V>(wide, first_half), read_some<V>(wide + first_half, (2 * bytes) - first_half)}});
      }
    }
    return Rule::open(read_some<V>(o.sources.at[source] + offset, bytes));
  });
  if constexpr (widens) {
    if (o.partial) {
      const auto halves = recast<row<pack, 2>>(all);
      write_some<V>(o.out + (2 * offset), first_half, halves.at[0]);
      return write_some<V>(o.out + (2 * offset) + first_half, (2 * bytes) - first_half, halves.at[1]);
    }
  }
  Rule::divide(all, o.divisor);
  write_some<V>(o.out + offset, bytes, Rule::close(all));
}

// A thread takes one pack at a time. The head comes last, so that each wave starts on a whole pack.
template <class V, class Rule>
RONDO_KERNEL fold_kernel(RONDO_ARGUMENT fold_order o) {
  V::keep_subnormals();
  const std::size_t stride = std::size_t{V::blocks()} * V::threads() * sizeof(pack);
  std::size_t offset = o.head + (((std::size_t{V::block()} * V::threads()) + V::thread()) * sizeof(pack));
  RONDO_ROLLED
  for (; o.aligned && offset + sizeof(pack) <= o.bytes; offset += stride) {
    typename Rule::lanes all = fold_packs<Rule, fold_order::levels>(
        o.count, [&](unsigned source) { return V::template read<pack>(o.sources.at[source] + offset); });
    Rule::divide(all, o.divisor);
    V::write(o.out + offset, Rule::close(all));
  }
  RONDO_ROLLED
  for (; offset < o.bytes + sizeof(pack); offset += stride) {
    const bool past = offset >= o.bytes;
    fold_ragged<V, Rule>(o, past ? 0 : offset, past ? static_cast<unsigned>(o.head) : fill_of(offset, o.bytes));
  }
}

}  // namespace rondo::detail::gpu
