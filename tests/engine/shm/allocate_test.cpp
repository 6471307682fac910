// Buffers from `allocate`, which take the paths with no staging.
#include <sys/resource.h>

#include "support/oracle.hpp"
#include "support/ranks.hpp"

namespace test {

TEST_CASE("allocated buffers give the oracle's bits at any offset, alone or mixed with ordinary ones",
          "[all_transports]") {
  const int size = GENERATE(1, 2, 3, 5);
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  constexpr std::size_t count = 300'007;
  std::vector<oracle::bytes> inputs(static_cast<std::size_t>(size));
  for (std::size_t rank = 0; rank < inputs.size(); ++rank)
    inputs[rank] = oracle::random_elements(oracle::type::f32, count, rank);
  const oracle::bytes expected = oracle::reduce(oracle::type::f32, oracle::op::avg, inputs);

  require_all(run_world(as::threads, size, path, [&](rondo::communicator& world) {
    const auto me = static_cast<std::size_t>(world.rank());
    auto first = world.allocate<float>(count + (me * 20'001));
    auto second = world.allocate<float>(count);
    expect(first.size() == count + (me * 20'001) && std::ranges::count(first, 0) == std::ssize(first));
    std::vector<float> ordinary(count);
    const std::span<float> a = std::span{first}.last(count);
    const std::span<float> b = second;
    const std::span<float> mixed = me == 1 ? ordinary : a;
    const std::span<float> crossed = me == 1 ? b : a;
    for (const auto& [in, out] : {std::pair{a, a}, {a, b}, {mixed, mixed}, {a, ordinary}, {crossed, crossed}}) {
      std::memcpy(in.data(), inputs[me].data(), in.size_bytes());
      world.allreduce(in, out, rondo::avg);
      expect(!oracle::first_difference(oracle::type::f32, std::as_bytes(out), expected));
      std::memcpy(in.data(), inputs[me].data(), in.size_bytes());
      world.broadcast(in, size - 1);
      expect(std::ranges::equal(std::as_bytes(in), inputs.back()));
    }
  }));
}

TEST_CASE("freeing an allocation is local, and it may outlive its communicator", "[processes]") {
  require_all(run_job(as::processes, 2, [](const rondo::job& job) {
    rondo::shared_array<int> kept;
    {
      rondo::communicator world{job};
      expect(world.allocate<int>(0).empty());
      kept = world.allocate<int>(100'000);
      auto spare = world.allocate<int>(100'000);
      std::ranges::fill(kept, 1);
      std::ranges::fill(spare, 2);
      if (world.rank() == 0) spare = {};
      world.allreduce(world.rank() == 0 ? kept : spare);
      world.allreduce(kept);
    }
    expect(std::ranges::count(kept, 4) == 100'000);
  }));
}

TEST_CASE("a limit on file sizes is an error with advice, and not a fatal signal", "[processes]") {
  const auto endings = run_job(as::processes, 2, [](const rondo::job& job) {
    const rlimit small{4096, 4096};
    expect(::setrlimit(RLIMIT_FSIZE, &small) == 0);
    const rondo::communicator world{job};
  });
  for (const ending& e : endings) CHECK_THAT(e.message, says("ulimit -f"));
}

TEST_CASE("a rank does not return with data read from a peer that had already given up") {
  std::atomic<bool> armed = false;
  std::atomic<bool> held = false;
  std::atomic<bool> rewritten = false;
  const auto endings = run_job(as::threads, 2, [&](const rondo::job& job) {
    // Rank 0 is held up inside the broadcast until the root has come, failed and reused its buffer.
    const auto hold = [&] {
      if (job.rank() == 0 && armed && !held.exchange(true)) wait_until([&] { return rewritten.load(); });
    };
    rondo::communicator world{job, {.on_idle = hold}};
    auto data = world.allocate<int>(100'000);
    if (world.rank() == 0) {
      armed = true;
      return world.broadcast(data, 1);
    }
    wait_until([&] { return held.load(); });
    const std::jthread aborter{[&] {
      std::this_thread::sleep_for(100ms);
      world.abort("enough");
    }};
    error_from([&] { world.broadcast(data, 1); });
    std::ranges::fill(data, -1);
    rewritten = true;
  });
  require_ending(endings[0], "aborted", {1});
}

TEST_CASE("a peer that comes back late cannot write to the buffer of a rank that has given up") {
  std::atomic<bool> held = false;
  std::atomic<bool> rewritten = false;
  std::atomic<bool> over = false;
  const auto endings = run_world(as::threads, 2, {}, [&](rondo::communicator& world) {
    const auto add = [&](int a, int b) {
      if (world.rank() == 1 && !held.exchange(true)) wait_until([&] { return rewritten.load(); });
      return a + b;
    };
    auto data = world.allocate<int>(100'000);
    const std::span part = std::span{data}.subspan(100, 50'000);
    data[99] = data[50'100] = 7;
    const std::jthread aborter{[&] {
      wait_until([&] { return held.load(); });
      if (world.rank() == 0) world.abort("enough");
    }};
    expect(error_from([&] { world.allreduce(part, add); }).code() == rondo::errc::aborted);
    if (world.rank() == 1) return over.store(true);
    std::ranges::fill(part, -1);
    rewritten = true;
    wait_until([&] { return over.load(); });
    expect(std::ranges::count(part, -1) == 50'000 && data[99] == 7 && data[50'100] == 7);
  });
  require_all(endings);
}

TEST_CASE("thousands of arrays cost no descriptor each, and stay under a limit on file sizes", "[processes]") {
  require_all(run_world(as::processes, 2, {}, [](rondo::communicator& world) {
    const rlimit descriptors{64, 64};
    const rlimit size{64 << 20, 64 << 20};
    expect(::setrlimit(RLIMIT_NOFILE, &descriptors) == 0);
    if (world.rank() == 1) expect(::setrlimit(RLIMIT_FSIZE, &size) == 0);
    std::vector<rondo::shared_array<int>> arrays(3000);
    for (int number = 0; rondo::shared_array<int> & array : arrays) {
      array = world.allocate<int>(2000);
      array[1999] = number++;
    }
    for (int number = 0; rondo::shared_array<int> & array : arrays) {
      world.allreduce(array);
      expect(array[0] == 0 && array[1999] == 2 * number++);
    }
  }));
}

}  // namespace test
