// Stragglers: ranks that are alive, but late for a call.
#include <ctime>

#include "support/ranks.hpp"

namespace test {

TEST_CASE("a late rank is named in a warning and then in a timeout, with its last call", "[all_transports]") {
  const std::string transport = GENERATE(from_range(transports()));

  const shared<std::atomic<bool>> warned;
  const auto endings = run_job(as::threads, 5, [&](const rondo::job& job) {
    const auto listen = [&](rondo::log_level level, std::string_view line) {
      if (job.rank() == 0 && level == rondo::log_level::warning)
        *warned = line.find("rank 3 holds up call 10") != std::string_view::npos;
    };
    // Only rank 0 has a short timeout, and over TCP it does not wait for rank 3 directly.
    rondo::communicator world{job, {.transport = transport, .timeout = job.rank() == 0 ? 3s : 10min, .on_log = listen}};
    for (int call = 0; call < 9; ++call) world.barrier();
    if (world.rank() == 3) return await_failure(world);
    world.barrier();
  });
  require_all(endings, "timeout", {3});
  CHECK_THAT(endings[1].message,
             says("rank 3 holds up call 10") && says("last finished call 9, barrier at straggler_test.cpp:"));
  CHECK(*warned);
}

TEST_CASE("a slow link that keeps moving data may hold up other ranks beyond the timeout") {
  // For its first 3.5 s, rank 2's link says that it moves bytes, and finishes no send.
  struct slow_tcp : rondo::transport::tcp {
    explicit slow_tcp(rondo::transport::context& job) : tcp{job} { until += job.rank() == 2 ? 3500ms : 0ms; }
    void send(rondo::transport::transfer& item) { held.push_back(&item); }
    bool progress() {
      const bool is_slow = std::chrono::steady_clock::now() < until;
      if (is_slow) {
        std::this_thread::sleep_for(1ms);
      } else {
        for (rondo::transport::transfer* const item : std::exchange(held, {})) tcp::send(*item);
      }
      return tcp::progress() || is_slow;
    }
    void cancel(std::uint64_t communicator) {
      std::erase_if(held, [&](const auto* item) { return item->label.communicator == communicator; });
      tcp::cancel(communicator);
    }
    std::vector<rondo::transport::transfer*> held;
    std::chrono::steady_clock::time_point until = std::chrono::steady_clock::now();
  };
  require_all(run_job(as::threads, 3, [](const rondo::job& job) {
    rondo::basic_communicator<slow_tcp>{job, {.timeout = 1s, .liveness = 1s}}.barrier();
  }));
}

TEST_CASE("a rank that is stuck inside a call is named in a timeout", "[all_transports]") {
  const rondo::options path{.transport = GENERATE(from_range(transports())), .timeout = 1s, .log = "off"};

  const auto endings = run_world(as::threads, 2, path, [&](rondo::communicator& world) {
    std::ignore = world.allreduce(1, [&](int a, int b) {
      if (world.rank() == 1) await_failure(world);
      return a + b;
    });
    world.barrier();
  });
  require_all(endings, "timeout", {1});
  CHECK_THAT(endings[0].message, says("has been stuck for") && says("inside call 1"));
}

TEST_CASE("a waiting rank sleeps instead of spinning") {
  const rondo::options path =
      GENERATE(rondo::options{}, rondo::options{.algorithm = "direct"}, rondo::options{.transport = "tcp"});
  require_all(run_world(as::threads, 2, path, [](rondo::communicator& world) {
    const auto processor_time = [] {
      timespec used{};
      ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
      return std::chrono::seconds{used.tv_sec} + std::chrono::nanoseconds{used.tv_nsec};
    };
    std::ignore = world.allreduce(1);
    const auto before = processor_time();
    if (world.rank() == 1) std::this_thread::sleep_for(700ms);
    std::ignore = world.allreduce(1);
    expect(processor_time() - before < 200ms);
  }));
}

TEST_CASE("on_idle runs while a rank waits, so it can do what the late rank is waiting for", "[all_transports]") {
  const std::string transport = GENERATE(from_range(transports()));
  const shared<std::atomic<bool>> armed;
  const shared<std::atomic<int>> idled;
  require_all(run_job(as::threads, 2, [&](const rondo::job& job) {
    rondo::communicator world{job, {.transport = transport, .on_idle = [&] { *idled += *armed ? 1 : 0; }}};
    world.barrier();
    if (world.rank() == 1) {
      *armed = true;
      wait_until([&] { return *idled > 20; });
    }
    world.barrier();
  }));
}

TEST_CASE("a checkpoint may outlast the timeout before a barrier that is given a longer one") {
  require_all(run_world(as::threads, 3, {.timeout = 1s}, [](rondo::communicator& world) {
    if (world.rank() == 0) std::this_thread::sleep_for(1500ms);
    world.within(10min).barrier();
  }));
}

TEST_CASE("ranks that wait for a late rank's messages are not blamed with it") {
  const bool in_a_collective = GENERATE(false, true);
  const auto endings = run_job(as::threads, 4, [&](const rondo::job& job) {
    rondo::communicator world{job, {.timeout = job.rank() == 0 ? 2s : 10min, .log = "off"}};
    world.barrier();
    int word = 0;
    if (world.rank() == 3) await_failure(world);
    if (in_a_collective && world.rank() == 0) return world.barrier();
    world.recv(std::span{&word, 1}, world.rank() + 1);
  });
  require_all(endings, "timeout", {3});
  CHECK_THAT(endings[0].message, says("\n  rank 3 (") && says("it last finished call 1, barrier"));
}

}  // namespace test
