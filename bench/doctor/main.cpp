// rondo-doctor: joins the job, checks it, and reports what it found.
#include <chrono>
#include <cstdio>
#include <numeric>
#include <optional>
#include <rondo/api.hpp>
#include <rondo/config/environment.hpp>
#include <rondo/launch/job_description.hpp>
#include <rondo/os/host.hpp>
#include <rondo/os/procfs.hpp>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "../../examples/cli/command_line.hpp"
#include "facts.hpp"
#include "links.hpp"
#include "report.hpp"

namespace doctor {
namespace {

constexpr int json_format_version = 1;

constexpr const char* usage = R"(usage: [launcher] rondo-doctor [--json]

Joins the job as a program would, checks an allreduce and a broadcast, and times the links between hosts. Rank 0 prints
the launcher, hosts, ranks, bindings, addresses, transports and GPUs, and advice. If the job fails, each rank prints
what it knows. Ranks wait 2 minutes for each other, or RONDO_TIMEOUT.

      --json     print JSON instead
  -h, --help
      --version

Example: srun -N 4 --ntasks-per-node 2 rondo-doctor

The exit status is 1 if the job failed, and 2 for bad options.
)";

void check_results(rondo::communicator& world) {
  const auto ranks = static_cast<std::uint64_t>(world.size());
  for (const std::size_t count : {std::size_t{3}, std::size_t{300'001}}) {
    std::vector<std::uint64_t> data(count);
    std::iota(data.begin(), data.end(), static_cast<std::uint64_t>(world.rank()));
    std::vector<std::uint64_t> sums(count);
    world.allreduce(data, sums);
    world.broadcast(data, world.size() - 1);
    for (std::size_t i = 0; i < count; ++i)
      if (sums[i] != (ranks * i) + (ranks * (ranks - 1) / 2) || data[i] != i + ranks - 1) world.abort("a wrong result");
    world.barrier();
  }
}

// Every rank's JSON on rank 0, and an empty list on the others.
std::vector<json> gather(rondo::communicator& world, const json& mine) {
  const std::vector<std::uint8_t> packed = json::to_cbor(mine);
  const std::size_t length = packed.size();
  std::vector<std::size_t> lengths(static_cast<std::size_t>(world.size()));
  world.allgather(std::span{&length, 1}, lengths);
  std::vector<std::uint8_t> bytes(world.rank() == 0 ? std::reduce(lengths.begin(), lengths.end()) : 0);
  world.gatherv(packed, bytes, lengths, 0);
  std::vector<json> all;
  for (std::span rest{bytes}; !rest.empty(); rest = rest.subspan(lengths[all.size() - 1]))
    all.push_back(json::from_cbor(rest.data(), rest.data() + lengths[all.size()]));
  return all;
}

// A rank that is not its host's first belongs to the latest such rank in its network namespace.
void add_rank(json& report, json process, json host, bool first_of_host) {
  json& hosts = report["hosts"];
  if (first_of_host) {
    host["ranks"] = json::array();
    hosts.push_back(host);
  }
  std::size_t index = hosts.size() - 1;
  while (index > 0 && (hosts[index]["network"] != host["network"])) --index;
  process["host"] = index;
  hosts[index]["ranks"].push_back(process["rank"].is_null() ? json(0) : process["rank"]);
  report["ranks"].push_back(std::move(process));
}

json list_links(const std::vector<link>& links) {
  json listed = json::array();
  for (const link& l : links)
    listed.push_back({{"from", l.from},
                      {"to", l.to},
                      {"latency_us", l.latency_us},
                      {"bandwidth_gb_s", l.bandwidth_gb_s},
                      {"slow", l.slow}});
  return listed;
}

// Joins the job and fills in the report. Returns true on the rank that prints it.
bool examine(json& report, json& process) {
  const rondo::job job = rondo::job::detect();
  process["rank"] = job.rank();
  report["launcher"] = rondo::detail::job_access::describe(job).launcher;
  rondo::options options;
  if (!rondo::detail::read_variable("RONDO_TIMEOUT")) options.timeout = std::chrono::minutes{2};
  const auto start = std::chrono::steady_clock::now();
  rondo::communicator world{job, options};
  world.barrier();
  const std::chrono::duration<double, std::milli> waited = std::chrono::steady_clock::now() - start;
  report["start_up_ms"] = world.allreduce(waited.count(), rondo::min);
  const std::string description = world.describe();
  const std::string_view transport = rondo::detail::os::line_after(description, "\ntransport:");
  report["description"] = description;
  report["transport"] = transport.substr(0, transport.find(','));
  check_results(world);

  process["numa_node"] = world.locality().numa_node;
  const bool first = world.local_rank() == 0;
  const json host = first ? facts_of_host() : json{{"network", rondo::detail::os::network_identity()}};
  const std::vector<json> all = gather(world, json::array({process, host, first}));
  if (rondo::communicator hosts = world.split(first ? 0 : rondo::no_color))
    report["links"] = list_links(measure_links(hosts));
  world.within(rondo::forever).barrier();
  world.close();
  for (const json& each : all) add_rank(report, each[0], each[1], each[2]);
  return job.rank() == 0;
}

int run(bool as_json) {
  json report{{"format", "rondo-doctor"}, {"version", json_format_version}, {"rondo", rondo::version}};
  for (const char* unknown : {"error", "launcher", "description", "start_up_ms"}) report[unknown] = nullptr;
  report["transport"] = "";
  for (const char* list : {"hosts", "ranks", "links"}) report[list] = json::array();
  json process{{"rank", nullptr}};
  process.update(facts_of_process());
  try {
    if (!examine(report, process)) return 0;
  } catch (const rondo::error& error) {
    report["error"] = {{"code", to_string(error.code())}, {"ranks", error.ranks()}, {"message", error.message()}};
    report["links"] = json::array();
    add_rank(report, process, facts_of_host(), true);
  }
  report["advice"] = advise(report);
  const std::string out =
      as_json ? report.dump(-1, ' ', false, json::error_handler_t::replace) + "\n" : as_text(report);
  if (std::fputs(out.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
    throw std::runtime_error{"cannot write the report"};
  return report["error"].is_null() ? 0 : 1;
}

}  // namespace
}  // namespace doctor

int main(int argc, char** argv) try {
  bool as_json = false;
  cli::command_line line{"rondo-doctor", rondo::version, doctor::usage};
  line.add_switch("--json", as_json);
  const std::optional<std::vector<std::string>> operands = line.parse(argc, argv);
  if (!operands) return 0;
  cli::limit_operands(*operands, 0);
  return doctor::run(as_json);
} catch (const std::invalid_argument& error) {
  std::fprintf(stderr, "rondo-doctor: %s; see rondo-doctor --help\n", error.what());
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rondo-doctor: %s\n", error.what());
  return 1;
}
