// Numbered parts that the ranks share out among themselves: an accumulator's vectors, or the elements of a distributed
// array. Their fold has the canonical order of the parts' numbers, so it does not depend on which rank holds which.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace rondo::detail {

// The divisor of avg must be exact as a float.
inline constexpr std::uint64_t max_accumulated_parts = 1 << 24;

// Parts [first, first + count).
struct part_range {
  std::uint64_t first, count;

  bool operator==(const part_range&) const = default;
  [[nodiscard]] std::uint64_t end() const { return first + count; }
};

// What one rank brings to a call on parts.
struct held_parts {
  part_range range{};
  std::uint64_t total = 1;

  // Only in an accumulator: the partial result of each largest subtree in `range`, in order. A call that runs later
  // shares their ownership, so the accumulator may be destroyed before it.
  std::vector<std::shared_ptr<std::byte>> subtrees{};
};

}  // namespace rondo::detail
