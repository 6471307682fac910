// A reduction with its types erased: all that the engine knows of an operator.
#pragma once

#include <bit>
#include <cstddef>
#include <span>

namespace rondo::detail {

// The canonical order: the fold of n > 1 consecutive ranks is op(fold(the first `left_size(n)`), fold(the rest)).
constexpr std::size_t left_size(std::size_t n) { return std::bit_floor(n - 1); }

// The most sources that a schedule folds in one step, so that a GPU can take any step in one pass.
inline constexpr std::size_t max_fold_sources = 64;

// One source of a fold. It is `partial` if it is an intermediate result, which for 8- and 16-bit floats is held as
// float.
struct operand {
  const std::byte* data;
  bool partial = false;
};

struct fold_task {
  std::span<const operand> sources;  // one or more subtrees, lower ranks first, folded in the canonical order
  std::byte* out = nullptr;          // like `mirror`, it may be a source of the same width
  std::byte* mirror = nullptr;       // if set, gets the result too
  std::size_t count = 0;
  int ranks = 0;         // the divisor of avg
  bool partial = false;  // the result will be folded further: neither divide nor round it
};

struct reducer {
  void (*kernel)(const fold_task&, const void* callable);
  const void* callable;
  std::size_t partial_size;  // of one element

  void operator()(const fold_task& task) const { kernel(task, callable); }
};

}  // namespace rondo::detail
