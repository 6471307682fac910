#include "report.hpp"

#include <cstdio>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "machine.hpp"
#include "output.hpp"

#if defined(WITH_JSON)
#include <nlohmann/json.hpp>
#endif

namespace bench {
namespace {

constexpr int format_version = 1;

// Quotes a cell. A leading apostrophe keeps a spreadsheet from taking the text for a formula.
std::string csv_text(std::string_view text) {
  std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

std::string as_csv(const results& all) {
  std::ostringstream out;
  out << "version,collective,replay,ranks,mode,device,allocated,size,count,type,redop,root,placement,time_us,p99_us,"
         "algbw_gb_s,busbw_gb_s,wrong,batched,iterations,warm_ups,calls_per_iteration,average,barrier_between,job,"
         "rondo,"
         "host,processor,time,variables\n";
  const flags& config = all.config;
  auto machine = describe_machine();
  std::string job;
  std::istringstream lines{all.description};
  for (std::string line; std::getline(lines, line);) job.append(job.empty() ? "" : "; ").append(line);
  std::string settings;
  for (const auto& [name, value] : variables_in_effect())
    settings.append(settings.empty() ? "" : " ").append(name).append("=").append(value);
  for (const row& r : all.rows) {
    const auto line = [&](std::string_view placement, const measurement& m) {
      out << format_version << ',' << config.collective->name << ',' << config.replay << ',' << all.ranks << ','
          << name_of(config.mode) << ',' << (config.on_gpu ? "gpu," : "cpu,") << config.allocated << ',' << r.bytes
          << ',' << r.count << ',' << r.type << ',' << r.op << ',' << r.root << ',' << placement << ','
          << m.microseconds << ',';
      if (m.p99) out << *m.p99;
      out << ',' << r.bandwidth(m) << ',' << all.bus_bandwidth(r, m) << ',';
      if (m.wrong) out << *m.wrong;
      out << ',' << config.batched << ',' << config.iterations << ',' << config.warm_ups << ','
          << config.calls_per_iteration << ',' << name_of(config.average) << ',' << config.barrier_between;
      for (const std::string& text :
           {job, machine["rondo"], machine["host"], machine["processor"], machine["time"], settings})
        out << ',' << csv_text(text);
      out << '\n';
    };
    line("out_of_place", r.results[0]);
    line("in_place", r.results[1]);
    if (r.baseline) line(all.baseline, *r.baseline);
  }
  return out.str();
}

#if defined(WITH_JSON)
void require_json() {}

std::string as_json(const results& all) {
  using json = nlohmann::ordered_json;
  const flags& config = all.config;
  json rows = json::array();
  for (const row& r : all.rows) {
    const auto side = [&](const measurement& m) {
      return json{{"time_us", m.microseconds},
                  {"p99_us", m.p99 ? json(*m.p99) : json()},
                  {"algbw_gb_s", r.bandwidth(m)},
                  {"busbw_gb_s", all.bus_bandwidth(r, m)},
                  {"wrong", m.wrong ? json(*m.wrong) : json()}};
    };
    rows.push_back({{"size", r.bytes},
                    {"count", r.count},
                    {"type", r.type},
                    {"redop", r.op},
                    {"root", r.root},
                    {"out_of_place", side(r.results[0])},
                    {"in_place", side(r.results[1])}});
    if (r.baseline) rows.back()["rival"] = side(*r.baseline);
  }
  const json whole{{"format", "rondo-bench"},
                   {"version", format_version},
                   {"collective", config.collective->name},
                   {"ranks", all.ranks},
                   {"job", all.description},
                   {"machine", describe_machine()},
                   {"variables", variables_in_effect()},
                   {"mode", name_of(config.mode)},
                   {"replay", config.replay.empty() ? json() : json(config.replay)},
                   {"batched", config.batched},
                   {"iterations", config.iterations},
                   {"warm_ups", config.warm_ups},
                   {"calls_per_iteration", config.calls_per_iteration},
                   {"average", name_of(config.average)},
                   {"barrier_between", config.barrier_between},
                   {"allocated", config.allocated},
                   {"device", config.on_gpu ? "gpu" : "cpu"},
                   {"rival", all.baseline.empty() ? json() : json(all.baseline)},
                   {"results", rows}};
  return whole.dump(1, ' ', false, json::error_handler_t::replace) + '\n';
}
#else
void require_json() { throw std::invalid_argument{"-J needs a build with nlohmann_json (Debian: nlohmann-json3-dev)"}; }
std::string as_json(const results& /*all*/) { return ""; }
#endif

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
