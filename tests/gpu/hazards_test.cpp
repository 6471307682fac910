// Trouble that only the emulator can arrange: busy streams, faults, and a driver that holds its lock.
#include <csignal>
#include <future>
#include <latch>
#include <rondo/engine/gpu/proxy/work_queue.hpp>

#include "support/call_series.hpp"
#include "support/gpu.hpp"

namespace test {
namespace {

// Keeps a stream busy until it is opened. Its destructor opens it too, since a call before that may throw if a peer has
// already failed.
class gate {
 public:
  explicit gate(gpu_stream stream) {
    const auto wait = [](gpu_stream /*stream*/, cudaError_t /*result*/, void* opened) {
      std::unique_ptr<std::future<void>> { static_cast<std::future<void>*>(opened) } -> wait();
    };
    vendor::check(cudaStreamAddCallback(stream, wait, new std::future{opening_.get_future()}, 0), "add a callback");
  }
  void open() const { opening_.set_value(); }

 private:
  mutable std::promise<void> opening_;
};

}  // namespace

TEST_CASE("a user's free cannot deadlock a call on a stream, whose thread never calls the vendor", "[processes]") {
  for (const rondo::options& path : {over_peer_memory, through_the_host})
    expect_all(run_gpus(as::processes, 2, path, [](rondo::gpu_communicator& world, gpu_place& place) {
      const auto data = place.filled(1'000'000, 1);
      std::byte* const other = vendor::allocate(memory_kind::ordinary, 100);
      if (world.rank() == 1) std::this_thread::sleep_for(100ms);
      world.on(place.stream()).allreduce(data);
      world.on(place.stream()).sendrecv(data, 1 - world.rank(), data, 1 - world.rank());
      vendor::release(memory_kind::ordinary, other);
      expect(place.holds(data, 2) && emulator::background_calls() == 0);
    }));
}

TEST_CASE("a receive that is posted early holds no kernel", "[processes]") {
  expect_all(run_gpus(as::processes, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    const auto halo = place.filled(1000, 0);
    const rondo::request arrival = world.async().recv(halo, 1 - world.rank());
    vendor::release(memory_kind::ordinary, vendor::allocate(memory_kind::ordinary, 100));
    world.send(place.filled(1000, 7), 1 - world.rank());
    arrival.wait();
    expect(place.holds(halo, 7));
  }));
}

TEST_CASE("a rank whose stream is busy has not made the call, and is the one that is late") {
  for (const rondo::options& path : {over_peer_memory, through_the_host})
    for (const ending& e : run_gpus(as::threads, 2, path, [](rondo::gpu_communicator& world, gpu_place& place) {
           const gate busy{place.stream()};
           if (world.rank() == 0) busy.open();
           world.within(300ms).on(place.stream()).allreduce(place.filled(5, 1));
           std::ignore = error_from([&] { await_failure(world); });
           if (world.rank() == 1) busy.open();
           place.finish();
           world.check();
         }))
      expect_ending(e, "timeout", {"rank 1 holds up call 1", "has not made it"});
}

TEST_CASE("a blocking call that fails does not wait for the default stream's work") {
  for (const ending& e : run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
         const auto data = place.filled(5, 1);
         const gate busy{gpu_stream{}};
         if (world.rank() == 0) busy.open();
         world.within(300ms).allreduce(data);
       }))
    expect_ending(e, "timeout", {"rank 1 holds up call 1"});
}

TEST_CASE("a message behind a call on the default stream, which its peer wants first, is told why") {
  for (const ending& e : run_job(as::threads, 2, [](const rondo::job& job) {
         const rondo::options options{.timeout = job.rank() == 1 ? 1s : 1min, .log = "off"};
         be_gpu_rank(job, options, [](rondo::gpu_communicator& world, gpu_place& place) {
           const auto data = place.filled(5, 1);
           if (world.rank() == 1) return world.recv(data, 0);
           world.on(gpu_stream{}).allreduce(data);
           world.send(data, 1);
         });
       }))
    expect_ending(e, "timeout", {"has not made the matching send", "behind it on the default stream"});
}

TEST_CASE("a graph that runs beside another call of its communicator is an error, and not wrong data") {
  const auto endings = run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    const auto data = place.filled(5, 1);
    graph step{place.stream(), [&] { world.on(place.stream()).allreduce(data); }};
    step.prepare();
    if (world.rank() == 1) return await_failure(world);
    step.launch(place.stream(0));
    step.launch(place.stream(1));
    await_failure(world);
  });
  for (const ending& e : endings) expect_ending(e, "invalid_argument", {"rank 0 (", "at the same time"});
}

TEST_CASE("a GPU that faults fails its rank, and the others name it", "[processes]") {
  const emulation rules{[hip = GENERATE(false, true)](emulator::settings& s) { s.hip = hip; }};
  for (const rondo::options& path : {over_peer_memory, through_the_host}) {
    const auto endings = run_gpus(as::processes, 2, path, [](rondo::gpu_communicator& world, gpu_place& place) {
      const auto data = place.filled(5, 1);
      world.barrier();
      if (world.rank() == 1) emulator::fault();
      world.allreduce(data);
    });
    expect_ending(endings[0], "device", {"rank 1 (", "has faulted"});
    expect_ending(endings[1], "device", {"has faulted"});
  }
}

