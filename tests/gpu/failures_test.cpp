// Ranks that disagree, die, are late or abort, while kernels wait for them. No stream may stay stuck.
#include <barrier>
#include <csignal>

#include "support/gpu.hpp"
#include "support/joining.hpp"
#include "support/programs.hpp"

namespace test {
namespace {

enum class way : std::uint8_t { blocking, async, on_stream };

// Runs `call` for each way to make a call, on each path. The mode that it is given waits for the call and throws its
// failure.
void in_every_way(as kind, int size, rondo::options options, auto call,
                  const std::function<void(const ending&)>& check) {
  for (const rondo::options& path : {over_peer_memory, through_the_host})
    for (const way how : {way::blocking, way::async, way::on_stream}) {
      options.transport = path.transport;
      for (const ending& e : run_gpus(kind, size, options, [&](rondo::gpu_communicator& world, gpu_place& place) {
             call(world, place, [&](auto make) {
               if (how == way::blocking) return make(world);
               if (how == way::async) return make(world.async()).wait();
               make(world.on(place.stream()));
               world.synchronize(place.stream());
             });
           }))
        check(e);
    }
}

// Rank 0 launches a graph twice, and rank 1 once.
std::vector<ending> replay_unevenly(const rondo::options& options, const gpu_rank& afterwards) {
  std::barrier together{2};
  return run_gpus(as::threads, 2, options, [&](rondo::gpu_communicator& world, gpu_place& place) {
    const auto data = place.filled(5, 1);
    graph step{place.stream(), [&] { world.on(place.stream()).allreduce(data); }};
    step.prepare();
    together.arrive_and_wait();
    for (int replay = world.rank(); replay < 2; ++replay) step.launch(place.stream());
    world.synchronize(place.stream());
    if (world.rank() == 1) afterwards(world, place);
  });
}

}  // namespace

TEST_CASE("different calls on GPUs are a mismatch that shows both") {
  for (const std::size_t odd_count : {std::size_t{9}, std::size_t{900'000}})
    in_every_way(
        as::threads, 3, {},
        [&](rondo::gpu_communicator& world, gpu_place& place, auto complete) {
          const auto data = place.filled(world.rank() == 2 ? odd_count : 8, 1.0F);
          complete([&](auto&& mode) { return mode.allreduce(data); });
        },
        [&](const ending& e) {
          expect_ending(e, "mismatch", {"disagree on call 1\n", "sum of 8 float32", text("sum of ", odd_count)});
        });
}

TEST_CASE("a refused call is not skipped in silence by a kernel") {
  for (const ending& e : run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
         const auto data = place.filled(8, 1);
         world.on(place.stream()).barrier();
         if (world.rank() == 1) error_from([&] { world.on(place.stream()).broadcast(data, 7); });
         world.on(place.stream()).allreduce(data);
         world.synchronize(place.stream());
       }))
    expect_ending(e, "mismatch", {"call 2\n", "a call refused"});
}

TEST_CASE("a host value and a device buffer are a mismatch over peer memory") {
  for (const ending& e : run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
         world.rank() == 0 ? world.allreduce(place.filled(1, 1)) : void(std::ignore = world.allreduce(1));
       }))
    expect_ending(e, "mismatch", {"1 int32 on the GPU"});
}

TEST_CASE("shares that differ in alltoallv on GPUs are a mismatch") {
  for (const ending& e : run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
         const std::array sent{2, 2};
         const std::array expected{2 + world.rank(), 2};
         world.alltoallv(place.filled(4, 1), sent, place.filled(world.rank() == 0 ? 4 : 5, 0), expected);
         world.barrier();
       }))
    expect_ending(e, "mismatch", {"sends 8 bytes", "expects 12"});
}

