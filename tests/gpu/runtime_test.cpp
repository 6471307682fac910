// How the vendors' layers use the runtime, and the rules of the stand-in that the other tests rely on.
#include <future>

#include "support/gpu.hpp"

namespace test {
namespace {

std::vector<std::string> calls_made_by(const std::function<void()>& action) {
  std::vector<std::string> calls;
  emulator::call_log = &calls;
  action();
  emulator::call_log = nullptr;
  return calls;
}

// Runs `action` during a capture, and returns the status with which that ends.
emulator::status capture_around(gpu_stream stream, emulator::capture_mode mode, const std::function<void()>& action) {
  cudaGraph_t captured{};
  cudaStreamBeginCapture(stream, mode);
  action();
  const emulator::status result = cudaStreamEndCapture(stream, &captured);
  if (result == cudaSuccess) cudaGraphDestroy(captured);
  cudaGetLastError();
  return result;
}

}  // namespace

TEST_CASE("a peer kernel runs in the remote domain, and an event comes between it and its request's end") {
  const emulation nvidia{[](emulator::settings& s) { s.hip = false; }};
  expect_all(run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    const auto data = place.filled(5, 1);
    const std::vector<std::string> on_stream{"remote launch", "record"};
    expect(calls_made_by([&] { world.on(place.stream()).allreduce(data); }) == on_stream);
    const std::vector<std::string> async{"record", "remote launch", "record", "launch", "record"};
    expect(calls_made_by([&] { world.async().allreduce(data).wait(); }) == async);
  }));
}

TEST_CASE("a failure of rondo's own in the runtime neither shows to the user nor hides the user's") {
  const emulation amd{[](emulator::settings& s) { s.hip = true; }};
  expect_all(run_gpus(as::threads, 1, {}, [](rondo::gpu_communicator& world, gpu_place& /*place*/) {
    std::vector<int> on_host(5);
    error_from([&] { world.allreduce(on_host); });
    expect(hipGetLastError() == hipSuccess);
    hipSetDevice(-1);
    error_from([&] { world.allreduce(on_host); });
    expect(hipGetLastError() != hipSuccess);
  }));
}

TEST_CASE("a rank that blocks in the runtime behind a call, while its peer wants a message, is told why",
          "[processes]") {
  const shared<std::array<char, 2048>> warning;
  const auto endings = run_job(as::processes, 2, [&](const rondo::job& job) {
    rondo::options options{.timeout = job.rank() == 0 ? 2s : 1min};
    if (job.rank() == 0)
      options.on_log = [&](rondo::log_level /*level*/, std::string_view line) { line.copy(warning->data(), 2047); };
    be_gpu_rank(job, options, [](rondo::gpu_communicator& world, gpu_place& place) {
      const auto note = place.filled(1, 1);
      if (world.rank() == 1) return world.recv(note, 0);
      const rondo::request pending = world.async().allreduce(place.filled(5, 1));
      vendor::release(memory_kind::ordinary, vendor::allocate(memory_kind::ordinary, 100));
      world.send(note, 1);
    });
  });
  for (const ending& e : endings) expect_ending(e, "timeout", {"waits in a message for rank 0", "first launch"});
  CHECK_THAT(warning->data(), says("first launch"));
}

TEST_CASE("the stand-in runtime ends a capture after an unsafe call, by the capture's mode") {
  using enum emulator::capture_mode;
  const gpu_place place;
  const auto query = [&] { cudaStreamQuery(place.stream(1)); };
  const auto query_elsewhere = [&] { std::async(std::launch::async, query).get(); };
  CHECK(capture_around(place.stream(), global, query) == emulator::status::capture_invalidated);
  CHECK(capture_around(place.stream(), global, query_elsewhere) == emulator::status::capture_invalidated);
  CHECK(capture_around(place.stream(), thread_local_only, query) == emulator::status::capture_invalidated);
  CHECK(capture_around(place.stream(), thread_local_only, query_elsewhere) == cudaSuccess);
  CHECK(capture_around(place.stream(), relaxed, query) == cudaSuccess);
}

TEST_CASE("the stand-in runtime ends a capture for the legacy stream, an unjoined fork, or HIP's events") {
  constexpr auto mode = emulator::capture_mode::relaxed;
  gpu_place place;
  const auto data = place.filled(1, 1);
  const owned_stream blocking = make_blocking_stream();
  const auto clear_on = [&](gpu_stream stream) { cudaMemsetAsync(data.data(), 0, 1, stream); };
  CHECK(capture_around(blocking.get(), mode, [&] { clear_on({}); }) == emulator::status::capture_invalidated);
  CHECK(capture_around(place.stream(0), mode, [&] {
          make_wait(place.stream(1), place.stream(0));
          clear_on(place.stream(1));
        }) == emulator::status::capture_unjoined);

  const owned_event earlier{vendor::make_event()};
  vendor::record(earlier.get(), place.stream());
  for (const bool hip : {false, true}) {
    const emulation rules{[&](emulator::settings& s) { s.hip = hip; }};
    CHECK((capture_around(place.stream(), mode, [&] { cudaEventQuery(earlier.get()); }) == cudaSuccess) == !hip);
  }
}

}  // namespace test
