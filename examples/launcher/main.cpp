// rondo-run: starts the ranks of a job on this host.
#include <fcntl.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <fstream>
#include <optional>
#include <rondo/api.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../cli/command_line.hpp"
#include "rank_files.hpp"
#include "supervisor.hpp"

namespace {

constexpr int max_ranks = 4096;
constexpr int max_nodes = 65536;
constexpr int max_restarts = 1'000'000;

constexpr const char* usage = R"(usage: rondo-run -n RANKS [options] PROGRAM [ARGUMENTS...]

Runs RANKS copies of PROGRAM on this host as one job. Rank 0 gets the standard input.

  -n, --ranks N      how many, from 1 to 4096; -np N is the same
  -t, --tag          start each line of output with its rank
      --output FILE  append each rank's output to a file of its own, such as logs/%r.txt; %r is the rank, %4r the rank
                     in four digits, %h the host and %% a percent sign
      --error FILE   the same for the standard error, which otherwise goes with --output
      --bind-to HOW  core (the default) gives each rank its own cores if there are enough, and hwthread one
                     hardware thread; l3, numa and package divide the ranks among those; none leaves it to the kernel
      --report-bindings
                     say on the standard error which CPUs each rank is bound to
      --time-limit TIME
                     send the ranks SIGTERM after TIME, and exit with status 124; 0 is no limit
      --timeout TIME the same, by mpirun's name
      --keep-going[=TIME]
                     when a rank fails, let the others run on; for programs that call shrink. Once they have ended,
                     a rank that has been stopped for TIME (60s) is killed
      --restart[=N]  as --keep-going, and start a lost rank again as a newcomer, up to N (100) times in all; for
                     programs that call open and grow
      --ticket-file FILE
                     where the ranks keep the job's newest ticket
      --join FILE    as --keep-going, and add the ranks to the job whose ticket is in FILE; RONDO_JOIN does the same
      --grace-period TIME
                     after a failure or the time limit, how long ranks have between SIGTERM and SIGKILL (30s)
  -h, --help
      --version

For a job on several machines, start one rondo-run on each. Under a launcher such as srun, or in a Kubernetes Indexed Job,
they find these by themselves:

      --nnodes N              how many machines; 1 ignores the launcher
      --node-rank R           this one's number, from 0
      --rendezvous HOST:PORT  where node 0 listens

Example: rondo-run -n 8 --nnodes 2 --node-rank 0 --rendezvous node0:29400 ./train

A TIME is such as 30, 1.5s, 10min or never.

Signals go on to every rank. After SIGTERM or Ctrl-C the ranks take as long as they need, and a second Ctrl-C kills
them. Otherwise, when a rank fails, the others get SIGTERM after 2 s. The exit status is the first failure's: its own,
or 128 plus its signal. With --keep-going it is 0 if some rank succeeds, and no more ranks fail by themselves than
succeed.
)";

launcher::clock::duration parse_time(const cli::argument& arg, bool may_be_zero) {
  const std::optional<rondo::duration> length = rondo::parse_duration(arg.value);
  if (!length || (!may_be_zero && *length == rondo::duration::zero()))
    arg.reject(std::string{may_be_zero ? "a" : "a positive"} + " time such as 30, 1.5s, 10min or never");
  return std::chrono::ceil<launcher::clock::duration>(std::min(*length, rondo::forever));
}

launcher::binding parse_binding(const cli::argument& arg) {
  using enum launcher::binding;
  using name = std::pair<const char*, launcher::binding>;
  // The last two are mpirun's spellings.
  constexpr std::array<name, 8> names{{{"hwthread", hwthread},
                                       {"core", core},
                                       {"l3", l3},
                                       {"numa", numa},
                                       {"package", package},
                                       {"none", none},
                                       {"l3cache", l3},
                                       {"socket", package}}};
  const auto* const found =
      std::ranges::find_if(names, [&](const name& n) { return ::strcasecmp(n.first, arg.value.c_str()) == 0; });
  if (found == names.end()) arg.reject("hwthread, core, l3, numa, package or none");
  return found->second;
}

std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr && std::string_view{value}.find_first_not_of(" \t\r\n") != std::string_view::npos ? value
                                                                                                            : "";
}

// It is made absolute, since a rank may change its directory. A ticket is refused, as others can read a command line.
// A shell leaves the tilde in --join=~/ticket.
std::string parse_path(const cli::argument& arg) {
  if (arg.value.starts_with("rondo-ticket-") && arg.value.size() > 64)
    throw std::invalid_argument{"other users can read a command line, so give a ticket in a file or in RONDO_JOIN"};
  if (arg.value.empty()) arg.reject("the name of a file");
  return std::filesystem::absolute(arg.value.starts_with("~/") ? variable("HOME") + arg.value.substr(1) : arg.value);
}

