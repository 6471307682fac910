// The launcher's deadlines.
#pragma once

#include <algorithm>
#include <chrono>

namespace launcher {

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;

inline constexpr clock::time_point no_deadline = clock::time_point::max();

// A timeout for poll. It is at most an hour, so a far deadline takes several waits.
inline int milliseconds_until(clock::time_point deadline) {
  const clock::duration left = std::clamp<clock::duration>(deadline - clock::now(), 0s, 1h);
  return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(left).count());
}

}  // namespace launcher
