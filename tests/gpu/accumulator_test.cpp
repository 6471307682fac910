// Accumulators in GPU memory.
#include "support/gpu_parts.hpp"

namespace test {

TEST_CASE("accumulators on GPUs give the oracle's bits for every type, range and mode") {
  for (const auto& [ranks, path] : {std::pair{1, over_peer_memory}, {3, over_peer_memory}, {4, through_the_host}}) {
    const std::vector cases = gpu_parts_cases(ranks, ranks == 3 ? 400'001 : 3001);
    expect_all(run_gpus(as::threads, ranks, path,
                        [&](rondo::gpu_communicator& world, gpu_place& place) { play_parts(world, place, cases); }));
  }
}

TEST_CASE("a missing part on GPUs is a mismatch, after which the accumulator is intact") {
  expect_all(
      run_gpus(as::threads, GENERATE(1, 2), {.log = "off"}, [](rondo::gpu_communicator& world, gpu_place& place) {
        const int total = world.size() + 1;
        rondo::gpu_accumulator<float> mine{world.rank(), total};
        mine.add(place.filled(100, 2.F));
        const std::span out = place.filled(100, 0.F);
        await_all_parts(world);
        const rondo::error failure = error_from([&] { world.allreduce(mine, out); });
        expect(failure.code() == errc::mismatch && mentions(failure, text("no rank has part ", total - 1)),
               failure.what());

        world = world.shrink();
        if (world.rank() == world.size() - 1) mine.add(place.filled(100, 2.F), place.stream());
        await_all_parts(world);
        world.on(place.stream()).allreduce(mine, out, rondo::avg);
        world.synchronize(place.stream());
        expect(place.holds(out, 2.F));
      }));
}

TEST_CASE("an accumulator refuses the wrong kind of memory, and a graph") {
  expect_all(run_gpus(as::threads, 1, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    const auto refuses = [](std::string_view words, const std::function<void()>& action) {
      const rondo::error refusal = error_from(action);
      expect(refusal.code() == errc::invalid_argument && mentions(refusal, words), refusal.what());
    };
    std::vector<float> on_host(4);
    const std::span on_gpu = place.filled(4, 1.F);
    rondo::gpu_accumulator<float> mine{0, 1};
    refuses("it is in host memory, but must be on a GPU", [&] { mine.add(on_host); });
    mine.add(on_gpu);
    rondo::communicator alone{rondo::job::from_id(rondo::job::make_id(), 0, 1)};
    refuses("parts are on a GPU, but the call is on host memory", [&] { alone.allreduce(mine, on_host); });
    rondo::accumulator<float> of_host{0, 1};
    of_host.add(on_host);
    refuses("a buffer is in host memory", [&] { world.allreduce(of_host, on_gpu); });
    refuses("cannot be captured",
            [&] { const graph step{place.stream(), [&] { world.on(place.stream()).allreduce(mine, on_gpu); }}; });
  }));
}

}  // namespace test
