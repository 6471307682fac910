// The sizes of cache lines and pages, and rounding to multiples of them.
#pragma once

#include <cstddef>

namespace rondo::detail {

inline constexpr std::size_t cache_line = 64;
inline constexpr std::size_t page_size = 4096;

// Two lines, because x86 prefetches lines in aligned pairs and some Arm cores have lines this long.
inline constexpr std::size_t no_false_sharing = 128;

constexpr std::size_t divide_up(std::size_t n, std::size_t unit) { return (n + unit - 1) / unit; }
constexpr std::size_t round_up(std::size_t n, std::size_t unit) { return divide_up(n, unit) * unit; }

}  // namespace rondo::detail
