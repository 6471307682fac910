#include "tables.hpp"

#include <array>
#include <cstdio>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace bench {
namespace {

std::string wrong_of(const measurement& m) { return m.wrong ? std::to_string(*m.wrong) : "N/A"; }

void print_nccl_heading(const results& all) {
  const bool singly = all.config.mode != timing::back_to_back;
  const auto line = [&](std::array<const char*, 5> front, std::array<const char*, 8> side) {
    std::printf("#%11s %12s %10s %8s %5s", front[0], front[1], front[2], front[3], front[4]);
    for (int placement = 0; placement < 2; ++placement) {
      std::printf(" %10s", side[0]);
      if (singly) std::printf(" %10s", side[1]);
      std::printf(" %7s %7s %6s", side[2], side[3], side[4]);
      if (all.config.full) std::printf(" %10s %10s %10s", side[5], side[6], side[7]);
    }
    if (!all.baseline.empty()) std::printf(" %10s %6s", side[0], side[4]);
    std::printf("\n");
  };
  const int width = (singly ? 45 : 34) + (all.config.full ? 33 : 0);
  std::printf("#%50s%*s%*s%*s\n", "", width, "out-of-place", width, "in-place", all.baseline.empty() ? 0 : 18,
              all.baseline.c_str());
  line({"size", "count", "type", "redop", "root"},
       {singly ? "median" : "time", "p99", "algbw", "busbw", "#wrong", "min", "mean", "max"});
  line({"(B)", "(elements)", "", "", ""}, {"(us)", "(us)", "(GB/s)", "(GB/s)", "", "(us)", "(us)", "(us)"});
}

void print_nccl_row(const results& all, const row& r) {
  std::printf("%12s %12s %10s %8s %5d", std::to_string(r.bytes).c_str(), std::to_string(r.count).c_str(),
              std::string{r.type}.c_str(), std::string{r.op}.c_str(), r.root);
  for (const std::optional<measurement>& taken : r.results) {
    const measurement m = taken.value_or(measurement{});
    std::printf(" %10.2f", m.microseconds);
    if (m.p99) std::printf(" %10.2f", *m.p99);
    std::printf(" %7.2f %7.2f %6s", r.bandwidth(m), all.bus_bandwidth(r, m), wrong_of(m).c_str());
    if (all.config.full) std::printf(" %10.2f %10.2f %10.2f", m.over_ranks.min, m.over_ranks.mean, m.over_ranks.max);
  }
  if (r.baseline) std::printf(" %10.2f %6s", r.baseline->microseconds, wrong_of(*r.baseline).c_str());
  std::printf("\n");
}

// The headings and figures between the size and the number of iterations.
std::vector<std::pair<const char*, double>> osu_columns(const flags& config, const row& r, const measurement& m) {
  const spread& times = m.over_ranks;
  std::vector<std::pair<const char*, double>> columns;
  if (config.overlaps) {
    const overlap_times overlap = m.overlap.value_or(overlap_times{});
    columns = {{"Overall(us)", overlap.overall},
               {"Compute(us)", overlap.compute},
               {"Pure Comm.(us)", m.microseconds},
               {"Overlap(%)", overlap.percent}};
  } else if (config.has_window()) {
    columns = {{"Bandwidth (MB/s)", 1000 * r.bandwidth(m)}};
  } else {
    columns = {{config.has_two_ranks() ? "Latency (us)" : "Avg Latency(us)", times.mean}};
  }
  if (config.full) {
    columns.emplace_back(config.overlaps ? "Min Overall(us)" : "Min Latency(us)", times.min);
    columns.emplace_back(config.overlaps ? "Max Overall(us)" : "Max Latency(us)", times.max);
  }
  return columns;
}

bool has_size(const flags& config) { return config.collective->id != collective::barrier; }

void print_osu_heading(const flags& config) {
  std::printf("%-10s", has_size(config) ? "# Size" : "#");
  for (const auto& column : osu_columns(config, {}, {})) std::printf("%20s", column.first);
  if (config.full) std::printf("%12s", "Iterations");
  std::printf("\n");
}

// This table has no columns for the type, the operator and the root, so a comment names them whenever they change.
void print_osu_row(const results& all, const row& r) {
  const flags& config = all.config;
  const auto workload_of = [](const row& each) { return std::tie(each.type, each.op, each.root); };
  if (has_size(config) && (all.rows.size() == 1 || workload_of(all.rows[all.rows.size() - 2]) != workload_of(r))) {
    std::string text{r.type};
    if (config.collective->reduces) text.append(", ").append(r.op);
    if (config.collective->rooted) text.append(", root ").append(std::to_string(r.root));
    std::printf("# Datatype: %s\n", text.c_str());
  }
  const measurement m = r.results[0].value_or(r.results[1].value_or(measurement{}));
  std::printf("%-10s", has_size(config) ? std::to_string(r.bytes / config.shares_in_size).c_str() : "");
  for (const auto& column : osu_columns(config, r, m)) std::printf("%20.2f", column.second);
  if (config.full) std::printf("%12d", config.iterations);
  if (m.wrong.value_or(0) != 0) std::printf("  # %s wrong", wrong_of(m).c_str());
  std::printf("\n");
}

}  // namespace

void print_heading(const results& all) {
  if (all.config.has_osu_table()) return print_osu_heading(all.config);
  print_nccl_heading(all);
}

void print_last_row(const results& all) {
  if (all.config.has_osu_table()) return print_osu_row(all, all.rows.back());
  print_nccl_row(all, all.rows.back());
}

void print_summary(const results& all, std::uint64_t wrong) {
  const std::string outcome =
      all.config.checks == 0 ? "not checked" : std::to_string(wrong) + (wrong == 0 ? " OK" : " FAILED");
  std::printf("# Out of bounds values : %s\n", outcome.c_str());
  if (all.config.has_osu_table()) return;
  double total = 0;
  for (const row& r : all.rows)
    for (const std::optional<measurement>& m : r.results) total += m ? all.bus_bandwidth(r, *m) : 0;
  std::printf("# Avg bus bandwidth    : %g\n", total / 2 / static_cast<double>(all.rows.size()));
}

}  // namespace bench
