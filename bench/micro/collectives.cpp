// The benchmarks COLLECTIVE/bytes, where bytes is the size of the larger buffer. Google Benchmark chooses the number of
// iterations from the times that it is given. Every rank gives it the slowest rank's time, so all make the same calls.
#include <chrono>
#include <vector>

#include "suites.hpp"

namespace micro {
namespace {

struct buffers {
  std::span<float> in, out;
  std::span<float> in_share, out_share;
};

benchmark::internal::Benchmark* add_call(const char* name, rondo::communicator& world, auto call) {
  return add(name,
             [&world, call](benchmark::State& state) {
               const auto ranks = static_cast<std::size_t>(world.size());
               const std::size_t share =
                   std::max<std::size_t>(static_cast<std::size_t>(state.range(0)) / sizeof(float) / ranks, 1);
               std::vector<float> in(share * ranks);
               std::vector<float> out(in.size());
               const buffers all{in, out, std::span{in}.first(share), std::span{out}.first(share)};
               call(all);
               world.barrier();
               while (state.KeepRunningBatch(state.max_iterations)) {
                 const auto start = std::chrono::steady_clock::now();
                 for (benchmark::IterationCount i = 0; i < state.max_iterations; ++i) call(all);
                 const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
                 state.SetIterationTime(world.allreduce(taken.count(), rondo::max));
               }
               if (state.range(0) != 0)
                 state.SetBytesProcessed(state.iterations() * static_cast<std::int64_t>(all.in.size_bytes()));
             })
      ->UseManualTime()
      ->Unit(benchmark::kMicrosecond)
      ->ArgName("bytes");
}

}  // namespace

void add_collectives(rondo::communicator& world) {
  add_call("barrier", world, [&](const buffers& /*b*/) { world.barrier(); })->Arg(0);
  for (auto* const each : {
           add_call("allreduce", world, [&](const buffers& b) { world.allreduce(b.in, b.out); }),
           add_call("broadcast", world, [&](const buffers& b) { world.broadcast(b.out, 0); }),
           add_call("reduce", world, [&](const buffers& b) { world.reduce(b.in, b.out, 0); }),
           add_call("reduce_scatter", world, [&](const buffers& b) { world.reduce_scatter(b.in, b.out_share); }),
           add_call("allgather", world, [&](const buffers& b) { world.allgather(b.in_share, b.out); }),
           add_call("alltoall", world, [&](const buffers& b) { world.alltoall(b.in, b.out); }),
       })
    each->RangeMultiplier(16)->Range(8, 16 << 20);
}

}  // namespace micro
