#include "formats.hpp"

#include <sstream>
#include <stdexcept>

#include "machine.hpp"

#if defined(WITH_JSON)
#include <nlohmann/json.hpp>
#endif

namespace bench {
namespace {

// Version 2 only adds columns and keys. A run that needs none of them stays at version 1, for the scripts that read it.
int version_for(const flags& config) { return config.full || config.has_osu_table() ? 2 : 1; }

// Quotes a cell. A leading apostrophe keeps a spreadsheet from taking the text for a formula.
std::string csv_text(std::string_view text) {
  std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

void add_version_2_cells(std::ostream& out, const flags& config, const measurement& m) {
  out << ',' << m.over_ranks.min << ',' << m.over_ranks.mean << ',' << m.over_ranks.max << ',';
  if (m.overlap) {
    out << m.overlap->compute << ',' << m.overlap->overall << ',' << m.overlap->percent << ',';
  } else {
    out << ",,,";
  }
  if (config.has_window()) out << config.window;
}

}  // namespace

std::string as_csv(const results& all) {
  std::ostringstream out;
  out << "version,collective,replay,ranks,mode,device,allocated,size,count,type,redop,root,placement,time_us,p99_us,"
         "algbw_gb_s,busbw_gb_s,wrong,batched,iterations,warm_ups,calls_per_iteration,average,barrier_between,job,"
         "rondo,"
         "host,processor,time,variables";
  const flags& config = all.config;
  const int version = version_for(config);
  out << (version == 1 ? "\n" : ",min_us,mean_us,max_us,compute_us,overall_us,overlap_percent,window\n");
  auto machine = describe_machine();
  std::string job;
  std::istringstream lines{all.description};
  for (std::string line; std::getline(lines, line);) job.append(job.empty() ? "" : "; ").append(line);
  std::string settings;
  for (const auto& [name, value] : variables_in_effect())
    settings.append(settings.empty() ? "" : " ").append(name).append("=").append(value);
  for (const row& r : all.rows) {
    const auto line = [&](std::string_view placement, const measurement& m) {
      out << version << ',' << config.collective->name << ',' << config.replay << ',' << all.ranks << ','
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
      if (version == 2) add_version_2_cells(out, config, m);
      out << '\n';
    };
    const auto& [out_of_place, in_place] = r.results;
    if (out_of_place) line("out_of_place", *out_of_place);
    if (in_place) line("in_place", *in_place);
    if (r.baseline) line(all.baseline, *r.baseline);
  }
  return out.str();
}

#if defined(WITH_JSON)
void require_json() {}

std::string as_json(const results& all) {
  using json = nlohmann::ordered_json;
  const flags& config = all.config;
  const int version = version_for(config);
  json rows = json::array();
  for (const row& r : all.rows) {
    const auto side = [&](const std::optional<measurement>& taken) {
      if (!taken) return json{};
      const measurement& m = *taken;
      json figures{{"time_us", m.microseconds},
                   {"p99_us", m.p99 ? json(*m.p99) : json()},
                   {"algbw_gb_s", r.bandwidth(m)},
                   {"busbw_gb_s", all.bus_bandwidth(r, m)},
                   {"wrong", m.wrong ? json(*m.wrong) : json()}};
      if (version == 1) return figures;
      figures["min_us"] = m.over_ranks.min;
      figures["mean_us"] = m.over_ranks.mean;
      figures["max_us"] = m.over_ranks.max;
      figures["compute_us"] = m.overlap ? json(m.overlap->compute) : json();
      figures["overall_us"] = m.overlap ? json(m.overlap->overall) : json();
      figures["overlap_percent"] = m.overlap ? json(m.overlap->percent) : json();
      return figures;
    };
    rows.push_back({{"size", r.bytes},
                    {"count", r.count},
                    {"type", r.type},
                    {"redop", r.op},
                    {"root", r.root},
                    {"out_of_place", side(r.results[0])},
                    {"in_place", side(r.results[1])}});
    if (r.baseline) rows.back()["rival"] = side(r.baseline);
  }
  json whole{{"format", "rondo-bench"},
             {"version", version},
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
  if (version == 2) whole["window"] = config.has_window() ? json(config.window) : json();
  return whole.dump(1, ' ', false, json::error_handler_t::replace) + '\n';
}
#else
void require_json() { throw std::invalid_argument{"-J needs a build with nlohmann_json (Debian: nlohmann-json3-dev)"}; }
std::string as_json(const results& /*all*/) { return ""; }
#endif

}  // namespace bench
