// After a call on a stream has failed, the stream's later work runs only once the program has been given the error.
#include <atomic>
#include <csignal>

#include "support/gpu.hpp"

namespace test {
namespace {

// Stands for an optimizer step and a checkpoint: work on a stream that the host can see to have run.
class later_work {
 public:
  explicit later_work(gpu_place& place) : one_{place.filled(1, std::uint64_t{1})} { word() = 0; }

  void enqueue(gpu_stream stream) const { copy_by_kernel(std::span{&word(), 1}, one_, stream); }
  [[nodiscard]] bool has_run() const { return std::atomic_ref{word()}.load() != 0; }

 private:
  [[nodiscard]] std::uint64_t& word() const { return *reinterpret_cast<std::uint64_t*>(pinned_.get()); }

  std::span<std::uint64_t> one_;
  rondo::detail::os::mapping pinned_ = gpu_memory().allocate(memory_kind::pinned, 8, true);
};

constexpr auto long_hold = 10min;

// Lets one rank wait until the others have come so far, also between processes.
class arrivals {
 public:
  void arrive() const { ++*count_; }
  void await(int ranks) const {
    wait_until([&] { return *count_ == ranks; });
  }

 private:
  shared<std::atomic<int>> count_;
};

// Long enough for a failure to reach the kernels, and for a stream that is not held to go on.
void let_failure_spread() { std::this_thread::sleep_for(600ms); }

}  // namespace

TEST_CASE("a failed call holds its stream until the program has the error, and then it can shrink", "[processes]") {
  enum class call_path : std::uint8_t { over_peers, in_graph, through_host, as_message };
  for (const call_path how :
       {call_path::over_peers, call_path::in_graph, call_path::through_host, call_path::as_message}) {
    rondo::options options = how == call_path::through_host ? through_the_host : over_peer_memory;
    options.stream_hold = long_hold;
    const arrivals enqueued;
    const auto endings = run_gpus(as::processes, 3, options, [&](rondo::gpu_communicator& world, gpu_place& place) {
      const auto data = place.filled(5, 1);
      const later_work step{place};
      std::optional<graph> captured;
      if (how == call_path::in_graph)
        captured.emplace(place.stream(), [&] { world.on(place.stream()).allreduce(data); }).prepare();
      if (world.rank() == 0) {
        enqueued.await(2);
        ::raise(SIGKILL);
      }
      if (captured) captured->launch(place.stream());
      if (!captured && how != call_path::as_message) world.on(place.stream()).allreduce(data);
      if (how == call_path::as_message) world.on(place.stream()).recv(data, 0);
      step.enqueue(place.stream());
      enqueued.arrive();
      let_failure_spread();
      expect(!step.has_run() && !vendor::finished(place.stream()));

      expect(error_from([&] { world.synchronize(place.stream()); }).code() == errc::peer_lost);
      world = world.shrink();
      const auto again = place.filled(5, 2);
      world.on(place.stream()).allreduce(again);
      world.synchronize(place.stream());
      expect(place.holds(again, 4));
    });
    expect_all({endings[1], endings[2]});
  }
}

// Under ROCm the trap ends the process.
TEST_CASE("a program that never asks has its GPU stopped, and its later work never runs", "[processes]") {
  for (const rondo::options& path : {over_peer_memory, through_the_host})
    for (const std::string_view then : {"waits", "drops a request", "unwinds"}) {
      const bool destroys = then == "unwinds";
      const arrivals enqueued;
      const shared<std::array<char, 1024>> warning;
      const shared<bool> went_on;
      rondo::options options = path;
      options.stream_hold = destroys ? long_hold : rondo::duration{200ms};
      options.on_log = [&](rondo::log_level /*level*/, std::string_view line) { line.copy(warning->data(), 1023); };
      const auto endings = run_job(as::processes, 2, [&](const rondo::job& job) {
        gpu_place place;
        const later_work step{place};
        std::optional<rondo::gpu_communicator> world{std::in_place, job, options};
        if (job.rank() == 1) {
          enqueued.await(1);
          if (!destroys) world->abort("enough");
          return await_failure(*world);
        }
        world->on(place.stream()).allreduce(place.filled(5, 1));
        step.enqueue(place.stream());
        {
          const rondo::request dropped = then == "drops a request" ? world->async().barrier() : rondo::request{};
          enqueued.arrive();
        }
        if (destroys)
          error_from([&] {
            const rondo::gpu_communicator ending = *std::exchange(world, std::nullopt);
            throw rondo::error{errc::aborted, "the program's own"};
          });
        *went_on = GPU_API(StreamSynchronize)(place.stream()) == GPU_API(Success) || step.has_run();
        if (world) world->check();
      });
      const std::string said = warning->data();
      expect(!*went_on);
      expect(said.find("stops its GPU") != std::string::npos, said);
      expect(said.find(destroys ? "cut short" : "aborted: enough") != std::string::npos, said);
      if (endings[0].how != "vanished") expect_ending(endings[0], destroys ? "finished" : "aborted");
      expect_ending(endings[1], "aborted", {destroys ? "destroyed the communicator" : "enough"});
    }
}

TEST_CASE("every way to learn of the failure lets a held stream go on, also with a request behind it") {
  using finder = std::function<void(rondo::gpu_communicator&, const rondo::request&)>;
  const std::vector<finder> finders{
      [](rondo::gpu_communicator& world, const rondo::request& /*later*/) { await_failure(world); },
      [](rondo::gpu_communicator& world, const rondo::request& /*later*/) { world.barrier(); },
      [](rondo::gpu_communicator& world, const rondo::request& /*later*/) { world.close(); },
      [](rondo::gpu_communicator& world, const rondo::request& /*later*/) { std::ignore = world.allocate<int>(1); },
      [](rondo::gpu_communicator& world, const rondo::request& /*later*/) { std::ignore = world.shrink(); },
      [](rondo::gpu_communicator& /*world*/, const rondo::request& later) { later.wait(); },
      [](rondo::gpu_communicator& /*world*/, const rondo::request& later) {
        wait_until([&] { return later.test(); });
      }};
  for (const finder& find : finders) {
    const arrivals enqueued;
    expect_all(
        run_gpus(as::threads, 2, {.stream_hold = long_hold}, [&](rondo::gpu_communicator& world, gpu_place& place) {
          if (world.rank() == 1) {
            enqueued.await(1);
            return world.abort("enough");
          }
          world.on(place.stream()).allreduce(place.filled(5, 1));
          const rondo::request later = world.async().allreduce(place.filled(5, 1));
          enqueued.arrive();
          expect(error_from([&] { find(world, later); }).code() == errc::aborted);
          wait_until([&] { return vendor::finished(place.stream()); });
        }));
  }
}

TEST_CASE("a failure that a completion callback gets lets a held stream go on") {
  for (const bool of_message : {false, true}) {
    const arrivals enqueued;
    expect_all(
        run_gpus(as::threads, 2, {.stream_hold = long_hold}, [&](rondo::gpu_communicator& world, gpu_place& place) {
          if (world.rank() == 1) {
            enqueued.await(1);
            return world.abort("enough");
          }
          std::atomic<bool> told = false;
          world.on(place.stream()).allreduce(place.filled(5, 1));
          auto mode = world.async([&](const std::exception_ptr& failure) { told = failure != nullptr; });
          const rondo::request later = of_message ? mode.recv(place.filled(1, 0), 1) : mode.barrier();
          enqueued.arrive();
          wait_until([&] { return told && vendor::finished(place.stream()); });
        }));
  }
}

TEST_CASE("a test of a request lets a held stream go on only if it throws") {
  const arrivals enqueued;
  expect_all(
      run_gpus(as::threads, 2, {.stream_hold = long_hold}, [&](rondo::gpu_communicator& world, gpu_place& place) {
        if (world.rank() == 1) {
          enqueued.await(1);
          return world.abort("enough");
        }
        world.on(place.stream()).allreduce(place.filled(5, 1));
        const rondo::request later = world.async().barrier();
        enqueued.arrive();
        error_from([&] {
          wait_until([&] {
            if (later.test()) return true;
            std::this_thread::sleep_for(100ms);
            expect(!vendor::finished(place.stream()));
            return false;
          });
        });
      }));
}

// The split communicator has no lost rank, and its call waits for a peer that never makes it.
TEST_CASE("a program that has one communicator's error can abort or destroy the others, and shrink", "[processes]") {
  for (const bool destroys : {false, true}) {
    const arrivals enqueued;
    const auto endings =
        run_gpus(as::processes, 3, {.stream_hold = 5s}, [&](rondo::gpu_communicator& world, gpu_place& place) {
          std::optional part = world.split(world.rank() == 0 ? 0 : 1);
          const auto data = place.filled(5, 1);
          if (world.rank() == 0) {
            enqueued.await(2);
            ::raise(SIGKILL);
          }
          if (world.rank() == 1) part->on(place.stream()).allreduce(data);
          world.on(place.stream()).allreduce(data);
          enqueued.arrive();
          expect(error_from([&] { world.synchronize(place.stream()); }).code() == errc::peer_lost);
          if (world.rank() == 1) destroys ? part.reset() : part->abort("shrinking");
          world = world.shrink();
          const auto again = place.filled(5, 2);
          world.on(place.stream()).allreduce(again);
          world.synchronize(place.stream());
          expect(place.holds(again, 4));
        });
    expect_all({endings[1], endings[2]});
  }
}

TEST_CASE(
    "synchronize throws the failure of another communicator that holds the stream, which counts for no later call") {
  const arrivals enqueued;
  expect_all(
      run_gpus(as::threads, 2, {.stream_hold = long_hold}, [&](rondo::gpu_communicator& world, gpu_place& place) {
        rondo::gpu_communicator twin = world.split(0);
        const auto data = place.filled(5, 1);
        if (world.rank() == 1) {
          enqueued.await(1);
          twin.abort("the twin");
          enqueued.await(2);
          return world.abort("the world");
        }
        twin.on(place.stream()).allreduce(data);
        enqueued.arrive();
        expect(mentions(error_from([&] { world.synchronize(place.stream()); }), "the twin"));
        place.finish();

        world.on(place.stream()).allreduce(data);
        enqueued.arrive();
        let_failure_spread();
        expect(!vendor::finished(place.stream()));
        expect(mentions(error_from([&] { world.synchronize(place.stream()); }), "the world"));
      }));
}

TEST_CASE("a communicator that is destroyed lets its calls on a stream end first") {
  expect_all(run_job(as::threads, 2, [](const rondo::job& job) {
    gpu_place place;
    const auto data = place.filled(5, 1);
    {
      rondo::gpu_communicator world{job};
      if (job.rank() == 1) std::this_thread::sleep_for(1300ms);
      world.on(place.stream()).allreduce(data);
    }
    place.finish();
    expect(place.holds(data, 2));
  }));
}

}  // namespace test
