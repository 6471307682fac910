#include "formats.hpp"

#include <sstream>
#include <stdexcept>

#include "machine.hpp"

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

}  // namespace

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

}  // namespace bench
