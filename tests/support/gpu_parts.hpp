// Plays cases of accumulators on a GPU rank, or on a CPU rank among those.
#pragma once

#include "support/gpu.hpp"
#include "support/shared_parts.hpp"

namespace test {

// Adding may allocate, which can wait for the kernels of other ranks that are threads. So all add before any launches.
inline void await_all_parts(auto& world) { std::ignore = world.allreduce(0); }

// Each part is a launch, for which a sanitizer's emulator starts hundreds of threads. So it gets only the first cases.
inline std::vector<parts_case> gpu_parts_cases(int ranks, std::size_t long_count) {
  constexpr std::ptrdiff_t first_few = 5;
  if (thinning(1) == 1) return parts_cases(ranks, long_count);
  const std::vector all = parts_cases(ranks, std::min<std::size_t>(long_count, 3001));
  return {all.begin(), all.begin() + first_few};
}

// Each case takes the next mode, and all reuse one accumulator.
inline void play_parts(rondo::gpu_communicator& world, gpu_place& place, std::span<const parts_case> cases) {
  rondo::dynamic::accumulator mine{0, 1};
  for (std::size_t index = 0; index < cases.size(); ++index) {
    const parts_case& each = cases[index];
    const auto type = static_cast<rondo::dynamic::type>(each.type);
    const auto op = static_cast<rondo::dynamic::op>(each.op);
    place.forget();
    mine.reset(each.range_of(world.rank()).first, each.total);
    for (const oracle::bytes& part : each.parts_of(world.rank())) {
      const rondo::dynamic::const_span on_gpu{place.put(part).data(), each.count, type};
      if (index % 2 == 0) mine.add<rondo::device::gpu>(on_gpu);
      if (index % 2 == 1) mine.add<rondo::device::gpu>(on_gpu, place.stream());
    }
    const std::span result = place.filled(each.expected.size(), std::byte{});
    const rondo::dynamic::span out{result.data(), each.count, type};
    await_all_parts(world);
    if (index % 4 == 0) world.allreduce(mine, out, op);
    if (index % 4 == 1) world.on(place.stream()).allreduce(mine, out, op);
    if (index % 4 == 2) world.async().allreduce(mine, out, op).wait();
    if (index % 4 == 3) {
      auto batch = world.on(place.stream()).batch();
      batch.allreduce(mine, out, op);
      batch.run();
    }
    world.synchronize(place.stream());
    expect(each.is_result(place.get(result)), text("the oracle's bits in case ", index));
  }
}

// The cases' elements must be floats.
inline void play_parts(rondo::communicator& world, std::span<const parts_case> cases) {
  for (const parts_case& each : cases) {
    rondo::accumulator<float> mine{each.range_of(world.rank()).first, each.total};
    for (const oracle::bytes& part : each.parts_of(world.rank()))
      mine.add(std::span{reinterpret_cast<const float*>(part.data()), each.count});
    std::vector<float> out(each.count);
    await_all_parts(world);
    if (each.op == oracle::op::sum) world.allreduce(mine, out);
    if (each.op == oracle::op::avg) world.allreduce(mine, out, rondo::avg);
    expect(each.is_result(std::as_bytes(std::span{out})), "the oracle's bits on a CPU rank");
  }
}

}  // namespace test