TEST_CASE("every GPU names the rank that was killed while its kernels waited", "[processes]") {
  int survivors = 0;
  in_every_way(
      as::processes, 3, {},
      [](rondo::gpu_communicator& world, gpu_place& place, auto complete) {
        const auto data = place.filled(300'000, 1);
        complete([&](auto&& mode) { return mode.allreduce(data); });
        if (world.rank() == 1) std::this_thread::sleep_for(50ms), ::raise(SIGKILL);
        complete([&](auto&& mode) { return mode.allreduce(data); });
      },
      [&](const ending& e) {
        if (e.how == "vanished") return;
        expect_ending(e, "peer_lost", {"died"});
        expect(e.ranks == std::vector{1});
        ++survivors;
      });
  expect(survivors == 12);
}

TEST_CASE("an abort ends the kernels that wait, and leaves the input whole") {
  in_every_way(
      as::threads, 2, {},
      [](rondo::gpu_communicator& world, gpu_place& place, auto complete) {
        const auto in = place.filled(1000, 1);
        const auto out = place.filled(1000, 0);
        if (world.rank() == 1) return std::this_thread::sleep_for(50ms), world.abort("enough"), world.check();
        const rondo::error problem =
            error_from([&] { complete([&](auto&& mode) { return mode.allreduce(in, out); }); });
        expect(place.holds(in, 1) && problem.code() == errc::aborted);
        world.on(place.stream()).barrier();
      },
      [](const ending& e) { expect_ending(e, "aborted", {"rank 1 (", "enough"}); });
}

TEST_CASE("a GPU rank that is late is named at the timeout") {
  for (const ending& e : run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
         if (world.rank() == 1) return await_failure(world);
         world.within(300ms).on(place.stream()).allreduce(place.filled(5, 1));
         world.synchronize(place.stream());
       }))
    expect_ending(e, "timeout", {"rank 1 holds up call 1", "allreduce sum of 5 int32"});
}

TEST_CASE("graphs that are launched in another order are a mismatch") {
  std::barrier together{2};
  for (const ending& e : run_gpus(as::threads, 2, {}, [&](rondo::gpu_communicator& world, gpu_place& place) {
         const auto data = place.filled(5, 1);
         graph first{place.stream(), [&] { world.on(place.stream()).allreduce(data); }};
         graph second{place.stream(), [&] { world.on(place.stream()).allreduce(data); }};
         first.prepare();
         second.prepare();
         together.arrive_and_wait();
         (world.rank() == 0 ? first : second).launch(place.stream());
         world.synchronize(place.stream());
       }))
    expect_ending(e, "mismatch", {"a call in a graph"});
}

TEST_CASE("a graph that waits for a rank that has left, or that does not launch it, fails") {
  expect_ending(replay_unevenly({}, [](rondo::gpu_communicator& /*world*/, gpu_place& /*place*/) {})[0], "peer_lost",
                {"rank 1 (", "left before a call in a graph"});
  for (const ending& e : replay_unevenly(
           {.timeout = 2s}, [](rondo::gpu_communicator& world, gpu_place& /*place*/) { await_failure(world); }))
    expect_ending(e, "timeout", {"rank 1 (", "holds up a call in a graph"});
}

TEST_CASE("GPUs that survive a death go on after a shrink", "[processes]") {
  for (const rondo::options& path : {over_peer_memory, through_the_host}) {
    const auto endings = run_gpus(as::processes, 3, path, [](rondo::gpu_communicator& world, gpu_place& place) {
      const auto data = place.filled(5, 1);
      world.barrier();
      if (world.rank() == 0) ::raise(SIGKILL);
      expect(error_from([&] { world.allreduce(data); }).code() == errc::peer_lost);
      world = world.shrink();
      const auto again = place.filled(5, 2);
      world.allreduce(again);
      expect(place.holds(again, 4) && world.previous_ranks() == std::vector{1, 2});
    });
    expect_all({endings[1], endings[2]});
  }
}

TEST_CASE("GPUs admit a newcomer, and go on without the rank that let it in", "[processes]") {
  for (const rondo::options& path : {over_peer_memory, through_the_host}) {
    const milestone all_have_summed;
    const auto endings = run_growing(as::processes, 2, 1, path, [&](const auto& job, const auto& options, int number) {
      gpu_place place{number % std::max(rondo::device::gpu::count(), 1)};
      rondo::gpu_communicator world{job, options};
      if (number < 2) world.open();
      grow_to(world, 3);
      expect(says_of_itself(world, "over peer memory") == !path.transport, world.describe());
      const auto data = place.filled(5000, number + 1);
      world.on(place.stream()).allreduce(data);
      world.synchronize(place.stream());
      expect(place.holds(data, 6));
      all_have_summed.reach();
      all_have_summed.await(3);
      if (number == 0) ::raise(SIGKILL);
      expect(error_from([&] { world.allreduce(data); }).code() == errc::peer_lost);
      world = world.shrink();
      const auto again = place.filled(5, number);
      world.allreduce(again);
      expect(place.holds(again, 3) && !world.grow());
    });
    expect_all({endings[1], endings[2]});
  }
}

}  // namespace test
