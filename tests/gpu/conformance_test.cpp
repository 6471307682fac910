// Every call on device memory, blocking, async, on streams and batched, against the oracle and bit for bit.
#include "support/gpu.hpp"

namespace test {

template void call_series::play(rondo::gpu_communicator&, gpu_place&) const;

TEST_CASE("one GPU alone gets the oracle's bits") { play_on_gpus(as::threads, 1, {}, "device: "); }

TEST_CASE("GPUs get the oracle's bits over peer memory") {
  for (const int size : {2, 3}) play_on_gpus(as::threads, size, {}, "over peer memory");
}

TEST_CASE("either peer kernel alone gives the oracle's bits") {
  for (const char* const kernel : {"one_shot", "two_shot"})
    play_on_gpus(as::threads, 2, {.algorithm = kernel}, "over peer memory");
}

TEST_CASE("a schedule over peer memory gives the oracle's bits") {
  play_on_gpus(as::threads, 3, {.algorithm = "direct,chain"}, "over peer memory", thinning(2));
}

TEST_CASE("arrays from allocate give the same results over peer memory") {
  for (const int size : {2, 3}) expect_all(run_gpus(as::threads, size, {}, use_allocated_arrays));
}

TEST_CASE("GPUs get the oracle's bits through the host") {
  play_on_gpus(as::threads, 3, through_the_host, "because the transport is tcp");
}

TEST_CASE("ranks with and without a GPU get the same bits") {
  const call_series calls{3};
  expect_all(run_job(as::threads, 3, [&](const rondo::job& job) {
    if (job.rank() == 1) {
      rondo::communicator world{job};
      return calls.play(world);
    }
    be_gpu_rank(job, {}, [&](rondo::gpu_communicator& world, gpu_place& place) {
      expect(says_of_itself(world, "because some ranks have no GPU"));
      calls.play(world, place);
    });
  }));
}

// This test is kept short, since processes that share one GPU are time-sliced.
TEST_CASE("processes reduce through each other's GPU memory", "[processes]") {
  expect_all(run_gpus(as::processes, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    expect(says_of_itself(world, "over peer memory"), world.describe());
    for (const std::size_t count : {std::size_t{3}, std::size_t{1'000'003}}) {
      const auto data = place.filled(count, world.rank() + 1);
      world.allreduce(data);
      world.on(place.stream()).allreduce(data);
      world.on(place.stream()).broadcast(data, 1);
      place.finish();
      expect(place.holds(data, 6));
    }
    use_allocated_arrays(world, place);
    world.close();
  }));
}

// This test needs no GPU. It shows that the vendor's compiler also builds the CPU's kernels correctly.
TEST_CASE("a program built for GPUs runs on the CPU", "[anywhere][wide]") {
  const call_series calls{3};
  expect_all(run_world(as::threads, 3, {}, [&](rondo::communicator& world) { calls.play(world); }));
}

}  // namespace test
