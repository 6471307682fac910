// Chooses the subflow for each segment of a long write: the one on which it will arrive first, going by the kernel's
// queue and by the rate that the subflow has shown. The receiver reads segments in order, so a segment on a slow
// subflow would hold up all the others.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <rondo/wire/stream/subflow.hpp>

namespace rondo::detail::wire {

class stripe_scheduler {
 public:
  // Small enough to wait in a socket's first receive buffer while other subflows are read.
  static constexpr std::size_t stripe_bytes = 64 << 10;

  // Chooses for one stripe, and counts that as queued there.
  std::uint16_t choose(const subflow_set& subflows) {
    if (const instant now = clock::now(); now - sampled_ > 200us) sample(subflows, now);
    std::uint16_t best = 0;
    for (std::uint16_t i = 1; i < max_subflows; ++i)
      if (subflows[i] && arrival(meters_[i]) < arrival(meters_[best])) best = i;
    count_stripe(best);
    return best;
  }

  void count_stripe(std::size_t number) { meters_[number].queued += stripe_bytes; }

  // Where short writes go: the first subflow, unless that has turned out to be slow.
  [[nodiscard]] std::uint16_t home() const { return home_; }

 private:
  struct meter {
    os::tcp_status window_start;
    std::uint64_t queued = 0;
    bool tried = false;  // it has delivered enough for a very low rate to have shown
    interval delay{};

    // Bytes a second, in the last few windows of time in which it was sending. A delayed acknowledgement makes a window
    // look slow, and nothing makes one look much too fast, so the highest counts.
    std::array<double, 8> rates{};
    instant measured;

    [[nodiscard]] double rate() const { return std::ranges::max(rates); }
  };

  void sample(const subflow_set& subflows, instant now) {
    sampled_ = now;
    top_rate_ = 0;
    for (std::size_t i = 0; i < max_subflows; ++i) {
      if (!subflows[i]) continue;
      update(meters_[i], os::tcp_status::of(subflows[i]->socket.descriptor()), now);
      top_rate_ = std::max(top_rate_, meters_[i].rate());
    }
    home_ = 0;
    while (home_ + 1U < max_subflows && (!subflows[home_] || is_slow(meters_[home_]))) ++home_;
  }

  static void update(meter& m, const os::tcp_status& status, instant now) {
    m.queued = status.bytes_unsent + status.bytes_in_flight;
    m.delay = status.least_round_trip / 2;
    const os::tcp_status& start = m.window_start;
    const interval sending = (status.busy - start.busy) - (status.window_limited - start.window_limited);
    const std::uint64_t bytes = status.bytes_acknowledged - start.bytes_acknowledged;
    m.tried |= bytes >= 4 * stripe_bytes || status.bytes_acknowledged == 0;  // zero if the kernel keeps no count
    if (sending >= 16ms && bytes >= stripe_bytes) {  // the kernel counts time in ticks of up to 10 ms
      std::shift_right(m.rates.begin(), m.rates.end(), 1);
      m.rates[0] = static_cast<double>(bytes) / duration{sending}.count();
      m.measured = now;
      m.window_start = status;
    } else if (m.rate() != 0 && now - m.measured > 30s) {
      m = {.window_start = status, .queued = m.queued, .delay = m.delay, .measured = now};  // so it is tried again
    }
  }

  // Rates within a factor of two count as equal. Equal queues then balance such subflows better than noisy rates would.
  [[nodiscard]] bool is_slow(const meter& m) const { return m.rate() != 0 && m.rate() < top_rate_ / 2; }

  // In seconds from now. A subflow that has yet to be tried gets one stripe at a time.
  [[nodiscard]] double arrival(const meter& m) const {
    constexpr double usual_rate = 1e9;
    if (!m.tried && m.queued >= stripe_bytes && &m != meters_.data()) return forever.count();
    const double common_rate = top_rate_ != 0 ? top_rate_ : usual_rate;
    return duration{m.delay}.count() +
           (static_cast<double>(m.queued + stripe_bytes) / (is_slow(m) ? m.rate() : common_rate));
  }

  std::array<meter, max_subflows> meters_{};
  instant sampled_;
  double top_rate_ = 0;
  std::uint16_t home_ = 0;
};

}  // namespace rondo::detail::wire
