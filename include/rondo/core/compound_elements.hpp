// Elements that are made of others: pairs, and arrays of a fixed length. Eigen's types are recognised by their members,
// so nothing here depends on Eigen.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <type_traits>
#include <utility>

namespace rondo::detail {

template <class T>
concept matrix_expression = requires {
  typename T::Scalar;
  typename T::PlainObject;
  T::SizeAtCompileTime;
  T::IsRowMajor;
  T::Flags;
};

// One whose coefficients lie in memory, at fixed strides. The bit is Eigen's DirectAccessBit.
template <class T>
concept dense_matrix = matrix_expression<T> && (T::Flags & 0x40U) != 0 && requires(T& matrix) { matrix.data(); };

// A Matrix or an Array, as opposed to a Block, a Map or a Ref.
template <class T>
concept owning_matrix = dense_matrix<T> && requires(T& matrix) { matrix.resizeLike(matrix); };

template <class T>
struct array_traits {};

template <class T, std::size_t Length>
struct array_traits<std::array<T, Length>> {
  using element = T;
  static constexpr std::size_t length = Length;
};

template <class T, std::size_t Length>
struct array_traits<T[Length]> : array_traits<std::array<T, Length>> {};  // NOLINT(*-avoid-c-arrays)

template <owning_matrix T>
  requires(T::SizeAtCompileTime > 0)
struct array_traits<T> : array_traits<std::array<typename T::Scalar, T::SizeAtCompileTime>> {};

template <class T>
using array_element = typename array_traits<T>::element;

template <class T>
concept fixed_array = sizeof(array_element<T>) * array_traits<T>::length == sizeof(T);

template <class T>
inline constexpr bool is_pair = false;
template <class First, class Second>
inline constexpr bool is_pair<std::pair<First, Second>> = true;

// A pair and a fixed-size matrix are not trivially copyable, but only because they spell their assignments out.
template <class T>
constexpr bool copies_as_bytes() {
  if constexpr (is_pair<T>) {
    return copies_as_bytes<typename T::first_type>() && copies_as_bytes<typename T::second_type>();
  } else if constexpr (fixed_array<T>) {
    return copies_as_bytes<array_element<T>>();
  } else {
    return std::is_trivially_copyable_v<T> && !matrix_expression<T>;
  }
}

}  // namespace rondo::detail
