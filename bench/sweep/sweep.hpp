// Timing and checking a collective over a range of sizes, on any device.
// The template parameter `Rank` stands for the device. It has:
//   world            the communicator
//   memory           2 * buffer_bytes(config) bytes on the device
//   write, read      access to that memory from the host
//   run, finish      start a call, and wait for all that were started
//   has_baseline     whether `run` can give a call to NCCL or RCCL instead
#pragma once

#include <algorithm>
#include <concepts>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "call.hpp"
#include "flags.hpp"
#include "host_timing.hpp"
#include "output.hpp"
#include "report.hpp"
#include "statistics.hpp"
#include "workloads.hpp"

namespace bench {

// The size of the region for inputs. The region for outputs is as large.
inline std::size_t buffer_bytes(const flags& config) {
  return ((config.last_bytes * config.shares_in_size) + 63) / 64 * 64;
}

// Returns the exit status. gpu.cpp defines it in a build with GPUs, and no_gpu.cpp in one without.
int sweep_gpu(const rondo::job& job, const rondo::options& options, const flags& config);

template <class Rank>
class sweep {
 public:
  sweep(Rank& rank, const flags& config)
      : rank_{rank}, config_{config}, buffer_bytes_{buffer_bytes(config)}, in_{rank.memory} {}

  int run() {
    auto& world = rank_.world;
    std::optional<report> out;
    if (world.rank() == 0) out.emplace(results{config_, world.size(), rank_.describe(), rank_.baseline()});
    const int first_root = config_.root.value_or(0);
    const int last_root = config_.collective->rooted ? config_.root.value_or(world.size() - 1) : first_root;
    std::uint64_t wrong = 0;
    const std::vector<workload> workloads = choose_workloads(config_);
    const std::vector<std::uint64_t> sizes = config_.sizes();
    progress meter{workloads.size() * static_cast<std::size_t>(last_root - first_root + 1) * sizes.size()};
    for (const workload& w : workloads)
      for (int root = first_root; root <= last_root; ++root)
        for (const std::uint64_t size : sizes) {
          const row r = measure(w, size * config_.shares_in_size, root);
          for (const std::optional<measurement>& m : r.results) wrong += m ? m->wrong.value_or(0) : 0;
          if (out) {
            out->add(r);
            meter.advance();
          }
        }
    if (out) out->finish(wrong);
    world.close();
    return wrong == 0 ? 0 : 1;
  }

 private:
  row measure(const workload& w, std::uint64_t size, int root) {
    const collective_kind& kind = *config_.collective;
    call c{
        rank_.world.rank(), rank_.world.size(), kind, w, size / w.element_size, root, config_.letters == dialect::osu};
    row r{c.bytes(), c.count(), w.type, kind.reduces ? w.op : "none", kind.rooted ? root : -1, {}, {}};
    c.tensor_lengths = config_.gradients;
    c.batched = config_.batched;
    if (config_.has_osu_table()) {
      c.in_place = kind.id == collective::broadcast;  // MPI's has one buffer
      r.results.at(c.in_place ? 1 : 0) = take(c, size, false);
      return r;
    }
    if (c.tensor_lengths.empty() && rank_.has_baseline(c)) r.baseline = take(c, size, true);
    for (std::optional<measurement>& m : r.results) {
      m = take(c, size, false);
      c.in_place = true;
    }
    return r;
  }

  measurement take(const call& c, std::size_t size, bool baseline) {
    if constexpr (std::same_as<decltype(rank_.world), rondo::communicator>) {
      if (config_.has_two_ranks()) return time_messages(rank_.world, config_, c, in_, second_buffer(c));
      if (config_.overlaps) return time_overlap(rank_.world, config_, c, in_, second_buffer(c));
    }
    measurement m =
        config_.mode == timing::back_to_back ? time_back_to_back(c, size, baseline) : time_singly(c, baseline);
    m.wrong = check(c, baseline);
    return m;
  }

  [[nodiscard]] std::byte* second_buffer(const call& c) const { return c.in_place ? in_ : in_ + buffer_bytes_; }

