#include "tune.hpp"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <map>
#include <rondo/config/algorithm.hpp>
#include <rondo/config/tuning.hpp>
#include <sstream>

#include "call.hpp"
#include "machine.hpp"
#include "output.hpp"
#include "usage_error.hpp"

namespace bench {
namespace {

namespace library = rondo::detail;
using library::algorithm;

// A rule must gain this much, or it would only record noise.
constexpr double min_gain = 1.07;

struct size_range {
  std::string_view collective;
  std::uint64_t from, to;
  algorithm best;
  double gain;
};

std::string format_size(std::uint64_t bytes) {
  int unit = 0;
  for (; bytes != 0 && bytes % 1024 == 0 && unit < 3; ++unit) bytes /= 1024;
  return std::to_string(bytes) + std::array{"", "K", "M", "G"}.at(static_cast<std::size_t>(unit));
}

// Neighbouring sizes with one winner become one rule.
std::string rules_from(const std::vector<size_range>& all, int ranks, int hosts) {
  std::ostringstream out;
  out.precision(3);
  for (auto first = all.begin(), next = first; first != all.end(); first = next) {
    next = std::find_if(first, all.end(), [&](const size_range& f) {
      return f.collective != first->collective || f.best != first->best;
    });
    if (first->best == algorithm::automatic) continue;
    out << first->collective << ' ' << ranks << ' ' << hosts << ' ' << format_size(first->from) << ' '
        << format_size(next[-1].to) << ' ' << name_of(first->best) << "  # up to "
        << std::ranges::max(std::span{first, next}, {}, &size_range::gain).gain << " times as fast\n";
  }
  return out.str();
}

class tuner {
 public:
  // An algorithm is chosen when a job is joined, so each gets a communicator of its own.
  tuner(const rondo::job& job, rondo::options options, const flags& config)
      : config_{config}, work_{choose_workloads(config).front()} {
    options.tuning = "";
    for (std::size_t i = 0; i < library::algorithm_names.size(); ++i) {
      const auto name = static_cast<algorithm>(i);
      if (needs_shared_memory(name) && !has_shared_memory()) continue;
      options.algorithm = name_of(name);
      forced_.emplace(name, rondo::communicator{job, options});
    }
    require_memory(world(), 2 * config.last_bytes);
    buffers_.resize(2 * config.last_bytes);
  }

  int run() {
    const bool is_root = world().rank() == 0;
    if (is_root) require_writable(config_.table_path);
    if (is_root)
      std::printf("#%14s %12s %14s %18s %14s %6s\n", "collective", "size", "automatic (us)", "best forced",
                  "its time (us)", "ratio");
    const std::vector<std::uint64_t> sizes = config_.sizes();
    std::vector<const collective_kind*> kinds;
    for (const collective_kind& kind : collective_kinds)
      if (!kind.uneven && kind.id != collective::sendrecv && kind.id != collective::barrier) kinds.push_back(&kind);
    progress meter{kinds.size() * sizes.size()};
    for (const collective_kind* kind : kinds)
      for (const std::uint64_t size : sizes) {
        compare_algorithms(*kind, size);
        if (is_root) meter.advance();
      }
    const int hosts = world().allreduce(world().local_rank() == 0 ? 1 : 0);
    if (is_root) write_table(hosts);
    for (auto& [name, each] : forced_) each.close();
    return 0;
  }

 private:
  rondo::communicator& world() { return forced_.at(algorithm::automatic); }

  bool has_shared_memory() {
    return world().size() > 1 && world().local_size() == world().size() &&
           world().describe().find("\ntransport: shm") != std::string::npos;
  }

  // The time of one call on the slowest rank, so that all ranks decide alike.
  double seconds_for(rondo::communicator& ranks, const call& c, int calls) {
    ranks.barrier();
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i)
      c.run(ranks, buffers_.data(), buffers_.data() + (c.in_place ? 0 : config_.last_bytes), std::memcpy);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    return ranks.allreduce(taken.count() / calls, rondo::max);
  }

