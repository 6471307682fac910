// Every element type and operator that rondo-bench can run, with inputs whose right answer is known exactly.
#pragma once

#include <cstddef>
#include <rondo/api.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "flags.hpp"

namespace bench {

// Buffers repeat a pattern of this many elements. It is prime, so that a misplaced block shows.
inline constexpr std::size_t period = 251;

using pattern = std::vector<std::byte>;

void repeat_pattern(std::span<std::byte> buffer, const pattern& unit);

struct workload {
  std::string_view type, op;
  std::size_t element_size;
  rondo::dynamic::type element;
  rondo::dynamic::op operation;

  // The reduction over `ranks` ranks from `first`, in plain arithmetic. For one rank, that is its input.
  pattern (*expected)(int first, int ranks, int seed);
};

// Throws std::invalid_argument if the flags name none.
std::vector<workload> choose_workloads(const flags& config);

}  // namespace bench
