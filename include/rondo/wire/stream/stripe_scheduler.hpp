// Chooses the subflow for each stripe of a long write: the one on which it will arrive first, going by the kernel's
// queue, by the rate that the subflow's route has shown, and by the rate that congestion control allows it. The
// receiver reads stripes in order, so one on a slow subflow would hold up all the others.
//
// A route is a pair of addresses. Several subflows on one route gain only if something limits each flow, and otherwise
// cost a little. So the stream tries one for each route, then all of them, and keeps to the faster for a while.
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

  // Call it before each choice. Returns false if there is only one subflow to choose.
  bool has_choice(const subflow_set& subflows) {
    if (const instant now = clock::now(); now - sampled_ > 200us) sample(subflows, now);
    return std::ranges::count(flows_, true, &flow::usable) > 1;
  }

  // Chooses for one stripe, and counts that as queued there.
  std::uint16_t choose() {
    std::uint16_t best = 0;
    for (std::uint16_t i = 1; i < max_subflows; ++i)
      if (flows_[i].usable && arrival(i) < arrival(best)) best = i;
    flows_[best].queued += stripe_bytes;
    return best;
  }

  // Where short writes go: the first subflow, unless its route has turned out to be slow.
  [[nodiscard]] std::uint16_t home() const { return home_; }

 private:
  // The kernel counts time in ticks of up to 10 ms. A delayed acknowledgement or a late receiver makes a window of time
  // look slow, and nothing makes one look much too fast. So of several windows the fastest counts.
  static constexpr interval rate_window = 16ms, trial_window = 60ms;
  static constexpr int windows_in_a_trial = 3, windows_between_trials = 1000;

  struct flow {
    bool usable = false;
    std::size_t route = 0;  // the number of the route's first subflow
    std::uint64_t queued = 0;
    os::tcp_status now, at_rate_window, at_trial_window;
  };

  struct route {
    std::array<double, 8> rates{};  // bytes a second of one subflow, in the last few windows
    instant measured;
    bool tried = false;  // it has delivered enough for a very low rate to have shown

    [[nodiscard]] double rate() const { return std::ranges::max(rates); }
  };

  void sample(const subflow_set& subflows, instant now) {
    sampled_ = now;
    for (std::size_t i = 0; i < max_subflows; ++i) {
      if (!subflows[i]) continue;
      flow& f = flows_[i];
      f.route = 0;
      while (!subflows[f.route] || !subflows[f.route]->has_route_of(*subflows[i])) ++f.route;
      f.usable = uses_all() || f.route == i;
      f.now = os::tcp_status::of(subflows[i]->socket.descriptor());
      f.queued = f.now.bytes_unsent + f.now.bytes_in_flight;
      measure_rate(f, now);
    }
    measure_trial();
    top_rate_ = 0;
    for (const route& each : routes_) top_rate_ = std::max(top_rate_, each.rate());
    home_ = 0;
    while (home_ + 1U < max_subflows && (!subflows[home_] || is_slow(routes_[flows_[home_].route]))) ++home_;
    if (!subflows[home_]) home_ = 0;
  }

  void measure_rate(flow& f, instant now) {
    route& r = routes_[f.route];
    const os::tcp_status& start = f.at_rate_window;
    const interval sending = (f.now.busy - start.busy) - (f.now.window_limited - start.window_limited);
    const std::uint64_t bytes = f.now.bytes_acknowledged - start.bytes_acknowledged;
    r.tried |= bytes >= 4 * stripe_bytes || f.now.bytes_acknowledged == 0;  // zero if the kernel keeps no count
    if (sending >= rate_window && bytes >= stripe_bytes) {
      std::shift_right(r.rates.begin(), r.rates.end(), 1);  // NOLINT(modernize-use-ranges): that is C++23
      r.rates[0] = static_cast<double>(bytes) / duration{sending}.count();
      r.measured = now;
      f.at_rate_window = f.now;
    } else if (r.rate() != 0 && now - r.measured > 30s) {
      r = {};  // so that a route which was slow is tried again
    }
  }

  void measure_trial() {
    interval sending{};
    std::uint64_t bytes = 0;
    for (const flow& f : flows_) {
      sending = std::max(sending, f.now.busy - f.at_trial_window.busy);
      bytes += f.now.bytes_acknowledged - f.at_trial_window.bytes_acknowledged;
    }
    if (sending < trial_window || bytes < 2 * max_subflows * stripe_bytes) return;
    for (flow& f : flows_) f.at_trial_window = f.now;
    if (windows_ == 0) trial_rates_ = {};
    if (windows_ < 2 * windows_in_a_trial) {
      double& best = trial_rates_.at(uses_all() ? 1 : 0);
      best = std::max(best, static_cast<double>(bytes) / duration{sending}.count());
    }
    windows_ = (windows_ + 1) % windows_between_trials;
  }

  [[nodiscard]] bool uses_all() const {
    if (windows_ < 2 * windows_in_a_trial) return windows_ >= windows_in_a_trial;
    return trial_rates_[1] > 1.3 * trial_rates_[0];
  }

  // Rates within a factor of two count as equal. Equal queues then balance such routes better than noisy rates would.
  [[nodiscard]] bool is_slow(const route& r) const { return r.rate() != 0 && r.rate() < top_rate_ / 2; }

  // In stripes at the best rate. A further route that has yet to be tried gets one stripe at a time.
  [[nodiscard]] double arrival(std::size_t number) const {
    const flow& f = flows_[number];
    const route& r = routes_[f.route];
    if (!r.tried && f.route != 0 && (f.route != number || f.queued >= stripe_bytes)) return forever.count();
    double slowness = is_slow(r) ? top_rate_ / r.rate() : 1;
    if (f.now.pacing_rate != 0) slowness = std::max(slowness, top_rate_ / static_cast<double>(f.now.pacing_rate));
    return (1 + (static_cast<double>(f.queued) / stripe_bytes)) * slowness;
  }

  std::array<flow, max_subflows> flows_{};
  std::array<route, max_subflows> routes_{};
  instant sampled_;
  double top_rate_ = 0;
  std::uint16_t home_ = 0;

  int windows_ = 0;                      // since the last trial began
  std::array<double, 2> trial_rates_{};  // with one subflow for each route, and with all
};

}  // namespace rondo::detail::wire
