// The sum of a range of an array's elements, in a form that can be joined with the next range's and still keep the
// canonical order: one value for each largest aligned block of 2^k elements.
//
//   elements 3 to 12   3 (4 5 6 7) (8 9 10 11) 12
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <rondo/core/parts.hpp>
#include <rondo/core/reducer.hpp>
#include <rondo/device/cpu/float_mode.hpp>
#include <rondo/device/cpu/isa.hpp>

namespace rondo::detail::cpu {

// The length of the largest aligned block that starts at `at` and ends by `end`.
constexpr std::uint64_t block_at(std::uint64_t at, std::uint64_t end) {
  const std::uint64_t limits = at | std::bit_floor(end - at);
  return limits & (0 - limits);
}

template <class T>
[[gnu::always_inline]] inline T add_exactly(T left, T right) {
  T result = left + right;
  portable::optimization_barrier(result);
  return result;
}

// Its first `bytes_for(total)` are the element that the ranks reduce. Its arithmetic needs `default_float_mode`.
template <class T>
class range_sum {
 public:
  static constexpr std::size_t bytes_for(std::uint64_t total) {
    return sizeof(part_range) + (2 * static_cast<std::size_t>(std::bit_width(total)) * sizeof(T));
  }

  // NOLINTNEXTLINE(*-member-init): clearing all of `blocks_` would take as long as a short sum
  explicit range_sum(std::uint64_t first) : range_{first, 0} {}

  // For one that will be sent, whose unused blocks must not be whatever was on the stack. A memset of a varying
  // length would compile to a string instruction, which takes longer to start than this takes to end.
  void clear_for(std::uint64_t total) {
    constexpr std::array<T, 64 / sizeof(T)> zeros{};
    for (std::size_t at = 0; sizeof range_ + (at * sizeof(T)) < bytes_for(total); at += zeros.size()) {
      std::memcpy(&blocks_[at], &zeros, sizeof zeros);
      std::atomic_signal_fence(std::memory_order_seq_cst);  // or the compiler makes that memset of this loop
    }
  }

  [[nodiscard]] std::uint64_t end() const { return range_.end(); }

  // Appends the sum of an aligned block, and folds it with its left siblings.
  [[gnu::always_inline]] void append(T value, std::uint64_t length) {
    std::uint64_t at = range_.end();
    range_.count += length;
    for (; (at & length) != 0 && at - length >= range_.first; length *= 2) {
      value = add_exactly(blocks_[--used_], value);
      at -= length;
    }
    blocks_[used_++] = value;
  }

  // The reduction's kernel. If its sources' ranges are not adjacent, the result says so by its `first`.
  static void join(const fold_task& task, const void* /*callable*/) {
    const default_float_mode mode;
    if (task.count != 0) join_sources(task);
  }

  // For the bytes of one that covers a whole array. The canonical tree folds its blocks from the right.
  [[nodiscard, gnu::noinline]] T whole() const {
    auto left = static_cast<std::size_t>(std::popcount(range_.count));
    if (left == 0) return T{};
    T result = blocks_[--left];
    while (left != 0) result = add_exactly(blocks_[--left], result);
    return result;
  }

 private:
  static constexpr part_range not_adjacent{~std::uint64_t{0}, 0};

  [[gnu::noinline]] static void join_sources(const fold_task& task) {
    range_sum result{0};
    for (const operand& source : task.sources)
      if (!result.append_range(source.data)) {
        result.range_ = not_adjacent;
        result.used_ = 0;
        break;
      }
    for (std::byte* const to : {task.out, task.mirror})
      if (to != nullptr) std::memcpy(to, &result, sizeof(part_range) + (result.used_ * sizeof(T)));
  }

  bool append_range(const std::byte* from) {
    part_range next{};
    std::memcpy(&next, from, sizeof next);
    if (next.count == 0) return next != not_adjacent;
    if (range_.count == 0) range_.first = next.first;
    if (next.first != end()) return false;
    for (from += sizeof next; end() != next.end(); from += sizeof(T)) {
      T value;
      std::memcpy(&value, from, sizeof value);
      append(value, block_at(end(), next.end()));
    }
    return true;
  }

  part_range range_;
  std::array<T, 128> blocks_;
  std::size_t used_ = 0;
};

}  // namespace rondo::detail::cpu
