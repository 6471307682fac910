// Hardware that only the emulator can provide: other warp sizes, and many GPUs.
#include <unistd.h>

#include <csignal>
#include <random>

#include "support/call_series.hpp"
#include "support/gpu.hpp"
#include "support/hosts.hpp"

namespace test {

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

TEST_CASE("CPU and GPU ranks on two hosts get the oracle's bits", "[hosts]") {
  const call_series calls{4};
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    expect_all(run_job(as::processes, 4, [&](const rondo::job& local) {
      hosts.join(local.rank() / 2);
      const rondo::job job = rondo::job::at("10.1.0.1:29400", local.rank(), 4);
      const rondo::options options{.secret = "test"};
      if (job.rank() == 1) {
        rondo::communicator world{job, options};
        return calls.play(world);
      }
      be_gpu_rank(job, options, [&](rondo::gpu_communicator& world, gpu_place& place) {
        expect(says_of_itself(world, "hosts: 2"));
        calls.play(world, place);
      });
    }));
  });
}

// This test is short, because the sabotage check runs it once for each barrier, release and acquire that it takes out.
TEST_CASE("the kernels need each of their barriers, releases and acquires") {
  for (const rondo::options& path : {over_peer_memory, through_the_host})
    expect_all(run_gpus(as::threads, 2, path, [](rondo::gpu_communicator& world, gpu_place& place) {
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

      // A kernel unpacks these after the collective's own kernel has ended.
      const std::array fused{place.filled(3, 1), place.filled(3, 1)};
      auto batch = world.async().batch();
      for (const std::span<int> data : fused) batch.allreduce(data);
      batch.run().wait();
      expect(*static_cast<const int*>(emulator::seen_by_driver(fused[1].data())) == 2, "when a batch's request ends");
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