std::string parse_pattern(const cli::argument& arg) {
  if (!launcher::is_rank_pattern(arg.value))
    arg.reject("a file name with %r for the rank, and perhaps %h for the host or %% for a percent sign");
  return arg.value;
}

std::optional<launcher::clock::duration> parse_time_limit(const cli::argument& arg) {
  const launcher::clock::duration limit = parse_time(arg, true);
  return limit == launcher::clock::duration::zero() ? std::nullopt : std::optional{limit};
}

// Newcomers keep the file that they have come by up to date, since they may outlive all who did so before.
void keep_joined_file(launcher::launch_options& options) {
  if (!options.ticket_file.empty() || !variable("RONDO_TICKET_FILE").empty()) return;
  std::error_code missing;
  const std::filesystem::path file = std::filesystem::canonical(options.join, missing);
  if (missing || !std::filesystem::is_regular_file(file)) return;
  std::string first_word;
  std::ifstream{file} >> first_word;
  if (first_word.starts_with("rondo-ticket-") && ::access(file.parent_path().c_str(), W_OK) == 0)
    options.ticket_file = file;
}

// `given_by` is the flag or the variable, which an error names in place of the library's function.
void check_ticket(const std::string& ticket, const char* given_by) try {
  rondo::job::into(ticket);
} catch (const rondo::error& error) {
  std::string text{error.message()};
  if (constexpr std::string_view origin = "job::into's argument"; text.starts_with(origin))
    text.replace(0, origin.size(), given_by);
  throw std::runtime_error{text};
}

// Returns nothing after --help or --version.
std::optional<launcher::launch_options> parse(int argc, char** argv) {
  using cli::argument;
  launcher::launch_options options;
  options.join = variable("RONDO_JOIN");
  cli::command_line line{"rondo-run", rondo::version, usage};
  line.add_option("-n,--ranks", [&](const argument& a) { options.ranks = a.number(1, max_ranks); });
  line.add_alias("-np", "-n");
  line.add_switch("-t,--tag", options.tag);
  line.add_option("--bind-to", [&](const argument& a) { options.bind = parse_binding(a); });
  line.add_switch("--report-bindings", options.report_bindings);
  line.add_option("--output", [&](const argument& a) { options.output_pattern = parse_pattern(a); });
  line.add_option("--error", [&](const argument& a) { options.error_pattern = parse_pattern(a); });
  for (const char* const name : {"--time-limit", "--timeout"})
    line.add_option(name, [&](const argument& a) { options.time_limit = parse_time_limit(a); });
  line.add_optional_value("--keep-going", "60s", [&](const argument& a) { options.keep_going = parse_time(a, false); });
  line.add_optional_value("--restart", "100",
                          [&](const argument& a) { options.max_restarts = a.number(0, max_restarts); });
  line.add_option("--ticket-file", [&](const argument& a) { options.ticket_file = parse_path(a); });
  line.add_option("--join", [&](const argument& a) { options.join = parse_path(a); });
  line.add_option("--grace-period", [&](const argument& a) { options.grace_period = parse_time(a, true); });
  line.add_option("--nnodes", [&](const argument& a) { options.nodes.count = a.number(1, max_nodes); });
  line.add_option("--node-rank", [&](const argument& a) { options.nodes.rank = a.number(0, max_nodes - 1); });
  line.add_option("--rendezvous", [&](const argument& a) { options.nodes.rendezvous = a.value; });
  const std::optional<std::vector<std::string>> command = line.parse_until_command(argc, argv);
  if (!command) return std::nullopt;
  if (options.ranks == 0) throw std::invalid_argument{"say how many ranks to start, with -n before the program"};
  if (command->empty()) throw std::invalid_argument{"say which program to run"};
  if ((options.max_restarts || !options.join.empty()) && !options.keep_going)
    options.keep_going = std::chrono::seconds{60};
  if (!options.join.empty() && (options.nodes.count || options.nodes.rank || options.nodes.rendezvous))
    throw std::invalid_argument{
        "newcomers find the job by its ticket, so leave out --nnodes, --node-rank and --rendezvous"};
  if (!options.join.empty()) {
    check_ticket(options.join, line.has("--join") ? "--join" : "RONDO_JOIN");
    keep_joined_file(options);
  }
  options.command = argv + argc - command->size();
  return options;
}

// Opens /dev/null for each closed standard stream. Otherwise a pipe or a socket would get that descriptor, and with it
// the ranks' output.
void fill_closed_streams() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (::fcntl(fd, F_GETFD) < 0) launcher::check(::open("/dev/null", O_RDWR), "open /dev/null");
}

}  // namespace

int main(int argc, char** argv) try {
  fill_closed_streams();
  const std::optional<launcher::launch_options> options = parse(argc, argv);
  return options ? launcher::run_job(*options) : 0;
} catch (const std::invalid_argument& error) {
  std::fprintf(stderr, "rondo-run: %s; see rondo-run --help\n", error.what());
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rondo-run: %s\n", error.what());
  return 1;
}
