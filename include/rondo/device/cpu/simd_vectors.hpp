// Loads and stores between buffers and SIMD registers for the reduction kernel. 8- and 16-bit floats are widened to
// float on loading and rounded on storing, except for partial results, which stay in float.
#pragma once

#include <cstddef>
#include <cstring>
#include <rondo/core/element.hpp>
#include <rondo/core/reducer.hpp>
#include <rondo/device/cpu/isa.hpp>
#include <type_traits>

namespace rondo::detail::cpu {

template <std::size_t Bytes>
[[gnu::always_inline]] inline void write_output(const auto& v, const fold_task& task, std::size_t offset) {
  std::memcpy(task.out + offset, &v, Bytes);
  if (task.mirror != nullptr) std::memcpy(task.mirror + offset, &v, Bytes);
}

// Rounds floats to bfloat16, to nearest even, leaving the result in the high halves. NaNs need no special case:
// arithmetic on widened bfloat16 leaves a NaN's low half zero, so no carry reaches the exponent.
[[gnu::always_inline]] inline void round_to_high_half(auto& words) { words += 0x7fff + ((words >> 16) & 1); }

// Moves `Elements` between memory and the first lanes of a vector, converting short floats on the way.
template <class Rule, class Isa, std::size_t Elements>
struct lanes {
  static constexpr std::size_t elements = Elements;
  static constexpr std::size_t count = Isa::width / sizeof(typename Rule::lane);
  static constexpr bool converts = Rule::size != Rule::partial_size;
  static constexpr bool is_half = std::is_same_v<typename Rule::stored, float16>;
  using vector = vector_of<typename Rule::lane, count>;

  [[gnu::always_inline]] static void load(vector& v, operand from, std::size_t index) {
    if constexpr (converts) {
      if (!from.partial) return load_narrow(v, from.data + (index * Rule::size));
    }
    v = vector{};
    std::memcpy(&v, from.data + (index * Rule::partial_size), Elements * Rule::partial_size);
  }

  [[gnu::always_inline]] static void store(const vector& v, const fold_task& task, std::size_t index) {
    if constexpr (converts) {
      if (!task.partial) return store_narrow(v, task, index * Rule::size);
    }
    write_output<Elements * Rule::partial_size>(v, task, index * Rule::partial_size);
  }

  [[gnu::always_inline]] static void combine(vector& a, const vector& b) { Rule::template combine<Isa>(a, b); }
  [[gnu::always_inline]] static void divide(vector& a, int ranks) {
    Isa::divide(a, vector{} + static_cast<typename Rule::lane>(ranks));
  }

  [[gnu::always_inline]] static void load_narrow(vector& v, const std::byte* from) {
    using words = vector_of<std::uint32_t, count>;
    vector_of<integer_of<Rule::size, false>, count> narrow{};
    words wide{};
    std::memcpy(&narrow, from, Elements * Rule::size);
    if constexpr (Rule::size == 1) {
      using format = format_of<typename Rule::stored>;
      wide = __builtin_convertvector(narrow, words);
      format::to_half_in_place(wide);
      Isa::widen_half(wide, __builtin_convertvector(wide, vector_of<std::uint16_t, count>));
      v = reinterpret_cast<vector>(wide) * float{1U << format::half_shortfall};
      return Isa::optimization_barrier(v);
    } else if constexpr (is_half) {
      Isa::widen_half(wide, narrow);
    } else {
      wide = __builtin_convertvector(narrow, words) << 16;
    }
    v = reinterpret_cast<vector>(wide);
  }

  [[gnu::always_inline]] static void store_narrow(const vector& v, const fold_task& task, std::size_t offset) {
    using words = vector_of<std::uint32_t, count>;
    using stored = vector_of<integer_of<Rule::size, false>, count>;
    auto wide = reinterpret_cast<words>(v);
    stored narrow{};
    if constexpr (Rule::size == 1) {
      format_of<typename Rule::stored>::narrow_in_place(wide);
      narrow = __builtin_convertvector(wide, stored);
    } else if constexpr (is_half) {
      Isa::narrow_half(narrow, wide);
    } else {
      // A GPU's NaN in a partial result has its low half set too.
      wide &= ~((0U - ((0x7f800000U - (wide & 0x7fffffffU)) >> 31)) & 0xffffU);
      round_to_high_half(wide);
      narrow = __builtin_convertvector(wide >> 16, stored);
    }
    write_output<Elements * Rule::size>(narrow, task, offset);
  }
};

// Holds a full vector of 16-bit floats as two vectors of float, for a fold that has no partial results. A bfloat16 is
// the high half of its float, so even and odd elements are separated and merged with shifts and masks, and no shuffle.
template <class Rule, class Isa>
struct narrow_lanes {
  using half = lanes<Rule, Isa, Isa::width / 4>;
  using words = vector_of<std::uint32_t, half::count>;
  static constexpr std::size_t elements = 2 * half::elements;

  struct vector {
    typename half::vector first, second;
  };

  [[gnu::always_inline]] static void load(vector& v, operand from, std::size_t index) {
    if constexpr (half::is_half) {
      half::load_narrow(v.first, from.data + (index * 2));
      half::load_narrow(v.second, from.data + (index * 2) + elements);
    } else {
      words both;
      std::memcpy(&both, from.data + (index * 2), sizeof both);
      v.first = reinterpret_cast<typename half::vector>(both << 16);
      v.second = reinterpret_cast<typename half::vector>(both & 0xffff0000);
    }
  }

  [[gnu::always_inline]] static void store(const vector& v, const fold_task& task, std::size_t index) {
    if constexpr (half::is_half) {
      half::store_narrow(v.first, task, index * 2);
      half::store_narrow(v.second, task, (index * 2) + elements);
    } else {
      auto even = reinterpret_cast<words>(v.first);
      auto odd = reinterpret_cast<words>(v.second);
      round_to_high_half(even);
      round_to_high_half(odd);
      const words both = (even >> 16) | (odd & 0xffff0000);
      write_output<sizeof both>(both, task, index * 2);
    }
  }

  [[gnu::always_inline]] static void combine(vector& a, const vector& b) {
    half::combine(a.first, b.first);
    half::combine(a.second, b.second);
  }

  [[gnu::always_inline]] static void divide(vector& a, int ranks) {
    half::divide(a.first, ranks);
    half::divide(a.second, ranks);
  }
};

}  // namespace rondo::detail::cpu
