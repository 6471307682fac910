// The 16-bit floating-point storage types float16 and bfloat16. Their conversions use only integer arithmetic, so no
// compiler flag or floating-point mode can change a result.
#pragma once

#include <bit>
#include <cstdint>

namespace rondo {
namespace detail {

// bits / 2^shift, rounded to nearest with ties to even.
constexpr std::uint32_t shift_right_rounded(std::uint32_t bits, std::uint32_t shift) {
  return (bits + ((1U << (shift - 1)) - 1) + ((bits >> shift) & 1)) >> shift;
}

// IEEE 754 binary16: 5 bits of exponent, 10 of fraction.
struct half_format {
  using bits = std::uint16_t;

  static constexpr std::uint32_t fraction_bits = 10;
  static constexpr std::uint32_t rebias = (127 - 15) << 23;

  static constexpr std::uint32_t narrow(std::uint32_t wide) {
    const std::uint32_t sign = (wide >> 16) & 0x8000;
    const std::uint32_t magnitude = wide & 0x7fffffff;
    const std::uint32_t exponent = magnitude >> 23;
    if (magnitude > 0x7f800000) return sign | 0x7e00 | ((magnitude >> 13) & 0x3ff);  // NaN
    if (exponent > 127 + 15) return sign | 0x7c00;
    if (exponent >= 127 - 14) return sign | shift_right_rounded(magnitude - rebias, 13);  // may carry into infinity
    if (exponent >= 127 - 25) return sign | shift_right_rounded((magnitude & 0x7fffff) | 0x800000, 126 - exponent);
    return sign;
  }

  static constexpr std::uint32_t widen(std::uint32_t narrow) {
    const std::uint32_t sign = (narrow & 0x8000) << 16;
    const std::uint32_t magnitude = narrow & 0x7fff;
    if (magnitude >= 0x7c00) return sign | 0x7f800000 | (magnitude << 13);
    if (magnitude == 0) return sign;
    const auto gap = magnitude >= 0x400 ? 0 : static_cast<std::uint32_t>(std::countl_zero(magnitude) - 21);
    return sign | ((magnitude << (13 + gap)) + rebias - (gap << 23));
  }
};

// The upper half of a float: 8 bits of exponent, 7 of fraction.
struct bfloat16_format {
  using bits = std::uint16_t;

  static constexpr std::uint32_t fraction_bits = 7;

  static constexpr std::uint32_t narrow(std::uint32_t wide) {
    return (wide & 0x7fffffff) > 0x7f800000 ? (wide >> 16) | 0x40 : shift_right_rounded(wide, 16);
  }
  static constexpr std::uint32_t widen(std::uint32_t narrow) { return narrow << 16; }
};

template <class Format>
class short_float {
 public:
  short_float() = default;

  // Rounds to nearest, ties to even.
  constexpr short_float(float value)
      : bits_{static_cast<typename Format::bits>(Format::narrow(std::bit_cast<std::uint32_t>(value)))} {}

  constexpr operator float() const { return std::bit_cast<float>(Format::widen(bits_)); }

 private:
  typename Format::bits bits_;
};

template <class Format>
Format unwrap_format(short_float<Format>);

template <class Short>
using format_of = decltype(unwrap_format(Short{}));

}  // namespace detail

using float16 = detail::short_float<detail::half_format>;
using bfloat16 = detail::short_float<detail::bfloat16_format>;

}  // namespace rondo
