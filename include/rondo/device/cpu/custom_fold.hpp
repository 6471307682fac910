// The CPU's reduction kernel for a user-defined operator. It folds one element at a time, in the same binary tree over
// the sources as the built-in operators.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <memory>
#include <new>
#include <rondo/core/reducer.hpp>
#include <span>
#include <type_traits>

namespace rondo::detail::cpu {

// Loads through memcpy, since shared memory holds bytes and not objects. T may be over-aligned or lack a default
// constructor.
template <class T>
T load_element(operand source, std::size_t index) {
  alignas(T) std::array<std::byte, sizeof(T)> bytes;
  std::memcpy(bytes.data(), source.data + (index * sizeof(T)), sizeof(T));
  if constexpr (std::is_trivially_copyable_v<T>) {
    return std::bit_cast<T>(bytes);
  } else {
    return *std::launder(reinterpret_cast<const T*>(bytes.data()));
  }
}

// The value of a subtree. The recursion holds two of these for each level.
template <class T>
class partial_result {
 public:
  explicit partial_result(const auto& make) : value_(make()) {}
  [[nodiscard]] const T& get() const { return value_; }

 private:
  T value_;
};

// A large T is kept on the heap, or the recursion could overflow the stack. The constructor is not inlined, so that the
// temporaries of `make` stay out of the recursion's frames too.
template <class T>
  requires(sizeof(T) > 4096)
class partial_result<T> {
 public:
  [[gnu::noinline]] explicit partial_result(const auto& make) : box_{new box{make()}} {}
  [[nodiscard]] const T& get() const { return box_->value; }

 private:
  struct box {
    T value;
  };
  std::unique_ptr<box> box_;
};

// Without `inline`, GCC leaves the recursion as calls, which take three times as long.
template <class T, class Op>
// NOLINTNEXTLINE(misc-no-recursion): to a depth of log2 of the sources
inline partial_result<T> fold_element(std::span<const operand> sources, std::size_t index, const Op& op) {
  if (sources.size() == 1) return partial_result<T>{[&] { return load_element<T>(sources[0], index); }};
  const std::size_t left = left_size(sources.size());
  const partial_result<T> lower = fold_element<T>(sources.first(left), index, op);
  const partial_result<T> higher = fold_element<T>(sources.subspan(left), index, op);
  return partial_result<T>{[&] { return static_cast<T>(op(lower.get(), higher.get())); }};
}

template <class T, class Op>
void custom_fold(const fold_task& task, const void* callable) {
  for (std::size_t i = 0; i < task.count; ++i) {
    const partial_result<T> result = fold_element<T>(task.sources, i, *static_cast<const Op*>(callable));
    const void* const bytes = &result.get();
    std::memcpy(task.out + (i * sizeof(T)), bytes, sizeof(T));
    if (task.mirror != nullptr) std::memcpy(task.mirror + (i * sizeof(T)), bytes, sizeof(T));
  }
}

}  // namespace rondo::detail::cpu
