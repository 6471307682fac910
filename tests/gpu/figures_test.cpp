// Checked runs that also print figures, one to a line, for kit.sh to collect. No test depends on a figure.
#include <unistd.h>

#include <algorithm>
#include <barrier>
#include <cstdio>
#include <future>

#include "support/gpu.hpp"

namespace test {
namespace {

using microseconds = std::chrono::duration<double, std::micro>;

#if defined(ON_THE_EMULATOR)
constexpr int timed_calls = 4, calls_in_a_row = 30;
#else
constexpr int timed_calls = 200, calls_in_a_row = 20'000;
#endif

double time_of(const std::function<void()>& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return microseconds{std::chrono::steady_clock::now() - start}.count();
}

void print_figure(std::string_view name, double time) {
  std::printf("%-60s %10.2f us\n", std::string{name}.c_str(), time);
}

template <class V>
RONDO_KERNEL spin_kernel(RONDO_ARGUMENT rondo::detail::gpu::launch_context args) {
  V::store_relaxed(&args.host->started, 1);
  while (V::load_relaxed(&args.host->halt) == 0) V::pause();
}

template <class V>
RONDO_KERNEL new_kernel(RONDO_ARGUMENT int /*nothing*/) {}

}  // namespace

TEST_CASE("a small allreduce is right on a stream, in a graph and blocking, and takes this long", "[wide]") {
  std::barrier together{2};
  expect_all(run_gpus(as::threads, 2, {}, [&](rondo::gpu_communicator& world, gpu_place& place) {
    const auto in = place.filled(2, 1.0F);
    const auto out = place.filled(2, 0.0F);
    const auto enqueue = [&] {
      for (int call = 0; call < timed_calls; ++call) world.on(place.stream()).allreduce(in, out);
    };
    graph all{place.stream(), enqueue};
    all.prepare();
    const auto measure = [&](std::string_view name, const std::function<void()>& calls) {
      std::array<double, 9> times{};
      vendor::clear(out.data(), out.size_bytes(), place.stream());
      for (double& time : times) {
        world.synchronize(place.stream());
        together.arrive_and_wait();
        time = time_of(calls) / timed_calls;
      }
      world.synchronize(place.stream());
      expect(place.holds(out, 2.0F));
      std::ranges::sort(times);
      const char* const where = rondo::device::gpu::count() == 1 ? "sharing one GPU" : "on two GPUs";
      if (world.rank() == 0) print_figure(text("8 B allreduce, 2 ranks ", where, ": ", name), times[times.size() / 2]);
    };
    measure("enqueue", enqueue);
    measure("on a stream", [&] {
      enqueue();
      place.finish();
    });
    measure("in a graph", [&] {
      all.launch(place.stream());
      place.finish();
    });
    measure("blocking", [&] {
      for (int call = 0; call < timed_calls; ++call) world.allreduce(in, out);
    });
  }));
}

// An odd number of ranks keeps the sum from wrapping to zero, so that one wrong call shows at the end.
TEST_CASE("a long run of calls with few waits between them stays right", "[wide]") {
  for (const unsigned size : {3U, 5U}) {
    std::barrier together{size};
    expect_all(run_gpus(as::threads, static_cast<int>(size), {}, [&](rondo::gpu_communicator& world, gpu_place& place) {
      const std::array buffers{place.filled(3, 1U), place.filled(20'001, 1U)};
      unsigned expected = 1;
      for (int call = 1; call <= calls_in_a_row; ++call) {
        for (const std::span<unsigned> data : buffers) world.on(place.stream()).allreduce(data);
        expected *= size;
        if (call % 100 != 0) continue;

        // A thread that filled its launch queue might block its peers' launches.
        world.synchronize(place.stream());
        together.arrive_and_wait();
      }
      world.synchronize(place.stream());
      for (const std::span<unsigned> data : buffers) expect(place.holds(data, expected));
    }));
  }
}

// On a real GPU these figures check the emulator's rules on which calls wait for a running kernel: such a call takes
// 200 ms.
TEST_CASE("the runtime's calls end beside a kernel that runs for 200 ms, and take this long", "[wide]") {
  namespace gpu = rondo::detail::gpu;
  gpu_place place;
  const auto pinned = gpu_memory().allocate(memory_kind::pinned, sizeof(gpu::host_flags), true);
  const auto from = place.filled(1000, 1);
  const auto to = place.filled(1000, 0);
  copy_by_kernel(to, from, place.stream(1));
  const auto measure = [&](std::string_view name, const std::function<void()>& call) {
    place.finish();
    gpu::host_flags* const flags = std::construct_at(reinterpret_cast<gpu::host_flags*>(pinned.get()));
    gpu_runtime().launch(gpu::kernel_of<vendor>(spin_kernel<vendor>), {1, 1}, place.stream(0),
                         gpu::launch_context{flags, nullptr, 0, false});
    wait_until([&] { return gpu::load_flag(flags->started) != 0; });
    const auto timer = std::async(std::launch::async, [&] {
      std::this_thread::sleep_for(200ms);
      std::atomic_ref{flags->halt}.store(1);
    });
    print_figure(text("beside a running kernel: ", name, ", then a launch"), time_of([&] {
                   call();
                   copy_by_kernel(to, from, place.stream(1));
                   vendor::synchronize(place.stream(1));
                 }));
    timer.wait();
    expect(place.holds(to, 1));
  };
  std::byte* memory = nullptr;
  measure("nothing", [] {});
  for (const auto kind : {memory_kind::ordinary, memory_kind::pinned}) {
    const char* const name = kind == memory_kind::pinned ? "pinned memory" : "device memory";
    measure(text("allocating ", name), [&] { memory = vendor::allocate(kind, 64 << 20); });
    measure(text("freeing ", name), [&] { vendor::release(kind, memory); });
  }
  measure("clearing", [&] { vendor::clear(to.data(), to.size_bytes(), place.stream(1)); });
  measure("copying", [&] { vendor::copy(to.data(), from.data(), to.size_bytes(), place.stream(1)); });
  measure("making a stream", [] { const owned_stream created{vendor::make_stream()}; });
  measure("a kernel's first launch",
          [&] { gpu_runtime().launch(gpu::kernel_of<vendor>(new_kernel<vendor>), {1, 1}, place.stream(1), 0); });
  place.finish();
}

}  // namespace test