TEST_CASE("a fault behind a call that returned early is found by check, wait and close", "[processes]") {
  for (const std::string_view finder : {"check", "wait", "close"})
    for (const ending& e : run_gpus(as::processes, 2, {}, [&](rondo::gpu_communicator& world, gpu_place& place) {
           const auto data = place.filled(5, 1);
           const gate busy{place.stream()};
           world.on(place.stream()).allreduce(data);
           const rondo::request later = world.async().allreduce(data);
           if (world.rank() == 1) emulator::fault();
           busy.open();
           if (finder == "check") await_failure(world);
           finder == "wait" ? later.wait() : world.close();
         }))
      expect_ending(e, "device", {"rank 1 (", "has faulted"});
}

TEST_CASE("a request that fails does not end while its kernels are still queued") {
  const auto endings = run_gpus(as::threads, 1, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    const gate busy{place.stream()};
    world.on(place.stream()).barrier();
    const rondo::request queued = world.async().allreduce(place.filled(5, 1), place.filled(5, 0));
    world.abort("enough");
    std::this_thread::sleep_for(500ms);
    bool ended = true;
    try {
      ended = queued.test();
    } catch (const rondo::error&) {  // NOLINT(bugprone-empty-catch): that is an end too
    }
    busy.open();
    expect(!ended);
    queued.wait();
  });
  expect_ending(endings[0], "aborted");
}

TEST_CASE("a kernel does not pass on what a halted receive never delivered") {
  std::latch halted{1};
  expect_all(run_gpus(as::threads, 2, {}, [&](rondo::gpu_communicator& world, gpu_place& place) {
    const auto data = place.filled(5, world.rank() == 0 ? 0 : -999);
    if (world.rank() == 1) world.on(place.stream()).recv(data, 0);
    std::optional<gate> busy;
    if (world.rank() == 0) busy.emplace(place.stream());
    world.on(place.stream()).broadcast(data, 1);
    if (world.rank() == 0) halted.count_down();
    if (world.rank() == 1) {
      halted.wait();
      world.abort("enough");
      error_from([&] { await_failure(world); });
    }
    if (busy) error_from([&] { await_failure(world); }), std::this_thread::sleep_for(300ms), busy->open();
    place.finish();
    expect(world.rank() == 1 || place.holds(data, 0));
  }));
}

// The first kernel is halted while the host, which has all its data, goes on to post that call's entries.
TEST_CASE("a work kernel does not take an earlier call's entries for its own") {
  namespace gpu = rondo::detail::gpu;
  gpu_place place;
  struct words {
    gpu::host_flags flags;
    gpu::work_fifo fifo;
    gpu::work_blocks blocks;
    std::uint64_t failed;
  };
  const auto pinned = gpu_memory().allocate(memory_kind::pinned, sizeof(words), true);
  words* const all = std::construct_at(reinterpret_cast<words*>(pinned.get()));
  gpu::host_flags* const flags = &all->flags;
  flags->halt = 1;
  gpu::work_queue earlier_call{all->fifo, 1};
  earlier_call.exit();
  earlier_call.flush();
  gpu_runtime().launch(gpu_runtime().kernels().bytes.work, {1, 4}, place.stream(),
                       gpu::work_args{&all->fifo, &all->blocks, 1, 2, {flags, &all->failed, 2, true}});
  wait_until([&] { return gpu::load_flag(flags->holding) != 0 || vendor::finished(place.stream()); });
  CHECK(!vendor::finished(place.stream()));
  std::atomic_ref{flags->hold}.store(gpu::hold_state::release);
  place.finish();
}

TEST_CASE("two graphs that use the space for batches at once are an error") {
  const auto endings = run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    const std::array buffers{place.filled(5, 1), place.filled(5, 1)};
    const graph step{place.stream(), [&] {
                       auto batch = world.on(place.stream()).batch();
                       for (const std::span<int> data : buffers) batch.allreduce(data);
                       batch.run();
                     }};
    if (world.rank() == 1) return await_failure(world);

    // Each stream gets as far as locking the fusion buffer.
    for (const std::size_t which : {0U, 1U}) emulator::launch_part(step.captured(), place.stream(which), 1);
    std::this_thread::sleep_for(100ms);
    expect(!vendor::finished(place.stream(0)) || !vendor::finished(place.stream(1)), "that the second is held");
    await_failure(world);
  });
  for (const ending& e : endings) expect_ending(e, "invalid_argument", {"rank 0 (", "at the same time"});
}

TEST_CASE("ending one communicator does not wait for a call on another", "[processes]") {
  expect_all(run_gpus(as::processes, 2, {.timeout = 5s}, [](rondo::gpu_communicator& world, gpu_place& place) {
    const auto data = place.filled(5, 1);
    const auto note = place.filled(1, 1);
    {
      const rondo::gpu_communicator part = world.split(0);
      if (world.rank() == 0) world.on(place.stream()).allreduce(data);
    }
    world.rank() == 0 ? world.send(note, 1) : (world.recv(note, 0), world.allreduce(data));
    world.close();
    expect(place.holds(data, 2));
  }));
}

}  // namespace test