  void tile(std::span<std::byte> buffer, const pattern& unit) {
    rank_.write(buffer, [&](std::span<std::byte> host_view) { repeat_pattern(host_view, unit); });
  }

  measurement time_back_to_back(const call& c, std::size_t size, bool baseline) {
    auto& world = rank_.world;
    const std::size_t stride = std::max<std::size_t>((size + 63) / 64 * 64, 64);
    const auto calls = static_cast<std::size_t>(config_.calls_per_iteration);
    const auto max_calls = calls * static_cast<std::size_t>(std::max(config_.iterations, config_.warm_ups));
    const std::size_t slots = std::min(buffer_bytes_ / stride, max_calls);
    tile({in_, slots * stride}, c.input_pattern(0));
    const auto iterate = [&](int iterations) {
      std::size_t slot = 0;
      for (int i = 0; i < iterations; ++i) {
        for (std::size_t k = 0; k < calls; ++k) {
          rank_.run(c, in_ + (slot * stride), second_buffer(c) + (slot * stride), baseline);
          slot = slot + 1 < slots ? slot + 1 : 0;
        }
        if (config_.barrier_between) {
          rank_.finish();
          world.barrier();
        }
      }
      rank_.finish();
    };
    iterate(config_.warm_ups);
    line_up(world);
    const double mine =
        microseconds_of([&] { iterate(config_.iterations); }) / config_.iterations / config_.calls_per_iteration;
    return {.microseconds = over_ranks(mine), .over_ranks = spread_of(world, mine)};
  }

  measurement time_singly(const call& c, bool baseline) {
    const bool fresh = config_.mode == timing::fresh;
    const pattern unit = c.input_pattern(0);
    std::vector<double> times;
    for (int i = -config_.warm_ups; i < config_.iterations; ++i) {
      if (fresh || i == -config_.warm_ups) tile(c.input(in_), unit);
      line_up(rank_.world);
      const double elapsed = microseconds_of([&] {
        rank_.run(c, in_, second_buffer(c), baseline);
        rank_.finish();
      });
      if (i >= 0) times.push_back(elapsed);
      if (fresh) read_each_line(c.output(second_buffer(c)));
    }
    const spread means = spread_of(rank_.world, std::accumulate(times.begin(), times.end(), 0.0) / config_.iterations);
    for (double& each : times) each = over_ranks(each);
    std::sort(times.begin(), times.end());  // NOLINT(modernize-use-ranges): hipcc 5 cannot compile that one
    const auto percentile = [&](std::size_t p) { return times[(((times.size() * p) + 99) / 100) - 1]; };
    return {.microseconds = percentile(50), .p99 = percentile(99), .over_ranks = means};
  }

  void read_each_line(std::span<std::byte> buffer) {
    const volatile std::byte* const host_view = rank_.read(buffer);
    for (std::size_t at = 0; at < buffer.size(); at += 64) std::ignore = host_view[at] == std::byte{};
  }

  double over_ranks(double mine) {
    auto& world = rank_.world;
    switch (config_.average) {
      case averaging::rank_zero: return mine;
      case averaging::min: return world.allreduce(mine, rondo::min);
      case averaging::max: return world.allreduce(mine, rondo::max);
      default: return world.allreduce(mine, rondo::avg);
    }
  }

  std::optional<std::uint64_t> check(const call& c, bool baseline) {
    if (config_.checks == 0) return std::nullopt;
    std::uint64_t wrong = 0;
    for (int seed = 1; seed <= config_.checks; ++seed) {
      tile(c.output(second_buffer(c)), pattern(4096, std::byte{0xff}));
      tile(c.input(in_), c.input_pattern(seed));
      rank_.run(c, in_, second_buffer(c), baseline);
      rank_.finish();
      wrong += c.count_wrong(rank_.read(c.output(second_buffer(c))), seed);
    }
    return rank_.world.allreduce(wrong);
  }

  Rank& rank_;
  const flags& config_;
  std::size_t buffer_bytes_;
  std::byte* in_;
};

}  // namespace bench
