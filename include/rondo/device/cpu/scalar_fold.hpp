// The built-in operators on the elements that have no vector kernel: bool, long double, 128-bit integers and pairs.
#pragma once

#include <cmath>
#include <complex>
#include <concepts>
#include <cstring>
#include <rondo/core/compound_elements.hpp>
#include <rondo/core/operators.hpp>
#include <rondo/device/cpu/custom_fold.hpp>

namespace rondo::detail::cpu {

__extension__ using int128 = __int128;
__extension__ using uint128 = unsigned __int128;

template <class T>
concept wide_integer = std::same_as<T, int128> || std::same_as<T, uint128>;

template <class T>
constexpr bool has_scalar_rule(opcode op) {
  if (op == opcode::custom) return false;
  if (std::same_as<T, bool>) return is_bitwise(op) || is_ordering(op);
  if (std::same_as<T, long double>) return !is_bitwise(op);
  if (std::same_as<T, std::complex<long double>>) return !is_bitwise(op) && !is_ordering(op);
  if constexpr (is_pair<T>)
    return is_ordering(op) && std::totally_ordered<typename T::first_type> &&
           std::totally_ordered<typename T::second_type>;
  return wide_integer<T> && op != opcode::avg;
}

// Whether `a` wins over `b` in a min or a max. A NaN wins over every number, as in the vector kernels.
template <opcode Code, class T>
bool wins(const T& a, const T& b) {
  if constexpr (std::floating_point<T>) {
    if (std::isnan(a) || std::isnan(b)) return !std::isnan(b);
  }
  return Code == opcode::min ? a < b : b < a;
}

template <opcode Code>
struct scalar_rule {
  // As MPI_MINLOC and MPI_MAXLOC: among equal values, the least location.
  template <class Value, class Location>
  std::pair<Value, Location> operator()(const std::pair<Value, Location>& a,
                                        const std::pair<Value, Location>& b) const {
    if (wins<Code>(a.first, b.first)) return a;
    return wins<Code>(b.first, a.first) || b.second < a.second ? b : a;
  }

  template <class T>
  T operator()(const T& a, const T& b) const {
    using wrapping = std::conditional_t<wide_integer<T>, uint128, T>;
    if constexpr (is_ordering(Code)) {
      return wins<Code>(b, a) ? b : a;
    } else if constexpr (Code == opcode::bit_and) {
      return static_cast<T>(a & b);
    } else if constexpr (Code == opcode::bit_or) {
      return static_cast<T>(a | b);
    } else if constexpr (Code == opcode::bit_xor) {
      return static_cast<T>(a ^ b);
    } else if constexpr (Code == opcode::prod) {
      return static_cast<T>(static_cast<wrapping>(a) * static_cast<wrapping>(b));
    } else {
      return static_cast<T>(static_cast<wrapping>(a) + static_cast<wrapping>(b));
    }
  }
};

template <class T, opcode Code>
void scalar_fold(const fold_task& task, const void* /*callable*/) {
  const scalar_rule<Code> rule;
  custom_fold<T, scalar_rule<Code>>(task, &rule);
  if constexpr (Code == opcode::avg) {
    for (std::size_t i = 0; i < task.count && !task.partial; ++i) {
      const T mean = load_element<T>({task.out}, i) / static_cast<long double>(task.ranks);
      for (std::byte* const to : {task.out, task.mirror})
        if (to != nullptr) std::memcpy(to + (i * sizeof(T)), &mean, sizeof(T));
    }
  }
}

}  // namespace rondo::detail::cpu
