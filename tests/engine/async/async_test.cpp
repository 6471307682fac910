// Requests, callbacks and the threads behind them.
#include "support/ranks.hpp"

namespace test {

TEST_CASE("async calls end, in order and with their callbacks, while no rank polls", "[all_transports]") {
  require_all(
      run_world(as::threads, 3, {.transport = GENERATE(from_range(transports()))}, [](rondo::communicator& world) {
        std::vector<std::vector<int>> data(20, std::vector<int>(100'000, 1));
        std::array from_left{-1};
        const std::array mine{world.rank()};
        std::atomic<std::size_t> ended = 0;
        std::atomic<bool> arrived = false;
        std::vector<rondo::request> requests;
        requests.reserve(data.size() + 1);
        for (std::size_t i = 0; i < data.size(); ++i)
          requests.push_back(world
                                 .async([&, i](const std::exception_ptr& failure) {
                                   expect(!failure && data[i].back() == 3 && ended++ == i);
                                 })
                                 .allreduce(data[i]));
        requests.push_back(world.async([&](const std::exception_ptr& failure) { arrived = !failure; })
                               .sendrecv(mine, (world.rank() + 1) % 3, from_left, (world.rank() + 2) % 3));
        wait_until([&] { return ended == data.size() && arrived; });
        expect(from_left[0] == (world.rank() + 2) % 3 && requests[0].test());
        for (const rondo::request& r : requests) r.wait();
      }));
}

TEST_CASE("an async call returns at once, and keeps its own copy of the operator and the counts") {
  std::atomic<bool> issued = false;
  require_all(run_world(as::threads, 2, {}, [&](rondo::communicator& world) {
    if (world.rank() == 1) wait_until([&] { return issued.load(); });
    std::array value{5};
    std::array<int, 2> all{};
    const rondo::request first =
        world.async().allreduce(value, [extra = std::vector{100}](int a, int b) { return a + b + extra[0]; });
    const rondo::request second = world.async().allgatherv(value, all, std::vector{1, 1});
    expect(world.rank() == 1 || (!first.test() && !second.test()));
    issued = true;
    world.barrier();  // which comes after them
    expect(first.test() && second.test() && all == std::array{110, 110});
  }));
}

TEST_CASE("a failure reaches every pending request, its callback and the next call", "[all_transports]") {
  const auto endings =
      run_world(as::threads, 2, {.transport = GENERATE(from_range(transports()))}, [](rondo::communicator& world) {
        if (world.rank() == 1) return world.barrier(), world.abort("enough");
        std::vector<int> data(3);
        std::atomic<int> told = 0;
        auto later = world.async([&](const std::exception_ptr& failure) { told += failure ? 1 : 0; });
        const rondo::request message = later.recv(data, 1);
        const rondo::request start = world.async().barrier();
        const std::array pending{later.barrier(), later.barrier()};
        wait_until([&] { return told == 3; });
        expect(mentions(error_from([&] { message.wait(); }), "enough") &&
               mentions(error_from([&] { pending[1].wait(); }), "enough"));
        world.barrier();
      });
  require_ending(endings[0], "aborted", {1});
}

TEST_CASE("close reports a failure that only a request's destructor saw") {
  require_all(run_world(as::threads, 2, {},
                        [](rondo::communicator& world) {
                          std::vector<int> data(static_cast<std::size_t>(1 + world.rank()));
                          std::ignore = world.async().allreduce(data);
                          world.close();
                        }),
              "mismatch", {0, 1});
}

TEST_CASE("an exception or a communicator's end that meets a pending request aborts instead of waiting") {
  const bool unwinding = GENERATE(false, true);
  const auto endings = run_job(as::threads, 2, [&](const rondo::job& job) {
    std::vector<int> data(3);
    std::array<rondo::request, 2> survivors;
    {
      rondo::communicator world{job};
      if (world.rank() == 1) await_failure(world);
      std::array pending{world.async().allreduce(data), world.async().recv(data, 1)};
      if (unwinding) throw std::range_error{"out of data"};
      survivors = std::move(pending);
    }
    expect(error_from([&] { survivors[0].wait(); }).code() == errc::aborted);
    survivors[1].wait();
  });
  if (unwinding) {
    require_ending(endings[0], "threw");
  } else {
    require_ending(endings[0], "aborted", {0});
  }
  require_ending(endings[1], "aborted", {0});
  CHECK_THAT(endings[1].message,
             says(unwinding ? "an exception destroyed a pending request" : "while requests were pending"));
}

TEST_CASE("a callback that throws fails its request and the communicator") {
  const auto endings = run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    world
        .async([&](const std::exception_ptr& /*failure*/) {
          if (world.rank() == 0) throw std::range_error{"in the callback"};
        })
        .barrier()
        .wait();
    await_failure(world);
  });
  require_ending(endings[0], "threw");
  require_ending(endings[1], "aborted", {0});
}

TEST_CASE("a callback that uses its own communicator gets an error instead of waiting for itself") {
  rondo::communicator world;
  std::atomic<bool> returned = false;
  const rondo::request r = world
                               .async([&](const std::exception_ptr& /*failure*/) {
                                 wait_until([&] { return returned.load(); });
                                 world.barrier();
                               })
                               .barrier();
  returned = true;
  CHECK_THAT(error_from([&] { r.wait(); }).what(), says("a completion callback cannot use its communicator"));
}

TEST_CASE("a receive whose peer has left ends although nobody waits for it", "[all_transports]") {
  const int leaver = GENERATE(0, 1);
  const auto endings =
      run_world(as::threads, 2, {.transport = GENERATE(from_range(transports()))}, [&](rondo::communicator& world) {
        std::array data{0};
        if (world.rank() == leaver) return;
        const rondo::request r = world.async().recv(data, leaver);
        wait_until([&] { return r.test(); });
      });
  require_ending(endings[leaver == 0 ? 1 : 0], "peer_lost", {leaver});
  CHECK_THAT(endings[leaver == 0 ? 1 : 0].message, says("has left"));
}

TEST_CASE("a message that keeps moving does not time out, whichever thread moves it") {
  struct slow_rings : rondo::transport::shm {
    using shm::shm;
    bool progress() {
      return std::chrono::steady_clock::now() >= next &&
             (next = std::chrono::steady_clock::now() + 5ms, shm::progress());
    }
    std::chrono::steady_clock::time_point next;
  };
  require_all(run_job(as::threads, 2, [](const rondo::job& job) {
    rondo::basic_communicator<slow_rings> world{job};
    std::vector<int> data(8 << 20, world.rank());  // 512 steps of a quarter of the ring
    world.sendrecv(std::span<int>{}, 1 - world.rank(), std::span<int>{}, 1 - world.rank());
    auto hurried = world.within(1s).async();
    (world.rank() == 0 ? hurried.send(data, 1) : hurried.recv(data, 0)).wait();
    expect(data.back() == 0);
  }));
}

TEST_CASE("an async call refused on one rank still takes its number") {
  require_all(run_world(as::threads, 2, {},
                        [](rondo::communicator& world) {
                          std::array data{1};
                          if (world.rank() == 1) error_from([&] { std::ignore = world.async().broadcast(data, 5); });
                          world.async().allreduce(data).wait();
                        }),
              "mismatch", {0, 1});
}

TEST_CASE("too many pending messages are refused at once") {
  rondo::communicator world;
  std::vector<int> data(16385, -1);
  std::vector<rondo::request> pending;
  pending.reserve(data.size());
  for (int& one : std::span{data}.first(16384)) pending.push_back(world.async().recv(std::span{&one, 1}, 0));
  CHECK_THAT(error_from([&] { std::ignore = world.async().recv(std::span{data}.last(1), 0); }).what(),
             says("at most 16384"));
  for (int i = 0; i < 16384; ++i) world.send(std::array{i}, 0);
  world.close();
  CHECK(data[16383] == 16383);
}

TEST_CASE("the threads behind async calls end when there is no more work", "[processes]") {
  const std::ptrdiff_t threads = entries_in("/proc/self/task");
  rondo::communicator world;
  std::array data{1};
  for (int round = 0; round < 2; ++round) {
    world.async().sendrecv(data, 0, data, 0).wait();
    const rondo::request r = world.async().allreduce(data);
    wait_until([&] { return r.test(); });
    CHECK(entries_in("/proc/self/task") > threads);
    wait_until([&] { return entries_in("/proc/self/task") == threads; });
  }
}

}  // namespace test
