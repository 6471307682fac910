// The built-in reduction operators on SIMD vectors. A rule is one operator on one element type. It defines `combine`,
// the `lane` type that it computes in, the type `stored` in users' buffers, and the number of `parts` (lanes) in an
// element.
#pragma once

#include <complex>
#include <cstdint>
#include <limits>
#include <rondo/core/element.hpp>
#include <rondo/core/operators.hpp>
#include <rondo/device/cpu/isa.hpp>
#include <type_traits>
#include <utility>

namespace rondo::detail::cpu {

template <class Lane, class Stored = Lane, std::size_t Parts = 1>
struct rule_shape {
  using lane = Lane;
  using stored = Stored;
  static constexpr std::size_t parts = Parts;
  static constexpr std::size_t size = sizeof(Stored) * Parts;
  static constexpr std::size_t partial_size = sizeof(Lane) * Parts;
  static constexpr bool divides = false;
};

template <class Integer, opcode Op>
struct integer_rule : rule_shape<Integer> {
  template <class Isa, class Vector>
  [[gnu::always_inline]] static void combine(Vector& a, const Vector& b) {
    if constexpr (Op == opcode::sum) a += b;
    if constexpr (Op == opcode::prod) a *= b;
    if constexpr (Op == opcode::min) Isa::minimum(a, b);
    if constexpr (Op == opcode::max) Isa::maximum(a, b);
    if constexpr (Op == opcode::bit_and) a &= b;
    if constexpr (Op == opcode::bit_or) a |= b;
    if constexpr (Op == opcode::bit_xor) a ^= b;
  }
};

// min and max of floats, computed on their bits. Inverting the magnitude of negative numbers orders them as signed
// integers:
//     -NaN < -inf < ... < -0 < +0 < ... < +inf < +NaN
// Adding or subtracting the number of NaNs of one sign, with wrap-around, then moves all NaNs to the end that wins.
template <std::size_t Bytes, int FractionBits, opcode Op>
struct float_order_rule : rule_shape<integer_of<Bytes, false>> {
  using bits = integer_of<Bytes, false>;
  static constexpr auto nans = static_cast<bits>((std::uint64_t{1} << FractionBits) - 1);
  static constexpr auto rotation = static_cast<bits>(Op == opcode::min ? nans : 0U - nans);

  template <class Isa, class Vector>
  [[gnu::always_inline]] static void combine(Vector& a, const Vector& b) {
    using keys = vector_of<integer_of<Bytes, true>, sizeof(Vector) / Bytes>;
    constexpr int sign = (Bytes * 8) - 1;
    auto left = reinterpret_cast<keys>((a ^ (-(a >> sign) >> 1)) + rotation);
    const auto right = reinterpret_cast<keys>((b ^ (-(b >> sign) >> 1)) + rotation);
    if constexpr (Op == opcode::min) Isa::minimum(left, right);
    if constexpr (Op == opcode::max) Isa::maximum(left, right);
    a = reinterpret_cast<Vector>(left) - rotation;
    a ^= -(a >> sign) >> 1;
  }
};

template <class Lane, class Stored, std::size_t Parts, opcode Op>
struct float_rule : rule_shape<Lane, Stored, Parts> {
  static constexpr bool divides = Op == opcode::avg;

  template <class Isa, class Vector>
  [[gnu::always_inline]] static void combine(Vector& a, const Vector& b) {
    if constexpr (Op != opcode::prod) {
      a += b;
    } else if constexpr (Parts == 1) {
      a *= b;
    } else {
      multiply_complex<Isa>(a, b, std::make_index_sequence<sizeof(Vector) / sizeof(Lane)>{});
    }
    Isa::optimization_barrier(a);
  }

 private:
  // (a + bi)(c + di) = (ac - bd) + (ad + bc)i, with each of the six operations rounded.
  template <class Isa, class Vector, std::size_t... I>
  [[gnu::always_inline]] static void multiply_complex(Vector& x, const Vector& y, std::index_sequence<I...> /*lanes*/) {
    Vector by_real = Vector{x[I & ~1U]...} * y;
    Vector by_imaginary = Vector{x[I | 1U]...} * Vector{y[I ^ 1U]...};
    Isa::optimization_barrier(by_real);
    Isa::optimization_barrier(by_imaginary);
    const Vector real = by_real - by_imaginary;
    const Vector imaginary = by_real + by_imaginary;
    x = Vector{(I % 2 == 0 ? real : imaginary)[I]...};
  }
};

// For min and max. A format with no infinity has one NaN of each sign, as if it had one bit of fraction.
template <class Element>
inline constexpr int fraction_bits = std::numeric_limits<Element>::digits - 1;
template <class Format>
inline constexpr int fraction_bits<short_float<Format>> = Format::fraction_bits;
template <>
inline constexpr int fraction_bits<float8_e4m3> = 1;

template <class Element, opcode Op>
constexpr auto choose_rule() {
  if constexpr (std::is_integral_v<Element>) {
    // Unsigned arithmetic wraps, and gives a signed element the same bits.
    return integer_rule<std::conditional_t<is_ordering(Op), Element, std::make_unsigned_t<Element>>, Op>{};
  } else if constexpr (is_ordering(Op)) {
    return float_order_rule<sizeof(Element), fraction_bits<Element>, Op>{};
  } else if constexpr (is_complex(datatype_of<Element>)) {
    return float_rule<typename Element::value_type, typename Element::value_type, 2, Op>{};
  } else {
    return float_rule<std::conditional_t<sizeof(Element) <= 2, float, Element>, Element, 1, Op>{};
  }
}

template <class Element, opcode Op>
using rule_for = decltype(choose_rule<Element, Op>());

}  // namespace rondo::detail::cpu
