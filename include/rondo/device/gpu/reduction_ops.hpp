// How each built-in operator combines two packs on a GPU, giving the same bits as on the CPU.
//
// A rule's `open` turns a pack into the `lanes` that it computes in, which are wider for 8- and 16-bit floats, and
// `close` turns them back. Element types whose bits combine alike share a rule, which keeps the kernels few.
#pragma once

#include <cstdint>
#include <rondo/device/cpu/reduction_ops.hpp>
#include <rondo/device/gpu/vector_loads.hpp>
#include <type_traits>

namespace rondo::detail::gpu {

template <class T>
using lanes_of = array<T, sizeof(pack) / sizeof(T)>;

// The base of the rules that work on integers or on raw bits. `Rule::apply` combines two elements.
template <class Rule, class Bits>
struct bit_rule {  // NOLINT(bugprone-crtp-constructor-accessibility): it has no state
  using lanes = pack;
  using for_partials = Rule;

  static constexpr unsigned used_bytes = sizeof(pack);

  RONDO_ON_GPU static lanes open(pack stored) { return stored; }
  RONDO_ON_GPU static pack close(lanes values) { return values; }
  RONDO_ON_GPU static void divide(lanes& /*values*/, int /*divisor*/) {}

  RONDO_ON_GPU static lanes combine(lanes left, lanes right) {
    auto a = bit_cast<lanes_of<Bits>>(left);
    const auto b = bit_cast<lanes_of<Bits>>(right);
    RONDO_UNROLLED
    for (unsigned i = 0; i < sizeof(pack) / sizeof(Bits); ++i) a.at[i] = Rule::apply(a.at[i], b.at[i]);
    return bit_cast<pack>(a);
  }
};

template <class Integer, opcode Op>
struct integer_rule : bit_rule<integer_rule<Integer, Op>, Integer> {
  RONDO_ON_GPU static Integer apply(Integer a, Integer b) {
    if constexpr (Op == opcode::sum) a = static_cast<Integer>(a + b);
    if constexpr (Op == opcode::prod) a = static_cast<Integer>(1U * a * b);  // int could overflow
    if constexpr (Op == opcode::min) a = b < a ? b : a;
    if constexpr (Op == opcode::max) a = a < b ? b : a;
    if constexpr (Op == opcode::bit_and) a &= b;
    if constexpr (Op == opcode::bit_or) a |= b;
    if constexpr (Op == opcode::bit_xor) a ^= b;
    return a;
  }
};

// min and max of floats, compared as integer keys that order all bit patterns. `Order` is the CPU's rule, whose
// `rotation` moves the NaNs to the end that wins.
template <class Order, opcode Op>
struct float_order_rule : bit_rule<float_order_rule<Order, Op>, typename Order::bits> {
  using bits = typename Order::bits;

  RONDO_ON_GPU static auto key(bits x) {
    const auto magnitude_if_negative = static_cast<bits>(static_cast<bits>(0U - (x >> ((8 * sizeof x) - 1))) >> 1);
    return static_cast<std::make_signed_t<bits>>((x ^ magnitude_if_negative) + Order::rotation);
  }

  RONDO_ON_GPU static bits apply(bits a, bits b) { return (key(a) < key(b)) == (Op == opcode::min) ? a : b; }
};

// Conversions between float and the bits of a short float. A GPU's own NaN has every bit of its fraction set, so
// rounding it like a number would carry into the sign.
template <class V, class Stored>
struct short_float_conversion {
  using format = format_of<Stored>;
  using bits = typename format::bits;

  RONDO_ON_GPU static float widen(bits narrow) {
    if constexpr (std::is_same_v<Stored, bfloat16>) {
      return bit_cast<float>(std::uint32_t{narrow} << 16);
    } else if constexpr (std::is_same_v<Stored, float8_e4m3>) {
      const unsigned magnitude = narrow & 0x7fU;
      const unsigned half = ((narrow & 0x80U) << 8) | (magnitude == format::nan ? 0x7e00 : magnitude << 7);
      return V::multiply(V::widen_half(static_cast<std::uint16_t>(half)), float{1U << format::half_shortfall});
    } else {
      return V::widen_half(static_cast<std::uint16_t>(narrow << (16 - (8 * sizeof narrow))));
    }
  }

