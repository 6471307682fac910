// A view of elements that lie at fixed strides, such as a column of a grid or a face of a box.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>

namespace rondo {

// `count` positions, which are `stride` elements apart. The stride may be negative.
struct axis {
  constexpr axis(std::integral auto positions, std::integral auto apart)
      : count{static_cast<std::uint64_t>(positions)}, stride{static_cast<std::int64_t>(apart)} {}

  std::uint64_t count;
  std::int64_t stride;
};

// A call takes it for a buffer of all its elements, in the order of nested loops over its axes.
template <class T>
struct strided {
  strided(T* start, std::integral auto count, std::integral auto stride) : strided{start, {count, stride}, {1, 1}} {}
  strided(T* start, axis outer, axis inner, axis innermost = {1, 1}) : first{start}, axes{outer, inner, innermost} {}

  T* first;
  std::array<axis, 3> axes;
};

namespace detail {

template <class T>
inline constexpr bool is_strided = false;
template <class T>
inline constexpr bool is_strided<strided<T>> = true;

}  // namespace detail
}  // namespace rondo
