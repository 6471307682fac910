// Turns the kernel's counters for a stream's connections into the figures by which rondo-status finds a slow link.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <rondo/control/status/rank_report.hpp>
#include <rondo/os/tcp_status.hpp>
#include <rondo/wire/stream/resumable_stream.hpp>
#include <utility>

namespace rondo::detail {

class link_meter {
 public:
  // A new primary connection replaces all subflows, and the kernel counts from zero for each new one.
  void start_afresh() { last_ = {}; }

  // What has happened since the last call. The stream has been in use for `elapsed` of that time.
  [[gnu::cold]] link_figures measure(const wire::resumable_stream& stream, interval elapsed) {
    link_figures sum{.active = elapsed};
    std::uint64_t queued = 0;
    for (std::size_t number = 0; number < wire::max_subflows; ++number) {
      if (!stream.subflows()[number]) continue;
      const os::tcp_status now = os::tcp_status::of(stream.subflows()[number]->socket.descriptor());
      const counters before = std::exchange(
          last_[number], {now.bytes_acknowledged, now.segments_out, now.retransmitted, now.busy, now.window_limited});
      const interval window_limited = now.window_limited - before.window_limited;
      const interval busy = now.busy - before.busy - window_limited;
      sum.bytes += now.bytes_acknowledged - before.bytes;
      sum.segments += static_cast<std::uint32_t>(now.segments_out - before.segments);  // the kernel's counter wraps
      sum.retransmitted += static_cast<std::uint32_t>(now.retransmitted - before.retransmitted);
      sum.busy = std::max(sum.busy, busy);  // subflows work side by side
      if (busy > window_limited) queued += now.bytes_unsent + now.bytes_in_flight;
      if (number == 0) sum.round_trip = now.least_round_trip;
    }
    if (queued > long_queue) sum.backlogged = elapsed;
    return sum;
  }

 private:
  // More than a receiver leaves unacknowledged merely because it delays its acknowledgements.
  static constexpr std::uint64_t long_queue = 32 << 10;

  struct counters {
    std::uint64_t bytes = 0, segments = 0, retransmitted = 0;
    interval busy{}, window_limited{};
  };

  std::array<counters, wire::max_subflows> last_{};
};

}  // namespace rondo::detail
