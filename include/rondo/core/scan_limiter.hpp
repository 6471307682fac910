// Keeps a polling loop from spending its time on a long list. The loop looks at the list's front in every pass, since
// that is where things usually happen, and scans all of it only for a fifth of the time. So n entries that end one by
// one cost in proportion to n, and not to its square.
#pragma once

#include <algorithm>
#include <cstddef>
#include <rondo/core/duration.hpp>

namespace rondo::detail {

class scan_limiter {
 public:
  // Calls `scan` if the list is short or its time has come, and returns whether it did.
  bool run(std::size_t entries, auto scan) {
    const bool is_long = entries > max_short_list;
    const instant start = is_long ? clock::now() : instant{};
    if (is_long && start < next_) return false;
    scan();
    if (is_long) {
      const instant end = clock::now();
      next_ = end + std::min<interval>(4 * (end - start), max_pause);
    }
    return true;
  }

  // The next `run` scans, for a caller that is about to conclude something from what has not happened.
  void hurry() { next_ = {}; }

 private:
  static constexpr std::size_t max_short_list = 64;
  static constexpr interval max_pause = 50ms;  // a scan may seem long because the thread was descheduled

  instant next_;
};

}  // namespace rondo::detail