  // A machine's speed drifts, so the algorithms take turns, and each is compared with the automatic choice of its
  // round.
  void compare_algorithms(const collective_kind& kind, std::uint64_t size) {
    call c{world().rank(), world().size(), kind, work_, size / work_.element_size, 0};
    c.in_place = kind.id == collective::broadcast;
    const auto id = static_cast<library::collective>(
        std::ranges::find(library::collectives, kind.name, &library::collective_traits::name) -
        library::collectives.begin());
    std::map<algorithm, int> calls;
    for (auto& [name, ranks] : forced_)
      if (has_algorithm(id, name)) {
        const double estimate = std::min(seconds_for(ranks, c, 1), seconds_for(ranks, c, 1));
        calls[name] = std::clamp(static_cast<int>(1e-3 / std::max(estimate, 1e-9)), 1, 2000);
      }
    std::map<algorithm, std::vector<double>> times;  // the automatic choice's, and the others' as multiples of it
    for (int round = 0; round < config_.iterations; ++round)
      for (const auto& [name, count] : calls) {
        const double unit = name == algorithm::automatic ? 1 : times[algorithm::automatic].back();
        times[name].push_back(seconds_for(forced_.at(name), c, count) / unit);
      }
    for (auto& [name, each] : times) std::ranges::sort(each);
    const auto median = [](const auto& entry) { return entry.second[entry.second.size() / 2]; };
    const auto& best = *std::ranges::min_element(std::next(times.begin()), times.end(), {}, median);
    record(kind.name, c.count() * work_.element_size, best.first, 1 / median(best));
    if (const double usual = median(*times.begin()) * 1e6; world().rank() == 0)
      std::printf("%15s %12zu %14.2f %18s %14.2f %6.2f\n", std::string{kind.name}.c_str(), c.bytes(), usual,
                  std::string{name_of(best.first)}.c_str(), usual * median(best), 1 / median(best));
    std::fflush(stdout);
  }

  // A measured size stands for the range from halfway to the previous size to halfway to the next.
  void record(std::string_view name, std::uint64_t bytes, algorithm best, double gain) {
    std::uint64_t from = bytes;
    if (!ranges_.empty() && ranges_.back().collective == name) {
      if (ranges_.back().to == bytes) return;
      from = (ranges_.back().to + bytes) / 2;
      ranges_.back().to = from;
    }
    ranges_.push_back({name, from, bytes, gain >= min_gain ? best : algorithm::automatic, gain});
  }

  void write_table(int hosts) {
    auto machine = describe_machine();
    std::ostringstream out;
    out << library::tuning_table::heading << "\n# " << machine["processor"] << ", " << machine["time"] << '\n';
    std::istringstream lines{world().describe()};
    for (std::string line; std::getline(lines, line);)
      if (line.starts_with("transport")) out << "# " << line << '\n';
    out << "# The first rule that fits a call decides. Sizes are of the vector, or of one rank's share. * fits all.\n"
        << "# collective ranks hosts from to algorithm\n"
        << rules_from(ranges_, world().size(), hosts);
    if (const std::string& path = config_.table_path;
        std::filesystem::is_regular_file(path))  // it may have been edited
      std::filesystem::copy_file(path, path + ".old", std::filesystem::copy_options::overwrite_existing);
    write_file(config_.table_path, out.str());
    std::printf("# Wrote %s; set RONDO_TUNING to it on every rank.\n", config_.table_path.c_str());
  }

  const flags& config_;
  workload work_;
  std::map<algorithm, rondo::communicator> forced_;
  std::vector<std::byte> buffers_;
  std::vector<size_range> ranges_;
};

}  // namespace

int tune(const rondo::job& job, const rondo::options& options, const flags& config) {
  if (job.size() == 1)
    throw std::invalid_argument{"tune needs two or more ranks; start it with a launcher, or with -t"};
  return tuner{job, options, config}.run();
}

}  // namespace bench
