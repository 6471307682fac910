// rondo-status: asks this user's running jobs what their ranks are doing.
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <optional>
#include <rondo/core/version.hpp>
#include <stdexcept>
#include <thread>
#include <utility>

#include "../../examples/cli/command_line.hpp"
#include "formats.hpp"
#include "query.hpp"

namespace status_tool {
namespace {

constexpr const char* usage = R"(usage: rondo-status [PID] [--json | --prometheus] [--watch]

Shows what each rank of a running job is doing, who waits for whom, and which rank or link is slow. Run it on any of the
job's hosts, as the job's user. PID is a rank, or a process above one, such as its launcher. With no PID it shows all of
this user's jobs on this host.

      --json        print one line of JSON instead
      --prometheus  print Prometheus's text format instead
      --watch       ask again every 2 s, until interrupted or until process PID ends
  -h, --help
      --version

Example: rondo-status --watch
)";

struct request {
  std::optional<int> pid;
  bool json = false, prometheus = false, watch = false;
};

// Prints the jobs once. Returns false if one of them could not be read.
bool show(const request& wanted) {
  query_result result = ask(find_jobs(wanted.pid));
  if (wanted.pid && !wanted.watch && result.jobs.empty() && result.problems.empty()) {
    require_visible(*wanted.pid);
    throw std::runtime_error{rondo::detail::text("neither process ", *wanted.pid,
                                                 " nor any below it is in a rondo job; ",
                                                 "a job shows once its ranks have met, if it has more than one")};
  }
  std::vector<job_status> jobs;
  jobs.reserve(result.jobs.size());
  for (job_answers& answers : result.jobs) jobs.push_back(analyse(std::move(answers)));

  std::string out = wanted.json ? as_json(jobs) : wanted.prometheus ? as_prometheus(jobs) : as_text(jobs);
  if (!wanted.json && jobs.empty() && !result.problems.empty()) out.clear();
  if (wanted.watch && !wanted.json) out = ::isatty(STDOUT_FILENO) != 0 ? "\x1b[H\x1b[2J" + out : out + "\n";
  if (std::fputs(out.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    throw std::runtime_error{"cannot write the report"};
  for (const std::string& problem : result.problems) std::fprintf(stderr, "rondo-status: %s\n", problem.c_str());
  return result.problems.empty();
}

// A job that is being watched may not have started yet, and an elastic one is replaced as it grows. So the watch lasts
// as long as the process, and not as long as a job.
bool watch(const request& wanted) {
  if (wanted.pid && find_jobs(wanted.pid).empty()) require_visible(*wanted.pid);
  bool all_read = true;
  for (auto next = std::chrono::steady_clock::now(); !wanted.pid || is_running(*wanted.pid);) {
    if (const auto now = std::chrono::steady_clock::now(); now >= next) {
      next = now + std::chrono::seconds{2};
      all_read = show(wanted);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
  }
  return all_read;
}

}  // namespace
}  // namespace status_tool

int main(int argc, char** argv) try {
  status_tool::request wanted;
  cli::command_line line{"rondo-status", rondo::version, status_tool::usage};
  line.add_switch("--json", wanted.json);
  line.add_switch("--prometheus", wanted.prometheus);
  line.add_switch("--watch", wanted.watch);
  const std::optional<std::vector<std::string>> operands = line.parse(argc, argv);
  if (!operands) return 0;
  cli::limit_operands(*operands, 1);
  if (!operands->empty()) wanted.pid = cli::argument{"PID", operands->front()}.number(1);
  if (wanted.json && wanted.prometheus) throw std::invalid_argument{"give --json or --prometheus, not both"};
  if (wanted.watch && wanted.prometheus)
    throw std::invalid_argument{"--prometheus cannot go with --watch, since its format holds each metric only once"};
  return (wanted.watch ? status_tool::watch(wanted) : status_tool::show(wanted)) ? 0 : 1;
} catch (const std::invalid_argument& error) {
  std::fprintf(stderr, "rondo-status: %s; see rondo-status --help\n", error.what());
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rondo-status: %s\n", error.what());
  return 1;
}
