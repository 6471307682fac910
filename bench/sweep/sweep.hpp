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
    if (world.rank() == 0) out.emplace(chosen_, world.size(), rank_.describe(), rank_.rival());
    const int first_root = chosen_.root.value_or(0);
    const int last_root = chosen_.collective->rooted ? chosen_.root.value_or(world.size() - 1) : first_root;
    std::uint64_t wrong = 0;
    for (const workload& w : choose_workloads(chosen_))
      for (int root = first_root; root <= last_root; ++root)
        for (std::uint64_t size = chosen_.first_bytes; size <= chosen_.last_bytes; size = chosen_.next(size)) {
          const row r = measure(w, size, root);
          wrong += r.results[0].wrong.value_or(0) + r.results[1].wrong.value_or(0);
          if (out) out->add(r);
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
    if (rank_.has_rival(c)) r.rival = {.microseconds = time(c, size, true), .wrong = check(c, true)};
    for (measurement& m : r.results) {
      m = {.microseconds = time(c, size, false), .wrong = check(c, false)};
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

  double time(const call& c, std::size_t size, bool rival) {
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
    const double mine = elapsed.count() / chosen_.iterations / chosen_.calls_per_iteration;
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
