#include "report.hpp"

#include <cstdio>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "formats.hpp"
#include "machine.hpp"
#include "output.hpp"
#include "tables.hpp"

namespace bench {

report::report(results empty) : all_{std::move(empty)} {
  const flags& config = all_.config;
  require_writable(config.json_path);
  require_writable(config.csv_path);
  auto machine = describe_machine();
  std::istringstream lines{all_.description};
  for (std::string line; std::getline(lines, line);) std::printf("# %s\n", line.c_str());
  std::printf("# %s, %s cores, Linux %s\n", machine["processor"].c_str(), machine["cores"].c_str(),
              machine["kernel"].c_str());
  const std::string replay = " of " + config.replay + "'s gradients" + (config.batched ? " in a batch" : "");
  const std::string how = config.has_window() ? std::to_string(config.window) + " messages at a time"
                          : config.overlaps   ? "overlapped"
                                              : name_of(config.mode);
  std::printf("# %s%s, %s: %d iterations after %d warm-ups, %s buffers, %s\n#\n",
              std::string{config.collective->name}.c_str(), config.replay.empty() ? "" : replay.c_str(), how.c_str(),
              config.iterations, config.warm_ups,
              config.on_gpu      ? "device"
              : config.allocated ? "allocated"
                                 : "ordinary",
              config.checks > 0 ? "checked" : "not checked");
  print_heading(all_);
}

void report::add(const row& measured) {
  all_.rows.push_back(measured);
  print_last_row(all_);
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
  print_summary(all_, wrong);
  save(write_final);
}

}  // namespace bench
