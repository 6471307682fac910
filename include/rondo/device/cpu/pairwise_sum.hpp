// The CPU's kernel for the sum of an array's elements, or of two arrays' products, in the canonical order.
//
// That order adds neighbours first, which lie in the same SIMD vector. So two vectors are interleaved as they are
// added, and after log2(W) such levels, lane i of one vector holds the sum of vector i:
//
//   a0 a1 a2 a3, b0 b1 b2 b3   ->   a01 b01 a23 b23
//   c0 c1 c2 c3, d0 d1 d2 d3   ->   c01 d01 c23 d23   ->   a0123 b0123 c0123 d0123
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <rondo/device/cpu/range_sum.hpp>
#include <utility>

namespace rondo::detail::cpu {

template <class T, class Isa>
struct pairwise_lanes {
  static constexpr std::size_t width = Isa::width / sizeof(T);
  using vector = vector_of<T, width>;

  // Writes the sum of every `width` consecutive terms to `sums`, which may be `x`. `count` is a power of two, and at
  // least `width`. With `Dot`, a term is the rounded product of elements of `x` and `y`.
  template <bool Dot>
  [[gnu::always_inline]] static void sum_vectors(const T* x, const T* y, std::size_t count, T* sums) {
    vector v;
    if (count >= width * width) {
      for (std::size_t at = 0; at < count; at += width * width) {
        interleaved_sum<Dot, width>(v, x, y, at);
        std::memcpy(sums + (at / width), &v, sizeof v);
      }
      return;
    }
    for (std::size_t at = 0; at < count; at += width) {
      interleaved_sum<Dot, 1>(v, x, y, at);
      sum_lanes<1>(v);
      sums[at / width] = v[0];
    }
  }

 private:
  // One (0) or the other (1) operand of a result's lane, counting on from `a` into `b`. The first two levels of floats
  // end in the same order if they take even and odd lanes instead, which needs half the shuffles.
  template <std::size_t Distance, std::size_t Side>
  static constexpr std::size_t source_of(std::size_t lane) {
    if (sizeof(T) == 4 && Distance < 4) return (lane / 2 % 2 * width) + (lane / 4 * 4) + (lane % 2 * 2) + Side;
    return (lane / Distance % 2 * width) + (lane ^ (Side * Distance));
  }

  template <std::size_t Source>
  [[gnu::always_inline]] static T lane_of(const vector& a, const vector& b) {
    return Source < width ? a[Source % width] : b[Source % width];
  }

  // Adds the lanes that are `Distance` apart: those of `a` into the lanes without that bit, and those of `b` into the
  // others.
  template <std::size_t Distance, std::size_t... I>
  [[gnu::always_inline]] static void interleave(vector& a, const vector& b, std::index_sequence<I...> /*lanes*/) {
    const vector one{lane_of<source_of<Distance, 0>(I)>(a, b)...};
    const vector other{lane_of<source_of<Distance, 1>(I)>(a, b)...};
    a = one + other;
    Isa::optimization_barrier(a);
  }

  template <bool Dot, std::size_t Vectors>
  [[gnu::always_inline]] static void interleaved_sum(vector& v, const T* x, const T* y, std::size_t at) {
    if constexpr (Vectors > 1) {
      vector right;
      interleaved_sum<Dot, Vectors / 2>(v, x, y, at);
      interleaved_sum<Dot, Vectors / 2>(right, x, y, at + (Vectors / 2 * width));
      interleave<Vectors / 2>(v, right, std::make_index_sequence<width>{});
    } else {
      std::memcpy(&v, x + at, sizeof v);
      if constexpr (Dot) {
        vector factor;
        std::memcpy(&factor, y + at, sizeof factor);
        v *= factor;
      }
      Isa::optimization_barrier(v);
    }
  }

  template <std::size_t Distance>
  [[gnu::always_inline]] static void sum_lanes(vector& v) {
    if constexpr (Distance < width) {
      const vector same = v;
      interleave<Distance>(v, same, std::make_index_sequence<width>{});
      sum_lanes<2 * Distance>(v);
    }
  }
};

// Appends `count` terms to a range's sum, one aligned block at a time. Without `Dot` it does not read `y`.
template <class T, bool Dot>
struct pairwise_loop {
  static constexpr std::size_t longest_block = 4096;  // so that its vectors' sums stay in the L1 cache

  template <class Isa>
  [[gnu::always_inline]] static std::size_t run(range_sum<T>* result, const T* x, const T* y, std::size_t count) {
    const std::uint64_t end = result->end() + count;
    for (std::size_t done = 0; done < count;) {
      const std::size_t length = std::min<std::uint64_t>(block_at(result->end(), end), longest_block);
      result->append(sum_block<Isa>(x + done, y + done, length), length);
      done += length;
    }
    return count;
  }

 private:
  template <class Isa>
  [[gnu::always_inline]] static T sum_block(const T* x, const T* y, std::size_t count) {
    using io = pairwise_lanes<T, Isa>;
    alignas(64) std::array<T, longest_block / io::width> sums;
    if (count >= io::width) {
      io::template sum_vectors<Dot>(x, y, count, sums.data());
      for (count /= io::width; count >= io::width; count /= io::width)
        io::template sum_vectors<false>(sums.data(), nullptr, count, sums.data());
    } else {
      std::size_t i = 0;
      do {
        T term = Dot ? x[i] * y[i] : x[i];
        portable::optimization_barrier(term);
        sums[i] = term;
      } while (++i < count);
    }
    for (; count > 1; count /= 2)
      for (std::size_t i = 0; i < count / 2; ++i) sums[i] = add_exactly(sums[2 * i], sums[(2 * i) + 1]);
    return sums[0];
  }
};

}  // namespace rondo::detail::cpu
