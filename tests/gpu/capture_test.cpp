// Calls in graphs, and what rondo does while its user captures one.
#include <barrier>
#include <future>
#include <optional>

#include "support/gpu.hpp"

namespace test {

TEST_CASE("a graph replays its calls, between calls that are not captured") {
  std::barrier together{3};
  expect_all(run_gpus(as::threads, 3, GENERATE(over_peer_memory, through_the_host),
                      [&](rondo::gpu_communicator& world, gpu_place& place) {
                        const std::vector buffers{place.filled(5, 1), place.filled(200'000, 1), place.filled(7, 1),
                                                  place.filled(9, 1)};
                        graph step{place.stream(), [&] {
                                     world.on(place.stream()).allreduce(buffers[0]);
                                     auto batch = world.on(place.stream()).batch();
                                     for (std::size_t i = 1; i < buffers.size(); ++i) batch.allreduce(buffers[i]);
                                     batch.run();
                                   }};
                        step.prepare();
                        together.arrive_and_wait();
                        expect(place.holds(buffers[0], 1), "that capturing runs nothing");
                        for (int replay = 0; replay < 4; ++replay) {
                          step.launch(place.stream());
                          if (replay == 1) world.on(place.stream()).allreduce(buffers[0]);
                        }
                        place.finish();
                        world.check();
                        for (const std::span<int>& data : buffers)
                          expect(place.holds(data, data.size() == 5 ? 243 : 81));
                        world.close();
                      }));
}

// Nothing but the communicator's order ties the calls on one fork to those on the other.
TEST_CASE("calls that are captured on forked streams keep their order") {
  std::barrier together{2};
  for_each_runtime({5, 6}, [&] {
    expect_all(run_gpus(as::threads, 2, {}, [&](rondo::gpu_communicator& world, gpu_place& place) {
      const owned_stream origin{vendor::make_stream()};
      const std::array forks{place.stream(0), place.stream(1)};
      const std::vector values{place.filled(5, 1), place.filled(5, 0), place.filled(5, 0),
                               place.filled(5, 0), place.filled(5, 0), place.filled(5, 0)};
      graph step{origin.get(), [&] {
                   world.on(origin.get()).allreduce(values[0], values[1]);
                   for (const gpu_stream fork : forks) make_wait(fork, origin.get());
                   for (std::size_t i = 1; const std::size_t fork : {0U, 0U, 1U, 0U}) {
                     world.on(forks.at(fork)).allreduce(values[i], values[i + 1]);
                     ++i;
                   }
                   for (const gpu_stream fork : forks) make_wait(origin.get(), fork);
                 }};
      step.prepare();
      together.arrive_and_wait();
      step.launch(origin.get());
      world.synchronize(origin.get());
      expect(place.holds(values.back(), 32));
    }));
  });
}

// A warm-up on the stream comes first, as it does in PyTorch. The global mode is the default one, and ROCm 5 refuses
// to wait for any stream in it.
TEST_CASE("nothing that rondo does spoils a capture, on this thread or another", "[processes]") {
  for_each_runtime({6}, [] {
    expect_all(run_gpus(as::processes, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
      const owned_stream blocking = make_blocking_stream();
      const auto data = place.filled(5, 1);
      const auto other = place.filled(5, 0);
      const auto use_rondo = [&] {
        std::optional part = world.split(0);
        std::optional array = part->allocate<int>(100);
        part->allreduce(*array);
        array.reset();
        part.reset();
        world.check();
        if (world.rank() == 1)
          std::this_thread::sleep_for(
              120ms);  // so that the other rank waits long enough to ask the runtime about faults
        world.async().allreduce(other).wait();
        world.sendrecv(other, 1 - world.rank(), other, 1 - world.rank());
      };
      const auto use_rondo_elsewhere = [&, device = vendor::current_device()] {
        std::async(std::launch::async, [&] {
          vendor::set_device(device);
          use_rondo();
        }).get();
      };
      for (const gpu_stream stream : {place.stream(), blocking.get()}) {
        world.on(stream).allreduce(data);
        world.synchronize(stream);
        graph step{stream,
                   [&] {
                     use_rondo();
                     world.on(stream).allreduce(data);
                     use_rondo_elsewhere();
                   },
                   GPU_API(StreamCaptureModeGlobal)};
        step.prepare();
        step.launch(stream);
        world.synchronize(stream);
      }
      expect(place.holds(data, 16));
    }));
  });
}

TEST_CASE("a call follows one that is still under way on a stream whose capture has since begun", "[processes]") {
  for_each_runtime({5, 6}, [] {
    expect_all(run_gpus(as::processes, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
      const auto data = place.filled(5, 1);
      delay(place.stream(0));
      world.on(place.stream(0)).allreduce(data);
      const graph empty{place.stream(0),
                        [&] {
                          world.check();
                          world.on(place.stream(1)).allreduce(data);
                        },
                        GPU_API(StreamCaptureModeGlobal)};
      world.synchronize(place.stream(1));
      expect(place.holds(data, 4));
    }));
  });
}

TEST_CASE("a call that would wait for a captured stream is refused, and the capture goes on") {
  expect_all(run_gpus(as::threads, 1, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    const auto in = place.filled(5, 1);
    const auto out = place.filled(5, 0);
    const gpu_stream own_default = GPU_API(StreamPerThread);
    const std::vector<std::function<void()>> misuses{
        [&] { world.allreduce(in); }, [&] { world.async().allreduce(in).wait(); }, [&] { world.batch().run(); },
        [&] { world.send(in, 0); }, [&] { world.synchronize(own_default); }};
    graph step{own_default, [&] {
                 for (const auto& misuse : misuses) {
                   const rondo::error problem = error_from(misuse);
                   expect(problem.code() == errc::invalid_argument && mentions(problem, "is being captured"));
                 }
                 world.on(own_default).allreduce(in, out);
               }};
    step.prepare();
    step.launch(place.stream());
    world.synchronize(place.stream());
    expect(place.holds(out, 1));
  }));
}

TEST_CASE("memory is not freed, which would block, while a graph may be waiting for a peer", "[processes]") {
  expect_all(run_gpus(as::processes, 2, {.timeout = 20s}, [](rondo::gpu_communicator& world, gpu_place& place) {
    const auto data = place.filled(5, 1);
    std::optional array = world.allocate<int>(100);
    graph step{place.stream(), [&] { world.on(place.stream()).allreduce(data); }};
    step.prepare();
    if (world.rank() == 0) step.launch(place.stream());
    array.reset();
    std::ignore = world.allreduce(0);
    if (world.rank() == 1) step.launch(place.stream());
    world.synchronize(place.stream());
    expect(place.holds(data, 2));
  }));
}

}  // namespace test
