// The communicator's `sum` and `dot`, each beside the plain way: a SIMD loop in any order, as a BLAS has, and then an
// allreduce of one number.
#include <benchmark/benchmark.h>

#include <chrono>
#include <cstring>
#include <string>
#include <vector>

#include "suites.hpp"

namespace micro {
namespace {

namespace cpu = rondo::detail::cpu;

// Four independent vectors of sums hide the latency of an addition.
template <class T, bool Dot>
struct plain_loop {
  template <class Isa>
  [[gnu::always_inline]] static std::size_t run(T* result, const T* x, const T* y, std::size_t count) {
    constexpr std::size_t width = Isa::width / sizeof(T);
    using vector = cpu::vector_of<T, width>;
    const auto add = [&](vector& sum, std::size_t at) {
      vector term;
      vector factor;
      std::memcpy(&term, x + at, sizeof term);
      std::memcpy(&factor, y + at, sizeof factor);
      sum += Dot ? term * factor : term;
    };
    vector a{};
    vector b{};
    vector c{};
    vector d{};
    std::size_t at = 0;
    for (; at + (4 * width) <= count; at += 4 * width) {
      add(a, at);
      add(b, at + width);
      add(c, at + (2 * width));
      add(d, at + (3 * width));
    }
    const vector all = (a + b) + (c + d);
    T sum = 0;
    for (std::size_t lane = 0; lane < width; ++lane) sum += all[lane];
    for (; at < count; ++at) sum += Dot ? x[at] * y[at] : x[at];
    *result = sum;
    return count;
  }
};

// The slowest rank's time, so that Google Benchmark gives all ranks the same number of iterations.
double seconds_for(rondo::communicator& world, benchmark::IterationCount iterations, auto call) {
  benchmark::DoNotOptimize(call());
  const auto start = std::chrono::steady_clock::now();
  for (benchmark::IterationCount i = 0; i < iterations; ++i) benchmark::DoNotOptimize(call());
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  return world.allreduce(taken.count(), rondo::max);
}

template <class T, bool Dot>
void compare(rondo::communicator& world, benchmark::State& state) {
  const auto count = static_cast<std::size_t>(state.range(0));
  const std::size_t first = count * static_cast<std::size_t>(world.rank());
  const std::size_t total = count * static_cast<std::size_t>(world.size());
  const std::vector<T> x(count, T{1});
  const std::vector<T> y(count, T{1});
  while (state.KeepRunningBatch(state.max_iterations)) {
    const double plain = seconds_for(world, state.max_iterations, [&] {
      T own = 0;
      cpu::run_on<plain_loop<T, Dot>>(cpu::best_isa(), &own, x.data(), y.data(), count);
      return world.allreduce(own);
    });
    const double canonical = seconds_for(
        world, state.max_iterations, [&] { return Dot ? world.dot(x, y, first, total) : world.sum(x, first, total); });
    state.SetIterationTime(canonical);
    state.counters["ratio"] = canonical / plain;
  }
}

// The lengths are no powers of two, which would be the quickest.
template <class T, bool Dot>
void add(const std::string& name, rondo::communicator& world) {
  benchmark::RegisterBenchmark(name.c_str(), [&world](benchmark::State& state) { compare<T, Dot>(world, state); })
      ->UseManualTime()
      ->Unit(benchmark::kMicrosecond)
      ->ArgName("elements")
      ->ArgsProduct({{100, 1000, 10'000, 100'000, 1'000'000, 10'000'000}});
}

}  // namespace

void add_array_sums(rondo::communicator& world) {
  add<double, false>("array/sum/double", world);
  add<double, true>("array/dot/double", world);
  add<float, false>("array/sum/float", world);
  add<float, true>("array/dot/float", world);
}

}  // namespace micro