  RONDO_ON_GPU static bits narrow(float value) {
    const auto word = bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = word & 0x7fffffff;
    [[maybe_unused]] const bool is_nan = magnitude > 0x7f800000;
    if constexpr (std::is_same_v<Stored, float16>) {
      return V::narrow_half(value);
    } else if constexpr (std::is_same_v<Stored, bfloat16>) {
      return static_cast<bits>((is_nan ? word | 0x400000 : word + 0x7fff + ((word >> 16) & 1)) >> 16);
    } else {
      // Adding a float whose last place is the least subnormal leaves the rounding of small numbers to the adder.
      constexpr std::uint32_t shift = 23 - format::fraction_bits;
      constexpr std::uint32_t adder = (format::least_normal + shift) << 23;
      const std::uint32_t rebiased = magnitude - ((format::least_normal - 1) << 23);
      const std::uint32_t rounded =
          magnitude < format::least_normal << 23
              ? bit_cast<std::uint32_t>(V::add(bit_cast<float>(magnitude), bit_cast<float>(+adder))) - adder
              : (rebiased + (1U << (shift - 1)) - 1 + ((rebiased >> shift) & 1)) >> shift;
      const std::uint32_t limited = rounded < format::overflow ? rounded : format::overflow;
      return static_cast<bits>(((word >> 24) & 0x80) | (is_nan ? format::nan : limited));
    }
  }
};

// sum and prod of floats. The sum also serves avg, and complex numbers as pairs of reals; only their product needs
// `Complex`. A fold that may read partial results keeps all its sources as lanes, and a whole pack of 8-bit floats
// would then not fit the registers. So `for_partials` uses only the first `Bytes` of each pack.
template <class V, class Stored, opcode Op, bool Complex = false, unsigned Bytes = sizeof(pack)>
struct float_rule {
  using real = std::conditional_t<sizeof(Stored) == 8, double, float>;
  static constexpr unsigned used_bytes = Bytes, count = Bytes / sizeof(Stored);
  using lanes = array<real, count>;
  using for_partials = float_rule<V, Stored, Op, Complex, sizeof(Stored) == 1 ? 8 : Bytes>;

  RONDO_ON_GPU static lanes open(pack stored) {
    if constexpr (sizeof(Stored) < sizeof(real)) {
      using conversion = short_float_conversion<V, Stored>;
      const auto narrow = bit_cast<lanes_of<typename conversion::bits>>(stored);
      lanes wide{};
      RONDO_UNROLLED
      for (unsigned i = 0; i < count; ++i) wide.at[i] = conversion::widen(narrow.at[i]);
      return wide;
    } else {
      return bit_cast<lanes>(stored);
    }
  }

  RONDO_ON_GPU static pack close(lanes values) {
    if constexpr (sizeof(Stored) < sizeof(real)) {
      using conversion = short_float_conversion<V, Stored>;
      lanes_of<typename conversion::bits> narrow{};
      RONDO_UNROLLED
      for (unsigned i = 0; i < count; ++i) narrow.at[i] = conversion::narrow(values.at[i]);
      return bit_cast<pack>(narrow);
    } else {
      return bit_cast<pack>(values);
    }
  }

  RONDO_ON_GPU static void divide(lanes& values, int divisor) {
    if constexpr (Op == opcode::sum) {
      if (divisor == 0) return;
      RONDO_UNROLLED
      for (real& value : values.at) value = V::divide(value, static_cast<real>(divisor));
    }
  }

  RONDO_ON_GPU static lanes combine(lanes a, lanes b) {
    lanes c{};
    RONDO_UNROLLED
    for (unsigned i = 0; i < count; ++i) {
      if constexpr (Complex) {
        const real by_real = V::multiply(a.at[i & ~1U], b.at[i]);
        const real by_imaginary = V::multiply(a.at[i | 1U], b.at[i ^ 1U]);
        c.at[i] = i % 2 == 0 ? V::subtract(by_real, by_imaginary) : V::add(by_real, by_imaginary);
      } else {
        c.at[i] = Op == opcode::sum ? V::add(a.at[i], b.at[i]) : V::multiply(a.at[i], b.at[i]);
      }
    }
    return c;
  }
};

template <class V, class Element, opcode Op>
constexpr auto choose_rule() {
  constexpr opcode arithmetic = Op == opcode::avg ? opcode::sum : Op;
  if constexpr (is_bitwise(Op)) {
    return integer_rule<std::uint64_t, Op>{};
  } else if constexpr (std::is_integral_v<Element>) {
    return integer_rule<typename cpu::rule_for<Element, Op>::lane, Op>{};
  } else if constexpr (is_ordering(Op)) {
    return float_order_rule<cpu::rule_for<Element, Op>, Op>{};
  } else {
    constexpr bool crosses_parts = Op == opcode::prod && is_complex(datatype_of<Element>);
    return float_rule<V, typename cpu::rule_for<Element, Op>::stored, arithmetic, crosses_parts>{};
  }
}

template <class V, class Element, opcode Op>
using rule_for = decltype(choose_rule<V, Element, Op>());

// For calls that only move data. Their folds have one source, so any rule on raw bits would do.
using byte_rule = integer_rule<std::uint64_t, opcode::bit_or>;

}  // namespace rondo::detail::gpu
