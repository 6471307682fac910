// The built-in reduction operators, and the elements that each accepts.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <functional>
#include <rondo/core/compound_elements.hpp>
#include <rondo/core/element.hpp>
#include <string_view>
#include <type_traits>

namespace rondo {
namespace detail {

enum class opcode : std::uint8_t { sum, prod, min, max, avg, bit_and, bit_or, bit_xor, custom };

inline constexpr std::array<std::string_view, 9> opcode_names{"sum",     "prod",   "min",     "max",   "avg",
                                                              "bit_and", "bit_or", "bit_xor", "custom"};

template <opcode Code>
struct builtin_operator {};

template <class Op>
inline constexpr opcode opcode_of = opcode::custom;
template <opcode Code>
inline constexpr opcode opcode_of<builtin_operator<Code>> = Code;

constexpr bool is_bitwise(opcode op) { return op >= opcode::bit_and && op <= opcode::bit_xor; }
constexpr bool is_ordering(opcode op) { return op == opcode::min || op == opcode::max; }

constexpr bool is_defined_for(datatype type, opcode op) {
  if (type >= datatype::opaque || op >= opcode::custom) return false;
  return is_integer(type) ? op != opcode::avg : !is_bitwise(op) && (!is_ordering(op) || !is_complex(type));
}

template <class Op, template <class> class Functor, class T>
concept functor_on = std::same_as<Op, Functor<void>> || std::same_as<Op, Functor<T>>;

template <class T, class Op>
constexpr opcode opcode_of_functor() {
  if (functor_on<Op, std::plus, T>) return opcode::sum;
  if (functor_on<Op, std::multiplies, T>) return opcode::prod;
  if (functor_on<Op, std::bit_and, T>) return opcode::bit_and;
  if (functor_on<Op, std::bit_or, T>) return opcode::bit_or;
  if (functor_on<Op, std::bit_xor, T>) return opcode::bit_xor;
  if (std::same_as<const Op, const decltype(std::ranges::min)>) return opcode::min;
  if (std::same_as<const Op, const decltype(std::ranges::max)>) return opcode::max;
  return opcode::custom;
}

// On a number, the standard library's functors are other spellings of the built-in operators.
template <class Op, class T>
concept standard_functor_for = is_defined_for(datatype_of<T>, opcode_of_functor<T, Op>());

// The operator that reduces T when the user passes `op`.
template <class T, class Op>
constexpr decltype(auto) operator_for(const Op& op) {
  if constexpr (standard_functor_for<Op, T>) {
    return builtin_operator<opcode_of_functor<T, Op>()>{};
  } else {
    return op;
  }
}

template <class T, class Op>
concept reducible = sizeof(element_of<T>) == sizeof(T) &&
                    (opcode_of<Op> == opcode::custom ? std::is_invocable_r_v<T, const Op&, const T&, const T&>
                                                     : is_defined_for(datatype_of<T>, opcode_of<Op>));

// Gives the one compile error that says why `Op` cannot reduce `T`.
template <class T, class Op>
  requires(!reducible<T, Op>)
void refuse_to_reduce() {
  constexpr opcode op = opcode_of<Op>;
  constexpr datatype type = datatype_of<T>;
  if constexpr (sizeof(element_of<T>) != sizeof(T)) {
    static_assert(reducible<T, Op>, "rondo: element_traits must name a type of the same size");
  } else if constexpr (op == opcode::custom) {
    static_assert(reducible<T, Op>, "rondo: an operator takes two elements and returns one");
  } else if constexpr (std::same_as<T, bool> && !is_bitwise(op) && !is_ordering(op)) {
    static_assert(reducible<T, Op>, "rondo: bool takes bit_and, bit_or, bit_xor, min and max; to count, reduce an int");
  } else if constexpr (is_pair<T> && !is_ordering(op)) {
    static_assert(reducible<T, Op>, "rondo: a pair takes min and max, by location; to add both, reduce a std::array");
  } else if constexpr (type == datatype::opaque) {
    static_assert(reducible<T, Op>,
                  "rondo: built-in operators need a number; pass a callable, or specialise rondo::element_traits");
  } else {
    static_assert(op != opcode::avg, "rondo: avg is not defined for integers; use sum and divide");
    static_assert(!is_bitwise(op), "rondo: bitwise operators need integer elements");
    static_assert(!is_ordering(op), "rondo: complex numbers have no min or max");
  }
}

}  // namespace detail

using sum_t = detail::builtin_operator<detail::opcode::sum>;

inline constexpr sum_t sum;
inline constexpr detail::builtin_operator<detail::opcode::prod> prod;
inline constexpr detail::builtin_operator<detail::opcode::min> min;
inline constexpr detail::builtin_operator<detail::opcode::max> max;
inline constexpr detail::builtin_operator<detail::opcode::avg> avg;
inline constexpr detail::builtin_operator<detail::opcode::bit_and> bit_and;
inline constexpr detail::builtin_operator<detail::opcode::bit_or> bit_or;
inline constexpr detail::builtin_operator<detail::opcode::bit_xor> bit_xor;

}  // namespace rondo
