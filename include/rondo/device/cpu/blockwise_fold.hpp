// The reduction kernel for an operator that is a function on whole arrays, as in C and MPI. It folds a block of
// elements at a time, in the same binary tree over the sources as every other kernel.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <rondo/core/alignment.hpp>
#include <rondo/core/reducer.hpp>
#include <span>
#include <vector>

namespace rondo::detail {

struct array_operator {
  // Sets right[i] = left[i] op right[i], where `left` comes from the lower ranks.
  void (*combine)(void* context, const void* left, void* right, std::uint64_t count);
  void* context;
  std::uint64_t element_size;
};

namespace cpu {

class blockwise_fold {
 public:
  static void run(const fold_task& task, const void* callable) {
    const auto& op = *static_cast<const array_operator*>(callable);
    const std::size_t block = std::min(task.count, std::max<std::size_t>(block_bytes / op.element_size, 1));
    const std::size_t stride = round_up(block * op.element_size, cache_line);
    const std::size_t scratch_bytes = stride * (std::bit_width(task.sources.size()) + 1U);

    std::array<line, 4 * block_bytes / cache_line> on_stack;
    std::vector<line> on_heap(scratch_bytes > sizeof on_stack ? scratch_bytes / cache_line : 0);
    auto* const scratch = reinterpret_cast<std::byte*>(on_heap.empty() ? on_stack.data() : on_heap.data());
    for (std::size_t first = 0; first < task.count; first += block) {
      const blockwise_fold part{op, first, std::min(block, task.count - first), stride};
      part.fold_into(scratch, task.sources);
      for (std::byte* const to : {task.out, task.mirror})
        if (to != nullptr) std::memcpy(to + part.offset_, scratch, part.count_ * op.element_size);
    }
  }

 private:
  static constexpr std::size_t block_bytes = 4096;

  struct alignas(cache_line) line {
    std::array<std::byte, cache_line> bytes;
  };

  blockwise_fold(const array_operator& op, std::size_t first, std::size_t count, std::size_t stride)
      : op_{op}, offset_{first * op.element_size}, count_{count}, stride_{stride} {}

  // It uses the blocks after `result` too. An operand is copied there unless it is as aligned as its element could be.
  void fold_into(std::byte* result, std::span<const operand> sources) const {  // NOLINT(misc-no-recursion)
    const std::byte* left = sources[0].data + offset_;
    if (sources.size() == 1) {
      std::memcpy(result, left, count_ * op_.element_size);
      return;
    }
    const std::size_t on_the_left = left_size(sources.size());
    fold_into(result, sources.subspan(on_the_left));
    const std::size_t alignment = std::size_t{1} << std::countr_zero(op_.element_size | cache_line);
    if (on_the_left > 1 || reinterpret_cast<std::uintptr_t>(left) % alignment != 0) {
      fold_into(result + stride_, sources.first(on_the_left));
      left = result + stride_;
    }
    op_.combine(op_.context, left, result, count_);
  }

  const array_operator& op_;
  std::size_t offset_, count_, stride_;
};

}  // namespace cpu
}  // namespace rondo::detail
