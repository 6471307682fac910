// Calls on streams, and the rest of a GPU communicator's interface.
#include <atomic>

#include "support/gpu.hpp"

namespace test {

TEST_CASE("a call on a stream returns before its peer has come, and stands between the stream's other work") {
  for (const rondo::options& path : {over_peer_memory, through_the_host}) {
    std::atomic<bool> returned = false;
    expect_all(run_gpus(as::threads, 2, path, [&](rondo::gpu_communicator& world, gpu_place& place) {
      constexpr std::size_t count = 700'001;
      const auto before = place.filled(count, world.rank() + 1);
      const auto data = place.filled(count, 0);
      const auto after = place.filled(count, 0);
      if (world.rank() == 1) wait_until([&] { return returned.load(); });
      copy_by_kernel(data, before, place.stream());
      world.on(place.stream()).allreduce(data);
      copy_by_kernel(after, data, place.stream());
      if (world.rank() == 0) expect(!vendor::finished(place.stream()) && !returned.exchange(true));
      place.finish();
      world.check();
      expect(place.holds(after, 3));
    }));
  }
}

TEST_CASE("collectives take effect in the order issued, across streams") {
  for (const rondo::options& path : {over_peer_memory, through_the_host})
    expect_all(run_gpus(as::threads, 2, path, [](rondo::gpu_communicator& world, gpu_place& place) {
      const auto data = place.filled(50'000, 1);
      for (std::size_t call = 0; call < 10; ++call) world.on(place.stream(call)).allreduce(data);
      world.async().allreduce(data).wait();
      world.on(place.stream()).allreduce(data);
      world.allreduce(data);
      expect(place.holds(data, 1 << 13));
    }));
}

TEST_CASE("a message does not overtake one on a stream") {
  expect_all(run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    const auto first = place.filled(5'000'000, world.rank() == 0 ? 1 : 0);
    const auto second = place.filled(5'000'000, world.rank() == 0 ? 2 : 0);
    if (world.rank() == 1) std::this_thread::sleep_for(300ms);
    world.on(place.stream()).barrier();
    world.rank() == 0 ? world.on(place.stream()).send(first, 1) : world.on(place.stream()).recv(first, 0);
    if (world.rank() == 1) place.finish();
    world.rank() == 0 ? world.send(second, 1) : world.recv(second, 0);
    place.finish();
    expect(place.holds(first, 1) && place.holds(second, 2));
  }));
}

TEST_CASE("a host pointer is refused as a device buffer by every kind of call") {
  expect_all(run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    std::vector<int> on_host(5);
    const auto on_gpu = place.filled(5, 1);
    const std::vector<std::function<void()>> misuses{
        [&] { world.allreduce(on_host); },
        [&] { world.allreduce(on_gpu, on_host); },
        [&] { world.on(place.stream()).allreduce(on_gpu), world.on(place.stream()).broadcast(on_host, 0); },
        [&] { world.async().allreduce(on_host, on_gpu).wait(); },
        [&] { world.batch().scan(on_host, on_gpu); },
        [&] { world.send(on_host, 0); },
        [&] { world.async().recv(on_host, 0).wait(); }};
    for (const auto& misuse : misuses) {
      const rondo::error problem = error_from(misuse);
      expect(problem.code() == errc::invalid_argument && mentions(problem, "is in host memory"), problem.what());
    }
    world.on(place.stream()).allreduce(on_gpu);
    place.finish();
    world.check();
    expect(place.holds(on_gpu, 4));
  }));
}

TEST_CASE("values, allocate and split work on a GPU communicator") {
  expect_all(run_gpus(as::threads, 3, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    expect(world.allreduce(world.rank()) == 3 && world.broadcast(world.rank(), 2) == 2);
    expect(world.allreduce(world.rank() + 1, [](int a, int b) { return (10 * a) + b; }) == 123);
    rondo::shared_array<float> zeros = world.allocate<float>(1000);
    expect(place.holds(std::span{zeros}, 0.0F));
    expect(mentions(error_from([&] { std::ignore = world.allocate<float>(std::size_t{1} << 50); }), "has no room"));

    // One rank frees the memory of its split communicator while another is already waiting for it.
    for (int round = 0; round < 3; ++round) {
      const auto data = place.filled(100, 1);
      {
        rondo::gpu_communicator part = world.split(world.rank() / 2);
        part.allreduce(data);
        if (world.rank() == 0) std::this_thread::sleep_for(50ms);
      }
      world.allreduce(data);
      expect(place.holds(data, 5));
    }
  }));
}

TEST_CASE("a communicator may end as soon as its stream has") {
  for (int round = 0; round < 5; ++round)
    expect_all(run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
      world.on(place.stream()).allreduce(place.filled(5, 1));
      place.finish();
      if (world.rank() == 1) std::this_thread::sleep_for(30ms);
      world.check();
    }));
}

// The variable hides real GPUs, and needs a process that has not looked for any.
TEST_CASE("with no GPU a program can find that out, and a GPU communicator says so on every rank",
          "[processes][anywhere]") {
  const auto endings = run_job(as::processes, 2, [](const rondo::job& job) {
    const variable hidden{"CUDA_VISIBLE_DEVICES", "-1"};
#if defined(ON_THE_EMULATOR)
    emulator::config().devices = 0;
#endif
    expect(rondo::device::gpu::count() == 0);
    if (job.rank() == 0) return rondo::communicator{job}.barrier();
    const rondo::gpu_communicator world{job};
  });
  for (const ending& e : endings) expect_ending(e, "device", {"GPU or driver", "count()"});
}

TEST_CASE("a prepared batch of displaced shares and messages runs on a stream again and again") {
  expect_all(run_gpus(as::threads, 2, GENERATE(over_peer_memory, through_the_host),
                      [](rondo::gpu_communicator& world, gpu_place& place) {
                        const int r = world.rank();
                        const std::span mine = place.filled(r == 0 ? 1U : 2U, r + 1);
                        const std::span all = place.filled(5, -1);
                        const std::span at_root = place.filled(3, -1);
                        const std::span arrived = place.filled(r == 0 ? 2U : 1U, -1);
                        auto batch = world.on(place.stream()).batch();
                        batch.allgatherv(mine, all, rondo::displaced{std::array{1, 2}, std::array{3, 0}});
                        batch.gatherv(mine, at_root, r == 0 ? std::vector{1, 2} : std::vector<int>{}, 0);
                        batch.sendrecv(mine, 1 - r, arrived, 1 - r);
                        auto prepared = batch.prepare();
                        prepared.run();
                        world.on(place.stream()).allreduce(mine.first(1));
                        prepared.run();
                        world.synchronize(place.stream());
                        expect(place.get(all) == std::vector{3, 2, -1, 3, -1} && place.get(arrived)[0] == 3);
                        expect(r != 0 || place.get(at_root) == std::vector{3, 3, 2});
                      }));
}

}  // namespace test
