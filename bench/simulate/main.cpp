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

  --hosts N               2 or more; or 1 with --gpu
  --ranks-per-host N      (1)
  --round-robin           deal ranks to hosts in turn, and not in blocks
  --latency MICROSECONDS  of the wire (2)
  --message MICROSECONDS  the sender's and the receiver's work for one message (0.3)
  --bandwidth GBIT/S      of a host's link, or with --gpu of each GPU's adapter, each way (100)
  --fold GB/S             at which a rank folds or copies (16)
  --type TYPE             float, double, half, bfloat16 or float8 (float)
  --gpu h100|mi100        each rank has such a GPU, and a host has up to 16 with peer memory
  --peer-bandwidth GB/S   at which a GPU sends to all its peers together (450, or 46 for each peer)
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
  std::optional<double> peer_bytes_per_ns;
  bool has_fold_rate = false;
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
  constexpr std::array<std::string_view, 10> types{"float8",   "float8_e4m3", "float8_e5m2", "half",   "float16",
                                                   "bfloat16", "float",       "float32",     "double", "float64"};
  constexpr std::array<std::size_t, 10> widths{1, 1, 1, 2, 2, 2, 4, 4, 8, 8};
  return widths.at(named<std::size_t>(a, types, "float, double, half, bfloat16 or float8", std::identity{}));
}

// An H100 has 900 GB/s of NVLink, and an MI100 three xGMI links of 92, both ways together.
gpu_model gpu_named(const argument& a) {
  constexpr std::array<std::string_view, 2> names{"h100", "mi100"};
  constexpr std::array<gpu_model, 2> models{{{.peer_bytes_per_ns = 450}, {.peer_bytes_per_ns = 138, .mesh_links = 3}}};
  return models.at(named<std::size_t>(a, names, "h100 or mi100", std::identity{}));
}

// A lane of a GPU folds with its own blocks.
void complete_gpus(query& q) {
  cluster& c = q.machines;
  if (!c.gpu && q.peer_bytes_per_ns) throw std::invalid_argument{"--peer-bandwidth needs --gpu"};
  if (c.hosts == 1 && (!c.gpu || c.ranks_per_host == 1))
    throw std::invalid_argument{"--hosts takes a number from 2, unless --gpu is given and the host has several ranks"};
  if (!c.gpu) return;
  if (c.ranks_per_host > 16) throw std::invalid_argument{"a host has at most 16 GPUs"};
  if (c.hosts == 1 && q.forced != algorithm::automatic) throw std::invalid_argument{"--algorithm needs several hosts"};
  if (q.has_fold_rate) throw std::invalid_argument{"--fold is for ranks without --gpu"};
  if (c.gpu->mesh_links != 0 && !q.peer_bytes_per_ns) {
    if (c.ranks_per_host > c.gpu->mesh_links + 1)
      throw std::invalid_argument{"a hive has at most 4 MI100s; for more, give --peer-bandwidth"};
    c.gpu->peer_bytes_per_ns *= std::max(c.ranks_per_host - 1.0, 1.0) / c.gpu->mesh_links;
  }
  c.gpu->peer_bytes_per_ns = q.peer_bytes_per_ns.value_or(c.gpu->peer_bytes_per_ns);
  c.folded_per_ns = c.gpu->block_bytes_per_ns * gpu_model::blocks / pipeline_depth;
}

void declare_flags(cli::command_line& line, query& q) {
  line.add_option("--hosts", [&](const argument& a) { q.machines.hosts = a.number(1, max_ranks); });
  line.add_option("--ranks-per-host", [&](const argument& a) { q.machines.ranks_per_host = a.number(1, max_ranks); });
  line.add_switch("--round-robin", q.machines.round_robin);
  line.add_option("--latency", [&](const argument& a) { q.machines.latency_ns = nanoseconds(a); });
  line.add_option("--message", [&](const argument& a) { q.machines.message_ns = nanoseconds(a); });
  line.add_option("--bandwidth", [&](const argument& a) {
    q.machines.bytes_per_ns = parse_quantity(a, {{"gbit/s", 1}, {"gbps", 1}, {"mbit/s", 1e-3}, {"mbps", 1e-3}}) / 8;
  });
  line.add_option("--fold", [&](const argument& a) {
    q.has_fold_rate = true;
    q.machines.folded_per_ns = parse_quantity(a, {{"gb/s", 1}, {"mb/s", 1e-3}});
  });
  line.add_option("--gpu", [&](const argument& a) { q.machines.gpu = gpu_named(a); });
  line.add_option("--peer-bandwidth",
                  [&](const argument& a) { q.peer_bytes_per_ns = parse_quantity(a, {{"gb/s", 1}, {"mb/s", 1e-3}}); });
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
  complete_gpus(q);
  return q;
}

// The latency bound is log2(hosts) hops, since the number of hosts that have some data at most doubles with each. GPUs
// add a launch. The bandwidth bound comes from the bytes that a host must send or receive, or from those that a GPU
// must exchange with its peers if that takes longer.
void print_results(const query& q) {
  const cluster& c = q.machines;
  const collective_traits& is = traits_of(q.kind);
  const auto ranks = static_cast<std::size_t>(c.hosts) * static_cast<std::size_t>(c.ranks_per_host);
  const auto share_among = [&](int count) {
    const double others = (count - 1.0) / count;
    return q.kind == collective::allreduce ? 2 * others : is.has_shares() || count == 1 ? others : 1;
  };
  const double share = share_among(c.hosts > 1 ? c.hosts : c.ranks_per_host);
  const double ns_per_byte = c.gpu ? std::max(share_among(c.hosts) / (c.bytes_per_ns * c.ranks_per_host),
                                              share_among(c.ranks_per_host) / c.gpu->peer_bytes_per_ns)
                                   : share / c.bytes_per_ns;
  const double hops_ns = std::bit_width(static_cast<unsigned>(c.hosts - 1)) * (c.latency_ns + c.message_ns);
  const double by_latency = hops_ns + (c.gpu ? c.gpu->launch_ns : 0);
  std::printf("# Simulated, not measured: %s on %d host%s of %d, %s; %g us + %g us a message, %g Gbit/s\n",
              text(is.name).c_str(), c.hosts, c.hosts == 1 ? "" : "s", c.ranks_per_host,
              c.round_robin ? "round robin" : "in blocks", c.latency_ns / 1000, c.message_ns / 1000,
              c.bytes_per_ns * 8);
  if (c.gpu)
    std::printf("# Each rank has a GPU with %g GB/s to its peers, and an adapter of its own\n",
                c.gpu->peer_bytes_per_ns);
  std::printf("#%13s %18s %14s %14s %16s %11s %12s\n", "size (B)", "algorithm", "time (us)", "latency bound",
              "bandwidth bound", "time/bound", "bytes/bound");
  for (const std::uint64_t size : q.sizes) {
    const std::size_t width = is.reduces ? q.element_size : 1;
    const std::size_t rows = is.has_shares() ? ranks : 1;
    const coll_args task{
        .kind = q.kind,
        .count = divide_up(size, width * rows),
        .element_size = width,
        .fold = {
            .kernel = nullptr, .callable = nullptr, .partial_size = is.reduces ? std::max<std::size_t>(width, 4) : 1}};
    const price p = play(c, candidates_of(q.kind), task, {q.forced, q.forced});
    const auto bytes = static_cast<double>(task.bytes() * rows);
    const double by_bandwidth = bytes * ns_per_byte;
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
