// Whether an array's elements lie in C order or in Fortran order, as a number that ranks can compare.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace rondo_python {

// Two arrays in Fortran order hold the same element at the same offset only if they have the same shape. So their order
// is a hash of the shape, without its axes of length 1. An array that is in both orders counts as in C order.
using array_order = std::uint64_t;
inline constexpr array_order c_order = 0;

constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t word) {
  hash = (hash + word + 1) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

// Nothing if the array is in neither order. `length` and `stride` take an axis; `unit` is the stride of adjacent
// elements. The array must not be empty.
std::optional<array_order> order_of(std::size_t axes, auto length, auto stride, std::uint64_t unit) {
  const auto is_packed = [&](bool first_axis_fastest) {
    std::uint64_t expected = unit;
    for (std::size_t step = 0; step < axes; ++step) {
      const std::size_t axis = first_axis_fastest ? step : axes - 1 - step;
      if (length(axis) != 1 && static_cast<std::uint64_t>(stride(axis)) != expected) return false;
      expected *= static_cast<std::uint64_t>(length(axis));
    }
    return true;
  };
  if (is_packed(false)) return c_order;
  if (!is_packed(true)) return std::nullopt;
  array_order hash = 0;
  for (std::size_t axis = 0; axis < axes; ++axis)
    if (length(axis) != 1) hash = mix(hash, static_cast<std::uint64_t>(length(axis)));
  return hash | 1;
}

}  // namespace rondo_python
