// rondo-simulate: what a collective would take on a cluster that is only described, beside the lower bounds.
#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <optional>
#include <rondo/config/setting_value.hpp>
#include <rondo/core/version.hpp>
#include <rondo/schedule/catalogue.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "../arguments.hpp"
#include "simulation.hpp"

namespace simulate {
namespace {

using namespace rondo::detail;
using bench::parse_quantity;
using cli::argument;

constexpr int max_ranks = 16384;

constexpr const char* usage =
    R"(usage: rondo-simulate allreduce|broadcast|reduce_scatter|allgather --hosts N [options] SIZE...

Plays the library's schedules on a described cluster of up to 16384 ranks. Nothing is sent, and every figure is
simulated. A size is that of the larger buffer, and may end in K, M or G. Other numbers may have a unit, as in
500ns or 400Gbit/s.

  --hosts N               2 or more
  --ranks-per-host N      (1)
  --round-robin           deal ranks to hosts in turn, and not in blocks
  --latency MICROSECONDS  of the wire (2)
  --message MICROSECONDS  the sender's and the receiver's work for one message (0.3)
  --bandwidth GBIT/S      of a host's link, each way (100)
  --fold GB/S             at which a rank folds or copies (16)
  --type TYPE             float, double, half or bfloat16 (float)
  --algorithm NAME        as in RONDO_ALGORITHM; otherwise the cost model picks
  -h, --help
      --version

Example: rondo-simulate allreduce --hosts 1024 --ranks-per-host 8 8 64K 128M
)";

struct query {
  cluster machines{.hosts = 0};
  collective kind = collective::refused;
  std::size_t element_size = 4;
  algorithm forced = algorithm::automatic;
  std::vector<std::uint64_t> sizes;
};

std::span<const schedule_algorithm> candidates_of(collective kind) {
  switch (kind) {
    case collective::allreduce: return schedules_for<collective::allreduce>;
    case collective::broadcast: return schedules_for<collective::broadcast>;
    case collective::reduce_scatter: return schedules_for<collective::reduce_scatter>;
    case collective::allgather: return schedules_for<collective::allgather>;
    default: return {};
  }
}

template <class Enum>
Enum named(const argument& a, const auto& names, const std::string& expected, auto name_of) {
  const auto found = std::ranges::find(names, keyword(a.value), name_of);
  if (found == names.end()) a.reject(expected);
  return static_cast<Enum>(found - names.begin());
}

double nanoseconds(const argument& a) { return parse_quantity(a, {{"us", 1}, {"ns", 1e-3}, {"ms", 1e3}}) * 1000; }

// Accepts every spelling that RONDO_ALGORITHM does.
algorithm algorithm_named(const argument& a) try {
  return static_cast<algorithm>(setting{.origin = a.flag, .value = a.value}.choose(a.value, algorithm_names));
} catch (const rondo::error&) {
  a.reject("an algorithm's name");
}

std::size_t element_size_named(const argument& a) {
  constexpr std::array<std::string_view, 7> types{"half",    "float16", "bfloat16", "float",
                                                  "float32", "double",  "float64"};
  constexpr std::array<std::size_t, 7> widths{2, 2, 2, 4, 4, 8, 8};
  return widths.at(named<std::size_t>(a, types, "float, double, half or bfloat16", std::identity{}));
}

void declare_flags(cli::command_line& line, query& q) {
  line.add_option("--hosts", [&](const argument& a) { q.machines.hosts = a.number(2, max_ranks); });
  line.add_option("--ranks-per-host", [&](const argument& a) { q.machines.ranks_per_host = a.number(1, max_ranks); });
  line.add_switch("--round-robin", q.machines.round_robin);
  line.add_option("--latency", [&](const argument& a) { q.machines.latency_ns = nanoseconds(a); });
  line.add_option("--message", [&](const argument& a) { q.machines.message_ns = nanoseconds(a); });
  line.add_option("--bandwidth", [&](const argument& a) {
    q.machines.bytes_per_ns = parse_quantity(a, {{"gbit/s", 1}, {"gbps", 1}, {"mbit/s", 1e-3}, {"mbps", 1e-3}}) / 8;
  });
  line.add_option("--fold", [&](const argument& a) {
    q.machines.folded_per_ns = parse_quantity(a, {{"gb/s", 1}, {"mb/s", 1e-3}});
  });
  line.add_option("--type", [&](const argument& a) { q.element_size = element_size_named(a); });
  line.add_option("--algorithm", [&](const argument& a) { q.forced = algorithm_named(a); });
}

// Returns nothing after --help or --version.
std::optional<query> parse(int argc, char** argv) {
  query q;
  cli::command_line line{"rondo-simulate", rondo::version, usage};
  declare_flags(line, q);
  const std::optional<std::vector<std::string>> operands = line.parse(argc, argv);
  if (!operands) return std::nullopt;
  if (!operands->empty())
    q.kind = named<collective>({"the first argument", operands->front()}, collectives, "a collective's name",
                               &collective_traits::name);
  for (std::size_t i = 1; i < operands->size(); ++i)
    q.sizes.push_back(bench::parse_size({"a size", (*operands)[i]}, 1));
  const std::span<const schedule_algorithm> candidates = candidates_of(q.kind);
  if (candidates.empty()) throw std::invalid_argument{"name allreduce, broadcast, reduce_scatter or allgather"};
  if (q.machines.hosts == 0 || q.sizes.empty()) throw std::invalid_argument{"give --hosts and at least one size"};
  if (q.machines.hosts * q.machines.ranks_per_host > max_ranks)
    throw std::invalid_argument{"a cluster has at most 16384 ranks"};
  if (q.forced != algorithm::automatic && std::ranges::count(candidates, q.forced, &schedule_algorithm::name) == 0)
    throw std::invalid_argument{
        text(traits_of(q.kind).name, " has no algorithm ", name_of(q.forced), " between hosts")};
  return q;
}

// The latency bound is log2(hosts) hops, since the number of hosts that have some data at most doubles with each. The
// bandwidth bound comes from the bytes that a host must send or receive.
void print_results(const query& q) {
  const cluster& c = q.machines;
  const collective_traits& is = traits_of(q.kind);
  const auto ranks = static_cast<std::size_t>(c.hosts) * static_cast<std::size_t>(c.ranks_per_host);
  const double others = (c.hosts - 1.0) / c.hosts;
  const double share = q.kind == collective::allreduce ? 2 * others : is.has_shares() ? others : 1;
  const double by_latency = std::bit_width(static_cast<unsigned>(c.hosts - 1)) * (c.latency_ns + c.message_ns);
  std::printf("# Simulated, not measured: %s on %d hosts of %d, %s; %g us + %g us a message, %g Gbit/s\n",
              text(is.name).c_str(), c.hosts, c.ranks_per_host, c.round_robin ? "round robin" : "in blocks",
              c.latency_ns / 1000, c.message_ns / 1000, c.bytes_per_ns * 8);
  std::printf("#%13s %18s %14s %14s %16s %11s %12s\n", "size (B)", "algorithm", "time (us)", "latency bound",
              "bandwidth bound", "time/bound", "bytes/bound");
  for (const std::uint64_t size : q.sizes) {
    const std::size_t width = is.reduces ? q.element_size : 1;
    const std::size_t rows = is.has_shares() ? ranks : 1;
    const coll_args task{.kind = q.kind,
                         .count = divide_up(size, width * rows),
                         .element_size = width,
                         .fold = {.kernel = nullptr, .callable = nullptr, .partial_size = width == 2 ? 4 : width}};
    const price p = play(c, candidates_of(q.kind), task, {q.forced, q.forced});
    const auto bytes = static_cast<double>(task.bytes() * rows);
    const double by_bandwidth = share * bytes / c.bytes_per_ns;
    std::printf("%14.0f %18s %14.2f %14.2f %16.2f %11.2f %12.2f\n", bytes, text(name_of(p.chosen)).c_str(),
                p.nanoseconds / 1000, by_latency / 1000, by_bandwidth / 1000,
                p.nanoseconds / std::max(by_latency, by_bandwidth), p.bytes_sent / (share * bytes));
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace simulate

int main(int argc, char** argv) try {
  if (const std::optional<simulate::query> parsed = simulate::parse(argc, argv)) simulate::print_results(*parsed);
} catch (const std::invalid_argument& error) {
  std::fprintf(stderr, "rondo-simulate: %s; see rondo-simulate --help\n", error.what());
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "rondo-simulate: %s\n", error.what());
  return 1;
}
