// The measurements of scale.py that rondo-bench does not make. Rank 0 prints medians, in microseconds.
//
//   batch      1,000 allreduces of 256 B one by one; the same as one batch
//   overlap    an allreduce of 64 MiB; a computation about as long; both at once. The other ranks sleep instead
//   start      from when the last rank begins to make its communicator until all have a first result; for one host
//   idle       the processor time that rank 0, with all its threads, uses in each second of a 5 s wait
//   compress   an allreduce of 64 MiB: exact, as bfloat16, and as int8 with a residual
#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <ctime>
#include <exception>
#include <rondo/api.hpp>
#include <stdexcept>
#include <string_view>
#include <thread>
#include <vector>

namespace {

double median_time(rondo::communicator& world, int repeats, auto action) {
  std::vector<double> times;
  for (int i = 0; i <= repeats; ++i) {
    world.barrier();
    const auto start = std::chrono::steady_clock::now();
    action();
    const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
    if (i > 0) times.push_back(world.allreduce(elapsed.count(), rondo::max));
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

// The inputs are the ranks' numbers, so their maximum is known however often it is taken.
void require_right(const rondo::communicator& world, const std::vector<float>& data) {
  if (data != std::vector(data.size(), static_cast<float>(world.size() - 1)))
    throw std::runtime_error{"a wrong result"};
}

std::vector<double> time_batch(rondo::communicator& world) {
  std::vector<std::vector<float>> buffers(1000, std::vector(64, static_cast<float>(world.rank())));
  const double fused = median_time(world, 201, [&] {
    auto batch = world.batch();
    for (std::vector<float>& one : buffers) batch.allreduce(one, rondo::max);
    batch.run();
  });
  for (const std::vector<float>& one : buffers) require_right(world, one);
  const double separate = median_time(world, 51, [&] {
    for (std::vector<float>& one : buffers) world.allreduce(one, rondo::max);
  });
  return {separate, fused};
}

void compute(double steps) {
  volatile std::uint64_t result = 1;
  std::uint64_t x = result;
  for (auto left = static_cast<std::uint64_t>(steps); left > 0; --left) x = (x ^ (x >> 29)) * 0x9e3779b97f4a7c15;
  result = x;
}

std::vector<double> time_overlap(rondo::communicator& world) {
  std::vector data(16 << 20, static_cast<float>(world.rank()));
  const double mine = world.rank() == 0 ? 1 : 0;
  const double alone = median_time(world, 5, [&] { world.allreduce(data, rondo::max); });
  const double steps = mine * 1e8 * alone / median_time(world, 3, [&] { compute(mine * 1e8); });
  const double computing = median_time(world, 5, [&] { compute(steps); });
  const double both = median_time(world, 5, [&] {
    const rondo::request r = world.async().allreduce(data, rondo::max);
    if (world.rank() == 0) {
      compute(steps);
    } else {
      std::this_thread::sleep_for(std::chrono::duration<double, std::micro>{computing});
    }
    r.wait();
  });
  require_right(world, data);
  return {alone, computing, both};
}

std::vector<double> time_compression(rondo::communicator& world) {
  const std::vector in(16 << 20, static_cast<float>(world.rank()));
  std::vector<float> out(in.size());
  std::vector<float> residual(in.size());
  std::vector<double> times;
  for (const rondo::codec how : {rondo::codec::none, rondo::codec::bfloat16, rondo::codec::int8}) {
    const auto calls = how == rondo::codec::int8 ? world.compressed(how, residual) : world.compressed(how);
    times.push_back(median_time(world, 7, [&] { calls.allreduce(in, out, rondo::avg); }));
    const float mean = static_cast<float>(world.size() - 1) / 2;
    if (std::ranges::any_of(out, [&](float x) { return std::abs(x - mean) > mean / 100; }))
      throw std::runtime_error{"a wrong result"};
  }
  return times;
}

std::vector<double> time_idling(rondo::communicator& world) {
  const std::clock_t before = std::clock();
  if (world.rank() == world.size() - 1) std::this_thread::sleep_for(std::chrono::seconds{5});
  world.barrier();
  return {static_cast<double>(std::clock() - before) * 1e6 / CLOCKS_PER_SEC / 5};
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view what = argc == 2 ? argv[1] : "";
  if (what != "batch" && what != "overlap" && what != "start" && what != "idle" && what != "compress")
    throw std::invalid_argument{"say batch, overlap, start, idle or compress"};
  const auto now = [] {
    return std::chrono::duration<double, std::micro>{std::chrono::steady_clock::now().time_since_epoch()}.count();
  };
  std::array<double, 2> moments{now(), 0};
  rondo::communicator world;
  std::vector data(1024, static_cast<float>(world.rank()));
  world.allreduce(data, rondo::max);
  moments[1] = now();
  require_right(world, data);
  world.allreduce(moments, rondo::max);
  for (const double time : what == "batch"     ? time_batch(world)
                           : what == "overlap" ? time_overlap(world)
                           : what == "idle"    ? time_idling(world)
                           : what == "start"   ? std::vector{moments[1] - moments[0]}
                                               : time_compression(world))
    if (world.rank() == 0) std::printf("%.1f\n", time);
  world.close();
} catch (const std::exception& error) {
  std::fprintf(stderr, "scale-probe: %s\n", error.what());
  return 1;
}
