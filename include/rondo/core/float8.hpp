// The 8-bit floating-point storage types of the Open Compute Project's OFP8 standard. Like those of the 16-bit types,
// their conversions use only integer arithmetic.
//
//   float8_e4m3   up to 448, with no infinity; what is too large becomes NaN
//   float8_e5m2   up to 57,344; it is the upper half of a float16
#pragma once

#include <cstdint>
#include <rondo/core/float16.hpp>

namespace rondo {
namespace detail {

// The functions on `Words` take one value or a SIMD vector of them, and so have no branch.
template <std::uint32_t FractionBits>
struct float8_format {
  using bits = std::uint8_t;

  static constexpr std::uint32_t fraction_bits = FractionBits;
  static constexpr std::uint32_t bias = (1U << (6 - fraction_bits)) - 1;
  static constexpr bool has_infinity = fraction_bits == 2;
  static constexpr std::uint32_t nan = 0x7f, overflow = has_infinity ? 0x7c : nan;
  static constexpr std::uint32_t least_normal = 128 - bias;  // the exponent field of that number as a float
  static constexpr std::uint32_t half_shortfall = 15 - bias;

  // From the bits of a float, rounding to nearest even. A subnormal result is first written with the exponent of the
  // least normal number, whose lowest bit then stands for the leading one, and is shifted further by the difference.
  template <class Words>
  [[gnu::always_inline]] static constexpr void narrow_in_place(Words& words) {
    const Words magnitude = words & 0x7fffffffU;
    const Words below_normal = least_normal - (magnitude >> 23);
    const Words gap = below_normal & ((below_normal >> 31) - 1U);
    const Words rebiased = magnitude + (gap << 23) - ((least_normal - 1) << 23);
    const Words distance = gap + (23 - fraction_bits);
    const Words shift = (distance | (0U - ((31U - distance) >> 31))) & 31U;
    const Words rounded = (rebiased + ((Words{} + 1U) << (shift - 1U)) - 1U + ((rebiased >> shift) & 1U)) >> shift;
    const Words too_large = 0U - ((overflow - rounded) >> 31);
    const Words is_nan = 0U - ((0x7f800000U - magnitude) >> 31);
    words = ((words >> 24) & 0x80U) | (rounded & ~too_large) | (too_large & overflow) | (is_nan & nan);
  }

  // To the bits of a float16 that is 2^half_shortfall times smaller, which processors have an instruction to widen.
  template <class Words>
  [[gnu::always_inline]] static constexpr void to_half_in_place(Words& words) {
    const Words magnitude = words & 0x7fU;
    words = ((words & 0x80U) << 8) | (magnitude << (10 - fraction_bits));
    if constexpr (!has_infinity) words |= (0U - ((magnitude + 1U) >> 7)) & 0x7e00U;
  }

  static constexpr std::uint32_t narrow(std::uint32_t wide) {
    narrow_in_place(wide);
    return wide;
  }

  static constexpr std::uint32_t widen(std::uint32_t narrow) {
    to_half_in_place(narrow);
    const std::uint32_t wide = half_format::widen(narrow);
    const std::uint32_t exponent = (wide >> 23) & 0xff;
    return exponent == 0 || exponent == 0xff ? wide : wide + (half_shortfall << 23);
  }
};

}  // namespace detail

using float8_e4m3 = detail::short_float<detail::float8_format<3>>;
using float8_e5m2 = detail::short_float<detail::float8_format<2>>;

}  // namespace rondo
