// Timing and checking a collective over a range of sizes, on any device.
//
// A `Rank` has a communicator `world`, and `memory` with room for `2 * room_of(flags)` bytes. It `write`s and `read`s
// that memory, `run`s a call, which may return early, and `finish`es those. If it `has_rival` for a call, `run` can
// give the call to that library instead.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstring>
#include <optional>
#include <span>
#include <vector>

#include "call.hpp"
#include "flags.hpp"
#include "output.hpp"
#include "report.hpp"
#include "workloads.hpp"

namespace bench {

// For inputs, and as much again for outputs.
inline std::size_t room_of(const flags& chosen) { return (chosen.last_bytes + 63) / 64 * 64; }

// Each returns the exit status. There is one `sweep_gpu` for a build with GPUs, and one for a build without.
int sweep_cpu(const rondo::job& job, const rondo::options& options, const flags& chosen);
int sweep_gpu(const rondo::job& job, const rondo::options& options, const flags& chosen);

template <class Rank>
class sweep {
 public:
  sweep(Rank& rank, const flags& chosen) : rank_{rank}, chosen_{chosen}, room_{room_of(chosen)}, in_{rank.memory} {}

  int run() {
    auto& world = rank_.world;
    std::optional<report> out;
    if (world.rank() == 0) out.emplace(results{chosen_, world.size(), rank_.describe(), rank_.rival()});
    const int first_root = chosen_.root.value_or(0);
    const int last_root = chosen_.collective->rooted ? chosen_.root.value_or(world.size() - 1) : first_root;
    std::uint64_t wrong = 0;
    const std::vector<workload> workloads = choose_workloads(chosen_);
    const std::vector<std::uint64_t> sizes = chosen_.sizes();
    progress so_far{workloads.size() * static_cast<std::size_t>(last_root - first_root + 1) * sizes.size()};
    for (const workload& w : workloads)
      for (int root = first_root; root <= last_root; ++root)
        for (const std::uint64_t size : sizes) {
          const row r = measure(w, size, root);
          wrong += r.results[0].wrong.value_or(0) + r.results[1].wrong.value_or(0);
          if (out) out->add(r), so_far.advance();
        }
    if (out) out->finish(wrong);
    world.close();
    return wrong == 0 ? 0 : 1;
  }

 private:
  row measure(const workload& w, std::uint64_t size, int root) {
    const collective_kind& kind = *chosen_.collective;
    call c{rank_.world.rank(), rank_.world.size(), kind, w, size / w.element_size, root};
    row r{c.bytes(), c.count(), w.type, kind.reduces ? w.op : "none", kind.rooted ? root : -1, {}, {}};
    c.pieces = chosen_.gradients;
    c.batched = chosen_.batched;
    const auto take = [&](bool rival) {
      measurement m = chosen_.mode == timing::back_to_back ? time_back_to_back(c, size, rival) : time_singly(c, rival);
      m.wrong = check(c, rival);
      return m;
    };
    if (c.pieces.empty() && rank_.has_rival(c)) r.rival = take(true);
    for (measurement& m : r.results) {
      m = take(false);
      c.in_place = true;
    }
    return r;
  }

  [[nodiscard]] std::byte* second_buffer(const call& c) const { return c.in_place ? in_ : in_ + room_; }

  void tile(std::span<std::byte> buffer, const pattern& unit) {
    rank_.write(buffer, [&](std::span<std::byte> near) {
      for (std::size_t at = 0; at < near.size(); at += unit.size())
        std::memcpy(&near[at], unit.data(), std::min(unit.size(), near.size() - at));
    });
  }

  measurement time_back_to_back(const call& c, std::size_t size, bool rival) {
    auto& world = rank_.world;
    const std::size_t stride = std::max<std::size_t>((size + 63) / 64 * 64, 64);
    const auto calls = static_cast<std::size_t>(chosen_.calls_per_iteration);
    const auto most_calls = calls * static_cast<std::size_t>(std::max(chosen_.iterations, chosen_.warm_ups));
    const std::size_t places = std::min(room_ / stride, most_calls);
    tile({in_, places * stride}, c.input_pattern(0));
    const auto iterate = [&](int iterations) {
      std::size_t place = 0;
      for (int i = 0; i < iterations; ++i) {
        for (std::size_t k = 0; k < calls; ++k, place = place + 1 < places ? place + 1 : 0)
          rank_.run(c, in_ + (place * stride), second_buffer(c) + (place * stride), rival);
        if (chosen_.barrier_between) rank_.finish(), world.barrier();
      }
      rank_.finish();
    };
    iterate(chosen_.warm_ups);
    world.barrier();
    world.barrier();  // a rank that slept in the first leaves it late
    const auto start = std::chrono::steady_clock::now();
    iterate(chosen_.iterations);
    const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
    return {over_ranks(elapsed.count() / chosen_.iterations / chosen_.calls_per_iteration)};
  }

  measurement time_singly(const call& c, bool rival) {
    const bool fresh = chosen_.mode == timing::fresh;
    const pattern unit = c.input_pattern(0);
    std::vector<double> times;
    for (int i = -chosen_.warm_ups; i < chosen_.iterations; ++i) {
      if (fresh || i == -chosen_.warm_ups) tile(c.input(in_), unit);
      rank_.world.barrier();
      rank_.world.barrier();  // a rank that slept in the first leaves it late
      const auto start = std::chrono::steady_clock::now();
      rank_.run(c, in_, second_buffer(c), rival);
      rank_.finish();
      const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
      if (i >= 0) times.push_back(elapsed.count());
      if (fresh) read_each_line(c.output(second_buffer(c)));
    }
    for (double& each : times) each = over_ranks(each);
    std::sort(times.begin(), times.end());  // NOLINT(modernize-use-ranges): hipcc 5 cannot compile that one
    const auto percentile = [&](std::size_t p) { return times[(((times.size() * p) + 99) / 100) - 1]; };
    return {percentile(50), percentile(99)};
  }

  void read_each_line(std::span<std::byte> buffer) {
    const volatile std::byte* const near = rank_.read(buffer);
    for (std::size_t at = 0; at < buffer.size(); at += 64) std::ignore = near[at] == std::byte{};
  }

  double over_ranks(double mine) {
    auto& world = rank_.world;
    switch (chosen_.average) {
      case averaging::rank_zero: return mine;
      case averaging::min: return world.allreduce(mine, rondo::min);
      case averaging::max: return world.allreduce(mine, rondo::max);
      default: return world.allreduce(mine, rondo::avg);
    }
  }

  std::optional<std::uint64_t> check(const call& c, bool rival) {
    if (chosen_.checks == 0) return std::nullopt;
    std::uint64_t wrong = 0;
    for (int salt = 1; salt <= chosen_.checks; ++salt) {
      tile(c.output(second_buffer(c)), pattern(4096, std::byte{0xff}));
      tile(c.input(in_), c.input_pattern(salt));
      rank_.run(c, in_, second_buffer(c), rival);
      rank_.finish();
      wrong += c.count_wrong(rank_.read(c.output(second_buffer(c))), salt);
    }
    return rank_.world.allreduce(wrong);
  }

  Rank& rank_;
  const flags& chosen_;
  std::size_t room_;
  std::byte* in_;
};

}  // namespace bench
