#include "report.hpp"

#include <cstdio>
#include <sstream>
#include <utility>

#include "formats.hpp"
#include "machine.hpp"
#include "output.hpp"

namespace bench {
namespace {

std::string wrong_of(const measurement& m) { return m.wrong ? std::to_string(*m.wrong) : "N/A"; }

}  // namespace

report::report(results empty) : all_{std::move(empty)} {
  const flags& config = all_.config;
  if (!config.json_path.empty()) require_json();
  require_writable(config.json_path);
  require_writable(config.csv_path);
  auto machine = describe_machine();
  std::istringstream lines{all_.description};
  for (std::string line; std::getline(lines, line);) std::printf("# %s\n", line.c_str());
  std::printf("# %s, %s cores, Linux %s\n", machine["processor"].c_str(), machine["cores"].c_str(),
              machine["kernel"].c_str());
  const std::string replay = " of " + config.replay + "'s gradients" + (config.batched ? " in a batch" : "");
  std::printf("# %s%s, %s: %d iterations after %d warm-ups, %s buffers, %s\n#\n",
              std::string{config.collective->name}.c_str(), config.replay.empty() ? "" : replay.c_str(),
              name_of(config.mode), config.iterations, config.warm_ups,
              config.on_gpu      ? "device"
              : config.allocated ? "allocated"
                                 : "ordinary",
              config.checks > 0 ? "checked" : "not checked");
  print_heading();
}

void report::print_heading() const {
  const bool singly = all_.config.mode != timing::back_to_back;
  const auto line = [&](std::array<const char*, 5> front, std::array<const char*, 5> side) {
    std::printf("#%11s %12s %10s %8s %5s", front[0], front[1], front[2], front[3], front[4]);
    for (int placement = 0; placement < 2; ++placement) {
      std::printf(" %10s", side[0]);
      if (singly) std::printf(" %10s", side[1]);
      std::printf(" %7s %7s %6s", side[2], side[3], side[4]);
    }
    if (!all_.baseline.empty()) std::printf(" %10s %6s", side[0], side[4]);
    std::printf("\n");
  };
  const int width = singly ? 45 : 34;
  std::printf("#%50s%*s%*s%*s\n", "", width, "out-of-place", width, "in-place", all_.baseline.empty() ? 0 : 18,
              all_.baseline.c_str());
  line({"size", "count", "type", "redop", "root"}, {singly ? "median" : "time", "p99", "algbw", "busbw", "#wrong"});
  line({"(B)", "(elements)", "", "", ""}, {"(us)", "(us)", "(GB/s)", "(GB/s)", ""});
}

void report::add(const row& measured) {
  const row& r = all_.rows.emplace_back(measured);
  std::printf("%12s %12s %10s %8s %5d", std::to_string(r.bytes).c_str(), std::to_string(r.count).c_str(),
              std::string{r.type}.c_str(), std::string{r.op}.c_str(), r.root);
  for (const measurement& m : r.results) {
    std::printf(" %10.2f", m.microseconds);
    if (m.p99) std::printf(" %10.2f", *m.p99);
    std::printf(" %7.2f %7.2f %6s", r.bandwidth(m), all_.bus_bandwidth(r, m), wrong_of(m).c_str());
  }
  if (r.baseline) std::printf(" %10.2f %6s", r.baseline->microseconds, wrong_of(*r.baseline).c_str());
  std::printf("\n");
  std::fflush(stdout);

  const auto start = std::chrono::steady_clock::now();
  if (start < next_partial_) return;
  save(write_partial);
  next_partial_ = start + std::chrono::seconds{1} + (20 * (std::chrono::steady_clock::now() - start));
}

// Tries both files, even if the first fails.
void report::save(void (*write)(const std::string&, const std::string&)) const {
  std::exception_ptr failure;
  for (const auto& [path, render] : {std::pair{all_.config.json_path, &as_json}, {all_.config.csv_path, &as_csv}}) {
    try {
      if (!path.empty()) write(path, render(all_));
    } catch (const std::system_error&) {
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void report::finish(std::uint64_t wrong) const {
  const flags& config = all_.config;
  double total = 0;
  for (const row& r : all_.rows) total += all_.bus_bandwidth(r, r.results[0]) + all_.bus_bandwidth(r, r.results[1]);
  const std::string outcome =
      config.checks == 0 ? "not checked" : std::to_string(wrong) + (wrong == 0 ? " OK" : " FAILED");
  std::printf("# Out of bounds values : %s\n# Avg bus bandwidth    : %g\n", outcome.c_str(),
              total / 2 / static_cast<double>(all_.rows.size()));
  save(write_final);
}

}  // namespace bench
