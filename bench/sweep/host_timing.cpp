#include "host_timing.hpp"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <vector>

#include "statistics.hpp"

namespace bench {
namespace {

std::optional<std::uint64_t> check_on_host(rondo::communicator& world, const flags& config, const call& c,
                                           std::byte* in, std::byte* out, auto run, bool receives = true) {
  if (config.checks == 0) return std::nullopt;
  std::uint64_t wrong = 0;
  for (int seed = 1; seed <= config.checks; ++seed) {
    std::ranges::fill(c.output(out), std::byte{0xff});
    repeat_pattern(c.input(in), c.input_pattern(seed));
    run();
    if (receives) wrong += c.count_wrong(c.output(out).data(), seed);
  }
  return world.allreduce(wrong);
}

// A fixed amount of arithmetic in registers. A loop that watched the clock would not notice when rondo's background
// thread takes the core from it, and would count that time as overlap. It is not inlined, since copies of
// the loop would differ in speed.
[[gnu::noinline]] void compute(std::uint64_t steps) {
  std::uint64_t state = steps;
  for (std::uint64_t i = 0; i < steps; ++i) {
    state = (state * state) + 1;
    asm volatile("" : "+r"(state));
  }
}

double steps_per_microsecond() {
  constexpr std::uint64_t steps = 100'000;
  double best = 0;
  for (int trial = 0; trial < 5; ++trial) best = std::max(best, steps / microseconds_of([] { compute(steps); }));
  return best;
}

// The mean time of `body` on this rank, with each run after a barrier.
double mean_after_barriers(rondo::communicator& world, const flags& config, auto body) {
  double total = 0;
  for (int i = -config.warm_ups; i < config.iterations; ++i) {
    line_up(world);
    const double time = microseconds_of(body);
    if (i >= 0) total += time;
  }
  return total / config.iterations;
}

}  // namespace

measurement time_messages(rondo::communicator& world, const flags& config, const call& c, std::byte* in,
                          std::byte* out) {
  const rondo::dynamic::const_span source{in, c.count(), c.work().element};
  const rondo::dynamic::span target{out, c.count(), c.work().element};
  const two_rank_test test = c.kind().test;
  const int peer = 1 - world.rank();
  const bool sends = test != two_rank_test::bandwidth || world.rank() == 0;
  const bool receives = test != two_rank_test::bandwidth || world.rank() == 1;

  const auto round_trip = [&] {
    if (world.rank() == 1) world.recv(target, peer);
    world.send(source, peer);
    if (world.rank() == 0) world.recv(target, peer);
  };
  std::vector<rondo::request> pending;
  const auto window = [&] {
    for (int i = 0; receives && i < config.window; ++i) pending.push_back(world.async().recv(target, peer));
    for (int i = 0; sends && i < config.window; ++i) pending.push_back(world.async().send(source, peer));
    for (const rondo::request& each : pending) each.wait();
    pending.clear();
    // A send may end before its message has arrived, so the sender waits for the receiver's word.
    std::array<char, 1> acknowledgement{};
    if (!sends) world.send(acknowledgement, peer);
    if (!receives) world.recv(acknowledgement, peer);
  };
  const auto iterate = [&](int iterations) {
    for (int i = 0; i < iterations; ++i) {
      if (test == two_rank_test::pingpong) {
        round_trip();
      } else {
        window();
      }
    }
  };

  repeat_pattern(c.input(in), c.input_pattern(0));
  iterate(config.warm_ups);
  line_up(world);
  const int messages =
      (test == two_rank_test::pingpong ? 1 : config.window) * (test == two_rank_test::bandwidth ? 1 : 2);
  const double mine = microseconds_of([&] { iterate(config.iterations); }) / config.iterations / messages;
  measurement m{.over_ranks = spread_of(world, mine)};
  m.microseconds = m.over_ranks.mean;
  m.wrong = check_on_host(world, config, c, in, out, [&] { iterate(1); }, receives);
  return m;
}

measurement time_overlap(rondo::communicator& world, const flags& config, const call& c, std::byte* in,
                         std::byte* out) {
  const auto start = [&] { return c.run_once(world.async(), in, out, std::memcpy); };
  repeat_pattern(c.input(in), c.input_pattern(0));
  const double alone = world.allreduce(mean_after_barriers(world, config, [&] { start().wait(); }), rondo::avg);

  const auto steps = static_cast<std::uint64_t>(alone * steps_per_microsecond() / (config.test_calls + 1));
  const auto computation = [&](auto between_pieces) {
    for (int i = 0; i < config.test_calls; ++i) {
      compute(steps);
      between_pieces();
    }
    compute(steps);
  };
  const auto both = [&] {
    rondo::request pending = start();
    computation([&] { std::ignore = pending.test(); });
    pending.wait();
  };
  const double computing = world.allreduce(mean_after_barriers(world, config, [&] { computation([] {}); }), rondo::avg);
  measurement m{.microseconds = alone, .over_ranks = spread_of(world, mean_after_barriers(world, config, both))};
  const double exposed = m.over_ranks.mean - computing;
  m.overlap = overlap_times{computing, m.over_ranks.mean, std::clamp(100 * (1 - (exposed / alone)), 0.0, 100.0)};
  m.wrong = check_on_host(world, config, c, in, out, both);
  return m;
}

}  // namespace bench
