// The fold kernel for a user's own operator.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <rondo/core/reducer.hpp>
#include <span>

namespace rondo::detail::cpu {

// Staging memory holds bytes and not objects, and T may be over-aligned or lack a default constructor.
template <class T>
T load_element(operand source, std::size_t index) {
  std::array<std::byte, sizeof(T)> bytes;
  std::memcpy(bytes.data(), source.data + (index * sizeof(T)), sizeof(T));
  return std::bit_cast<T>(bytes);
}

template <class T, class Op>
// NOLINTNEXTLINE(misc-no-recursion): to a depth of log2 of the sources
T fold_element(std::span<const operand> sources, std::size_t index, const Op& op) {
  if (sources.size() == 1) return load_element<T>(sources[0], index);
  const std::size_t left = left_size(sources.size());
  const T lower = fold_element<T>(sources.first(left), index, op);
  const T higher = fold_element<T>(sources.subspan(left), index, op);
  return static_cast<T>(op(lower, higher));
}

template <class T, class Op>
void custom_fold(const fold_task& task, const void* callable) {
  for (std::size_t i = 0; i < task.count; ++i) {
    const T result = fold_element<T>(task.sources, i, *static_cast<const Op*>(callable));
    std::memcpy(task.out + (i * sizeof(T)), &result, sizeof(T));
    if (task.mirror != nullptr) std::memcpy(task.mirror + (i * sizeof(T)), &result, sizeof(T));
  }
}

}  // namespace rondo::detail::cpu
