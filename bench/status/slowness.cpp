#include "slowness.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

namespace status_tool {
namespace {

using namespace std::chrono_literals;

// Of an even number it takes the lesser, so that one of two can stand out.
template <class Value>
std::optional<Value> lower_median(std::vector<Value> values) {
  if (values.empty()) return std::nullopt;
  std::ranges::sort(values);
  return values[(values.size() - 1) / 2];
}

std::optional<double> upper_quartile(std::vector<double> values) {
  if (values.empty()) return std::nullopt;
  std::ranges::sort(values);
  return values[values.size() * 3 / 4];
}

// A healthy link that sends little is mostly busy awaiting delayed acknowledgements, so its rate looks low. A low rate
// therefore counts only if data has been queuing for the network.
bool is_limited_by_network(const rondo::detail::link_figures& link) {
  return link.backlogged >= 300ms && link.backlogged >= link.active / 10;
}

link_problem problem_of(const link_status& link, const job_status& job) {
  const rondo::detail::link_figures& figures = link.figures;
  if (figures.stalled_for >= 1s) return link_problem::stalled;
  if (is_limited_by_network(figures) && link.bytes_per_second &&
      *link.bytes_per_second < job.usual_bytes_per_second.value_or(0) / 3)
    return link_problem::bandwidth;
  if (figures.retransmitted >= 20 && figures.retransmitted >= figures.segments / 50) return link_problem::loss;
  if (job.usual_round_trip && figures.round_trip > (3 * *job.usual_round_trip) + 1ms) return link_problem::latency;
  return link_problem::none;
}

}  // namespace

void find_slow_ranks(job_status& job) {
  std::vector<double> shares;
  for (rank_status& each : job.ranks) {
    if (!each.report) continue;
    const rondo::detail::rank_report& report = *each.report;
    if (each.state != rank_state::running || report.window < 500ms) continue;
    // Several threads of a rank can wait at once, so the waiting can exceed the window.
    const double share = std::max(0.0, 1 - (seconds(report.recent_waiting) / seconds(report.window)));
    each.working = share;
    shares.push_back(share);
  }
  if (shares.size() < 2) return;
  const double usual = lower_median(shares).value_or(0);
  for (double& share : shares) share = std::abs(share - usual);
  const double deviation = lower_median(shares).value_or(0);

  // Half of a 10% slowdown separates it best from none. The other two terms keep noise from naming a rank: the spread
  // of the others, and differences that cost the job next to nothing.
  const double limit = usual + std::max({0.05 * usual, 3 * deviation, 0.02});
  for (rank_status& each : job.ranks) each.slow = each.working > limit;
  job.usual_working = usual;
}

void find_slow_links(job_status& job) {
  constexpr std::uint64_t enough_bytes = 1 << 20;
  constexpr interval kernel_tick = 10ms;  // the kernel counts the busy time in ticks of up to this length
  std::vector<double> rates;
  std::vector<interval> round_trips;
  for (link_status& link : job.links) {
    if (link.figures.round_trip != interval{}) round_trips.push_back(link.figures.round_trip);
    if (link.figures.bytes < enough_bytes && !is_limited_by_network(link.figures)) continue;
    const double rate = static_cast<double>(link.figures.bytes) / seconds(std::max(link.figures.busy, kernel_tick));
    link.bytes_per_second = rate;
    rates.push_back(rate);
  }
  // One slow host of four already makes half of all links slow, so the usual link is among the best quarter.
  job.usual_bytes_per_second = upper_quartile(rates);
  std::ranges::sort(round_trips);
  if (!round_trips.empty()) job.usual_round_trip = round_trips[(round_trips.size() - 1) / 4];

  // Data to a rank that is stopped does not move either, and that is not the link's fault.
  for (link_status& link : job.links)
    if (job.ranks[static_cast<std::size_t>(link.figures.peer)].state == rank_state::running)
      link.problem = problem_of(link, job);
}

}  // namespace status_tool
