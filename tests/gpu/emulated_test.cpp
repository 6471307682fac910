// Hardware that only the emulator can provide: other warp sizes, and many GPUs.
#include <unistd.h>

#include <barrier>
#include <csignal>
#include <random>

#include "support/call_series.hpp"
#include "support/gpu.hpp"

namespace test {
namespace {

// It reads and writes the emulator's device memory, as an adapter with GPUDirect does.
class tcp_for_gpus : public rondo::transport::tcp {
 public:
  using tcp::tcp;

  static std::optional<std::uint64_t> takes_device_memory(const rondo::transport::transfer& /*sample*/) { return 1; }
  void send(rondo::transport::transfer& item) { tcp::send(mapped(item)); }
  void receive(rondo::transport::transfer& item) { tcp::receive(mapped(item)); }

 private:
  static rondo::transport::transfer& mapped(rondo::transport::transfer& item) {
    if (!item.where.on_host()) item.data = static_cast<std::byte*>(emulator::seen_by_driver(item.data));
    return item;
  }
};

}  // namespace

TEST_CASE("waves of 64 give the oracle's bits on five GPUs", "[wide]") {
  const emulation wide{[](emulator::settings& s) { s.wave = 64, s.devices = 4; }};
  play_on_gpus(as::threads, 5, {}, "waves of 64");
}

TEST_CASE("GPUs that are processes get the oracle's bits, with peer memory or without", "[processes][wide]") {
  play_on_gpus(as::processes, 2, {}, "over peer memory");
  const emulation apart{[](emulator::settings& s) { s.opens_handles = false; }};
  play_on_gpus(as::processes, 2, {.log = "off"}, "because rank 0 cannot use the GPU memory of rank 1");
}

TEST_CASE("6 to 17 GPUs fold in the canonical order", "[wide]") {
  std::mt19937_64 random{seed()};
  for (const std::size_t size : {6U, 7U, 8U, 9U, 13U, 16U, 17U}) {
    std::vector<call_case> cases;
    for (const call kind : {call::allreduce, call::scan, call::reduce_scatterv, call::broadcast})
      for (const std::size_t count : {37U, kind == call::reduce_scatterv ? 999U : 70'001U})
        cases.emplace_back(kind, combination_of(oracle::type::bf16, oracle::op::avg), count, size, 5, random);
    expect_all(run_gpus(as::threads, static_cast<int>(size), {}, [&](rondo::gpu_communicator& world, gpu_place& place) {
      expect(says_of_itself(world, size <= 16 ? "over peer memory" : "more than 16 ranks"));
      std::mt19937_64 own{static_cast<std::size_t>(world.rank())};
      for (const call_case& s : cases) {
        call_buffers buffers{s, world.rank(), own, place};
        buffers.perform(world);
        buffers.verify("blocking", place);
      }
    }));
  }
}

// These three are short, because the sabotage check runs them for each barrier, release and acquire that it takes out.
TEST_CASE("the kernels need each of their barriers, releases and acquires between islands") {
  const emulation two_islands{[](emulator::settings& s) {
    s.devices = 4;
    s.island = 2;
  }};
  expect_all(run_gpus(as::threads, 4, {.log = "off"}, [](rondo::gpu_communicator& world, gpu_place& place) {
    for (const std::size_t count : {3U, 100'000U}) {
      const auto data = place.filled(count, world.rank() + 1);
      world.on(place.stream()).allreduce(data);
      world.allreduce(data);
      expect(place.holds(data, 40));
    }
  }));
}

TEST_CASE("the kernels need each of their barriers, releases and acquires with GPUDirect and zero copy") {
  expect_all(run_job(as::threads, 2, [](const rondo::job& job) {
    gpu_place place{job.rank()};
    const auto source = place.filled(1000, job.rank());
    const auto data = place.filled(1000, -1);
    rondo::basic_communicator<tcp_for_gpus, rondo::device::gpu> world{job};
    copy_by_kernel(data, source, place.stream());
    job.rank() == 1 ? world.on(place.stream()).send(data, 0) : world.on(place.stream()).recv(data, 1);
    world.synchronize(place.stream());
    expect(place.holds(data, 1));
  }));
  expect_all(run_gpus(as::threads, 2, {}, use_allocated_arrays));
}

TEST_CASE("the kernels need each of their barriers, releases and acquires on one island") {
  expect_all(run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    for (const std::size_t count : {3U, 5000U, 900'000U}) {
      const auto data = place.filled(count, world.rank() + 1);
      world.allreduce(data);
      world.async().allreduce(data).wait();
      expect(*static_cast<const int*>(emulator::seen_by_driver(&data.back())) == 6, "when its request ends");
      world.on(place.stream()).allreduce(data);
      std::ignore = world.allreduce(0);
      const auto* const seen = static_cast<const int*>(emulator::seen_by_driver(data.data()));
      expect(std::all_of(seen, seen + count, [](int sum) { return sum == 12; }), "when the host takes it for done");
      expect(place.holds(data, 12));
    }
  }));

  // A kernel unpacks these after the collective's own kernel has ended. Rank 1 is late, so that this happens after rank
  // 0's last call to the runtime, which would order the two. The buffers keep all of that kernel's threads busy, since
  // ThreadSanitizer remembers only the last few threads that have ended.
  std::barrier enqueued{2};
  expect_all(run_gpus(as::threads, 2, {}, [&](rondo::gpu_communicator& world, gpu_place& place) {
    const std::array fused{place.filled(4000, 1), place.filled(4000, 1)};
    auto batch = world.async().batch();
    for (const std::span<int> data : fused) batch.allreduce(data);
    if (world.rank() == 1) enqueued.arrive_and_wait();
    const rondo::request pending = batch.run();
    if (world.rank() == 0) enqueued.arrive_and_wait();
    wait_until([&] { return pending.test(); });
    const auto* const seen = static_cast<const int*>(emulator::seen_by_driver(fused[1].data()));
    expect(std::count(seen, seen + 4000, 2) == 4000, "when a batch's request ends");
  }));
}

TEST_CASE("the device is the option's, else the thread's, and a buffer on another is refused") {
  expect_all(run_job(as::threads, 2, [](const rondo::job& job) {
    gpu_place place{1 - job.rank()};
    const auto data = place.filled(5, 1);
    rondo::gpu_communicator world{job};
    expect(says_of_itself(world, text("device: emulated ", 1 - job.rank())));
    rondo::gpu_communicator other{job, {.device = job.rank()}};
    expect(says_of_itself(other, text("device: emulated ", job.rank())));
    expect(mentions(error_from([&] { other.allreduce(data); }), text("is on GPU ", 1 - job.rank())));
    other.barrier();
    expect(vendor::current_device() == 1 - job.rank());
    const rondo::detail::gpu::device_guard elsewhere{gpu_runtime(), job.rank()};
    world.allreduce(data);
  }));
  expect(mentions(error_from([] { const rondo::gpu_communicator world{{.device = 2}}; }), "sees GPUs 0 to 1"));
}

TEST_CASE("the emulator's device memory faults when the host touches it", "[processes][wide]") {
  const auto endings = run_job(as::processes, 1, [](const rondo::job& /*job*/) {
    std::ignore = std::signal(SIGSEGV, [](int /*signal*/) { ::_exit(0); });
    gpu_place place;
    expect(*static_cast<volatile int*>(place.filled(1, 1).data()) == 1);
  });
  expect_ending(endings[0], "vanished");
}

}  // namespace test
