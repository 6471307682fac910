// Measures how long a wait has lasted, without the time for which this process was stopped. A scheduler may suspend a
// whole job for hours, and no rank is late because of that.
#pragma once

#include <rondo/core/duration.hpp>
#include <utility>

namespace rondo::detail {

// The kernel does not say that a process has been stopped. But a waiting thread reads its stopwatch at least every
// 100 ms, so a much longer pause between two readings is taken for a stop. Long pauses that come one after another do
// count: they are a loop with slow steps, such as the user's `on_idle` or a slow store.
class stopwatch {
 public:
  explicit stopwatch(instant start = clock::now()) : last_reading_{start} {}

  interval elapsed(instant now = clock::now()) const {  // NOLINT(modernize-use-nodiscard): a reading has an effect
    const interval step = now - std::exchange(last_reading_, now);
    if (step < long_pause) {
      since_long_pause_ += step;
      total_ += step;
    } else {
      total_ += std::exchange(since_long_pause_, {}) >= steady_run ? usual_step : step;
    }
    return total_;
  }

 private:
  static constexpr interval usual_step = 50ms;
  static constexpr interval long_pause = 300ms;
  static constexpr interval steady_run = 150ms;

  mutable instant last_reading_;
  mutable interval total_{}, since_long_pause_ = steady_run;
};

}  // namespace rondo::detail
