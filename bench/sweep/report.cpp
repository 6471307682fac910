#include "report.hpp"

#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <system_error>
#include <utility>

#if defined(WITH_JSON)
#include <nlohmann/json.hpp>
#endif

namespace bench {
namespace {

// In GB/s.
double bandwidth(const row& r, const measurement& m) {
  return m.microseconds > 0 ? static_cast<double>(r.bytes) / m.microseconds / 1000 : 0;
}

std::string wrong_of(const measurement& m) { return m.wrong ? std::to_string(*m.wrong) : "N/A"; }

[[noreturn]] void cannot_write(const std::string& path, int problem) {
  throw std::system_error{problem, std::generic_category(), "cannot write " + path};
}

void require_writable(const std::filesystem::path& path) {
#if !defined(WITH_JSON)
  throw std::invalid_argument{"-J needs a build with nlohmann_json (Debian: nlohmann-json3-dev)"};
#endif
  if (std::filesystem::is_directory(path)) cannot_write(path, EISDIR);
  const std::filesystem::path probe =
      std::filesystem::exists(path) ? path : std::filesystem::absolute(path).parent_path();
  if (::access(probe.c_str(), W_OK) != 0) cannot_write(path, errno);
}

}  // namespace

report::report(flags chosen, int ranks, std::string description, std::string rival)
    : chosen_{std::move(chosen)}, ranks_{ranks}, description_{std::move(description)}, rival_{std::move(rival)} {
  if (!chosen_.json_path.empty()) require_writable(chosen_.json_path);
  std::istringstream lines{description_};
  for (std::string line; std::getline(lines, line);) std::printf("# %s\n", line.c_str());
  std::printf("# %s: %d iterations after %d warm-ups, %s buffers, %s\n#\n",
              std::string{chosen_.collective->name}.c_str(), chosen_.iterations, chosen_.warm_ups,
              chosen_.on_gpu      ? "device"
              : chosen_.allocated ? "allocated"
                                  : "ordinary",
              chosen_.checks > 0 ? "checked" : "not checked");
  const auto end_line = [&](const char* time, const char* wrong) {
    rival_.empty() ? std::printf("\n") : std::printf(" %10s %6s\n", time, wrong);
  };
  std::printf("#%74s%32s", "out-of-place", "in-place");
  end_line("", rival_.c_str());
  const char* const columns = "#%11s %12s %10s %8s %5s %10s %7s %7s %6s %10s %7s %7s %6s";
  std::printf(columns, "size", "count", "type", "redop", "root", "time", "algbw", "busbw", "#wrong", "time", "algbw",
              "busbw", "#wrong");
  end_line("time", "#wrong");
  std::printf(columns, "(B)", "(elements)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "", "(us)", "(GB/s)", "(GB/s)", "");
  end_line("(us)", "");
}

double report::bus_bandwidth(const row& r, const measurement& m) const {
  return bandwidth(r, m) * chosen_.collective->bus_factor(ranks_);
}

void report::add(const row& measured) {
  const row& r = rows_.emplace_back(measured);
  std::printf("%12s %12s %10s %8s %5d", std::to_string(r.bytes).c_str(), std::to_string(r.count).c_str(),
              std::string{r.type}.c_str(), std::string{r.op}.c_str(), r.root);
  for (const measurement& m : r.results)
    std::printf(" %10.2f %7.2f %7.2f %6s", m.microseconds, bandwidth(r, m), bus_bandwidth(r, m), wrong_of(m).c_str());
  if (r.rival) std::printf(" %10.2f %6s", r.rival->microseconds, wrong_of(*r.rival).c_str());
  std::printf("\n");
  std::fflush(stdout);
}

void report::finish(std::uint64_t wrong) const {
  double total = 0;
  for (const row& r : rows_) total += bus_bandwidth(r, r.results[0]) + bus_bandwidth(r, r.results[1]);
  const std::string outcome =
      chosen_.checks == 0 ? "not checked" : std::to_string(wrong) + (wrong == 0 ? " OK" : " FAILED");
  std::printf("# Out of bounds values : %s\n# Avg bus bandwidth    : %g\n", outcome.c_str(),
              total / 2 / static_cast<double>(rows_.size()));
  if (!chosen_.json_path.empty()) write_json();
}

void report::write_json() const {
#if defined(WITH_JSON)
  constexpr int json_format_version = 1;
  using json = nlohmann::ordered_json;
  json results = json::array();
  for (const row& r : rows_) {
    const auto side = [&](const measurement& m) {
      return json{{"time_us", m.microseconds},
                  {"algbw_gb_s", bandwidth(r, m)},
                  {"busbw_gb_s", bus_bandwidth(r, m)},
                  {"wrong", m.wrong ? json(*m.wrong) : json()}};
    };
    results.push_back({{"size", r.bytes},
                       {"count", r.count},
                       {"type", r.type},
                       {"redop", r.op},
                       {"root", r.root},
                       {"out_of_place", side(r.results[0])},
                       {"in_place", side(r.results[1])}});
    if (r.rival) results.back()["rival"] = side(*r.rival);
  }
  const json all{{"format", "rondo-bench"},
                 {"version", json_format_version},
                 {"collective", chosen_.collective->name},
                 {"ranks", ranks_},
                 {"job", description_},
                 {"iterations", chosen_.iterations},
                 {"warm_ups", chosen_.warm_ups},
                 {"calls_per_iteration", chosen_.calls_per_iteration},
                 {"average", std::array{"rank 0", "mean", "min", "max"}.at(static_cast<std::size_t>(chosen_.average))},
                 {"barrier_between", chosen_.barrier_between},
                 {"allocated", chosen_.allocated},
                 {"device", chosen_.on_gpu ? "gpu" : "cpu"},
                 {"rival", rival_.empty() ? json() : json(rival_)},
                 {"results", results}};
  std::ofstream file{chosen_.json_path};
  file << all.dump(1, ' ', false, json::error_handler_t::replace) << '\n';
  if (!file.flush()) cannot_write(chosen_.json_path, errno);
#endif
}

}  // namespace bench
