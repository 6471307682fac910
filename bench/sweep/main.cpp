// rondo-bench: times and checks a collective over a range of sizes.
#include <sys/sysinfo.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

#include "call.hpp"
#include "flags.hpp"
#include "report.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

void tile(std::span<std::byte> buffer, const pattern& unit) {
  for (std::size_t at = 0; at < buffer.size(); at += unit.size())
    std::memcpy(&buffer[at], unit.data(), std::min(unit.size(), buffer.size() - at));
}

class sweep {
 public:
  sweep(rondo::communicator& world, const flags& chosen)
      : world_{world},
        chosen_{chosen},

        room_{(chosen.last_bytes + 63) / 64 * 64} {
    struct sysinfo host{};
    const std::uint64_t needed = 2 * room_ * static_cast<std::uint64_t>(world.local_size());
    if (::sysinfo(&host) == 0 && needed > std::uint64_t{host.totalram} * host.mem_unit)
      throw std::invalid_argument{"the last size (-e) needs " + std::to_string(needed >> 20) +
                                  " MiB on this host, which has less"};
    if (chosen.allocated) {
      allocated_ = world.allocate<std::byte>(2 * room_);
    } else {
      ordinary_.resize(2 * room_);
    }
    in_ = chosen.allocated ? allocated_.data() : ordinary_.data();
  }

  row measure(const workload& w, std::uint64_t size, int root) {
    const collective_kind& kind = *chosen_.collective;
    call c{world_, kind, w, size / w.element_size, root};
    row r{c.bytes(), c.count(), w.type, kind.reduces ? w.op : "none", kind.rooted ? root : -1, {}};
    for (measurement& m : r.results) {
      m = {.microseconds = time(c, size), .wrong = check(c)};
      c.in_place = true;
    }
    return r;
  }

 private:
  [[nodiscard]] std::byte* second_buffer(const call& c) const { return c.in_place ? in_ : in_ + room_; }

  double time(const call& c, std::size_t size) {
    const std::size_t stride = std::max<std::size_t>((size + 63) / 64 * 64, 64);
    const auto calls = static_cast<std::size_t>(chosen_.calls_per_iteration);
    const auto most_calls = calls * static_cast<std::size_t>(std::max(chosen_.iterations, chosen_.warm_ups));
    const std::size_t places = std::min(room_ / stride, most_calls);
    tile({in_, places * stride}, c.input_pattern(0));
    const auto iterate = [&](int iterations) {
      std::size_t place = 0;
      for (int i = 0; i < iterations; ++i) {
        for (std::size_t k = 0; k < calls; ++k, place = place + 1 < places ? place + 1 : 0)
          c.run(in_ + (place * stride), second_buffer(c) + (place * stride));
        if (chosen_.barrier_between) world_.barrier();
      }
    };
    iterate(chosen_.warm_ups);
    world_.barrier();
    world_.barrier();  // a rank that slept in the first leaves it late
    const auto start = std::chrono::steady_clock::now();
    iterate(chosen_.iterations);
    const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
    const double mine = elapsed.count() / chosen_.iterations / chosen_.calls_per_iteration;
    switch (chosen_.average) {
      case averaging::rank_zero: return mine;
      case averaging::min: return world_.allreduce(mine, rondo::min);
      case averaging::max: return world_.allreduce(mine, rondo::max);
      default: return world_.allreduce(mine, rondo::avg);
    }
  }

  std::optional<std::uint64_t> check(const call& c) {
    if (chosen_.checks == 0) return std::nullopt;
    std::uint64_t wrong = 0;
    for (int salt = 1; salt <= chosen_.checks; ++salt) {
      std::ranges::fill(c.output(second_buffer(c)), std::byte{0xff});
      tile(c.input(in_), c.input_pattern(salt));
      c.run(in_, second_buffer(c));
      wrong += c.count_wrong(second_buffer(c), salt);
    }
    return world_.allreduce(wrong);
  }

  rondo::communicator& world_;
  const flags& chosen_;

  std::size_t room_;  // for inputs, and as much again for outputs
  std::vector<std::byte> ordinary_;
  rondo::shared_array<std::byte> allocated_;
  std::byte* in_;
};

int run(const flags& chosen) {
  const std::vector<workload> workloads = choose_workloads(chosen);
  const rondo::job job = rondo::job::detect();
  if (chosen.root >= job.size())
    throw std::invalid_argument{"-r takes a rank from 0 to " + std::to_string(job.size() - 1) + ", or all"};
  rondo::options options;
  if (chosen.timeout_seconds > 0) options.timeout = std::chrono::seconds{chosen.timeout_seconds};
  rondo::communicator world{job, options};

  sweep timer{world, chosen};
  std::optional<report> out;
  if (world.rank() == 0) out.emplace(chosen, world.size(), world.describe());
  const int first_root = chosen.root.value_or(0);
  const int last_root = chosen.collective->rooted ? chosen.root.value_or(world.size() - 1) : first_root;
  std::uint64_t wrong = 0;
  for (const workload& w : workloads)
    for (int root = first_root; root <= last_root; ++root)
      for (std::uint64_t size = chosen.first_bytes; size <= chosen.last_bytes; size = chosen.next(size)) {
        const row r = timer.measure(w, size, root);
        wrong += r.results[0].wrong.value_or(0) + r.results[1].wrong.value_or(0);
        if (out) out->add(r);
      }
  if (out) out->finish(wrong);
  world.close();
  return wrong == 0 ? 0 : 1;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  const std::optional<bench::flags> chosen = bench::parse_flags(argc, argv);
  return chosen ? bench::run(*chosen) : 0;
} catch (const std::invalid_argument& problem) {
  std::fprintf(stderr, "rondo-bench: %s; see rondo-bench --help\n", problem.what());
  return 2;
} catch (const std::exception& problem) {
  std::fprintf(stderr, "rondo-bench: %s\n", problem.what());
  return 1;
}
