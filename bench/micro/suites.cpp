#include "suites.hpp"

#include <benchmark/benchmark.h>

#include <chrono>
#include <cstring>
#include <rondo/device/cpu.hpp>
#include <rondo/schedule/catalogue.hpp>
#include <span>
#include <string>
#include <vector>

namespace micro {
namespace {

benchmark::internal::Benchmark* add(const std::string& name, auto body) {
  return benchmark::RegisterBenchmark(name.c_str(), body);
}

template <class T>
void add_fold(const std::string& name, auto op) {
  add("fold/" + name,
      [op](benchmark::State& state) {
        const std::size_t count = static_cast<std::size_t>(state.range(1)) / sizeof(T);
        const std::vector<std::vector<T>> inputs(static_cast<std::size_t>(state.range(0)), std::vector<T>(count, T{1}));
        std::vector<T> out(count);
        for ([[maybe_unused]] const auto turn : state) {
          rondo::fold(inputs, out, op);
          benchmark::ClobberMemory();
        }
        state.SetBytesProcessed(state.iterations() * state.range(0) * state.range(1));
      })
      ->ArgNames({"sources", "bytes"})
      ->ArgsProduct({{2, 4, 16}, {256, 8 << 10, 1 << 20}});
}

// The target has another offset in its page than the source, as between a user's buffer and shared memory.
void add_copy(const std::string& name, auto copy) {
  add("copy/" + name,
      [copy](benchmark::State& state) {
        const auto bytes = static_cast<std::size_t>(state.range(0));
        const std::vector<std::byte> from(bytes, std::byte{1});
        std::vector<std::byte> to(bytes + 112);
        for ([[maybe_unused]] const auto turn : state) {
          copy(to.data() + 112, from.data(), bytes);
          benchmark::DoNotOptimize(to.data());
          benchmark::ClobberMemory();
        }
        state.SetBytesProcessed(state.iterations() * state.range(0));
      })
      ->ArgName("bytes")
      ->RangeMultiplier(16)
      ->Range(16, 64 << 20);
}

using rondo::detail::collective;

template <collective Kind>
void add_schedules_of() {
  for (const rondo::detail::schedule_algorithm& how : rondo::detail::schedules_for<Kind>)
    add(rondo::detail::text("schedule/", traits_of(Kind).name, "/", name_of(how.name)),
        [&how](benchmark::State& state) {
          const auto participants = rondo::detail::participant_list::single_ranks(static_cast<int>(state.range(0)));
          for ([[maybe_unused]] const auto turn : state)
            benchmark::DoNotOptimize(how.build({participants, participants.count() / 3, 0, false}));
        })
        ->ArgName("ranks")
        ->Arg(8)
        ->Arg(100)
        ->Arg(4096);
}

struct buffers {
  std::span<float> in, out;
  std::span<float> in_share, out_share;
};

// Google Benchmark chooses the number of iterations from the times that it is given. Every rank gives it the slowest
// rank's time, so all make the same calls.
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

void add_kernels() {
  add_fold<float>("float/sum", rondo::sum);
  add_fold<float>("float/avg", rondo::avg);
  add_fold<float>("float/max", rondo::max);
  add_fold<double>("double/sum", rondo::sum);
  add_fold<rondo::bfloat16>("bfloat16/sum", rondo::sum);
  add_fold<rondo::float16>("float16/sum", rondo::sum);
  add_fold<std::int32_t>("int32/sum", rondo::sum);
  add_copy("cached", rondo::detail::cpu::copy);
  add_copy("streamed", rondo::detail::cpu::copy_nontemporal);
  add_copy("memcpy", [](void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); });
}

void add_schedules() {
  add_schedules_of<collective::allreduce>();
  add_schedules_of<collective::broadcast>();
  add_schedules_of<collective::reduce>();
  add_schedules_of<collective::reduce_scatter>();
  add_schedules_of<collective::allgather>();
  add_schedules_of<collective::alltoall>();
}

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
