// Ranks that die, freeze, leave or abort. No launcher is there to kill the survivors, so a hang would show.
#include <unistd.h>

#include <csignal>

#include "support/hosts.hpp"

namespace test {

TEST_CASE("every survivor names the rank that was killed in the middle of a call", "[processes][all_transports]") {
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  const int victim = GENERATE(0, 5);
  const auto endings = run_world(as::processes, 8, path, [&](rondo::communicator& world) {
    std::vector<int> data(200'000);
    for (int call = 0;; ++call)
      world.allreduce(data,
                      [&](int a, int b) { return world.rank() == victim && call == 3 ? ::raise(SIGKILL) : a + b; });
  });
  for (int rank = 0; rank < 8; ++rank) {
    const ending& e = endings[static_cast<std::size_t>(rank)];
    if (rank == victim) {
      require_ending(e, "vanished");
    } else {
      require_ending(e, "peer_lost", {victim});
    }
  }
  CHECK_THAT(endings[1].message, says(text("rank ", victim, " (")) && says(", pid ") && says("died"));
}

TEST_CASE("a failed communicator stays failed, and check finds out without a call", "[processes]") {
  const auto endings = run_world(as::processes, 2, {}, [](rondo::communicator& world) {
    world.barrier();
    if (world.rank() == 1) ::raise(SIGKILL);
    const rondo::error first = error_from([&] { await_failure(world); });
    expect(first.code() == errc::peer_lost && first.message() == error_from([&] { world.barrier(); }).message());
    world.close();  // does not throw, since the failure has been reported
  });
  require_ending(endings[0], "finished");
}

TEST_CASE("a death is seen although the dead rank's forked child lives on", "[processes]") {
  const shared<std::atomic<bool>> seen;
  const auto endings = run_world(as::processes, 2, {}, [&](rondo::communicator& world) {
    world.barrier();
    if (world.rank() == 1 && ::fork() == 0) {
      for (int i = 0; i < 60'000 && !*seen; ++i) std::this_thread::sleep_for(1ms);
      ::_exit(*seen = true);
    }
    if (world.rank() == 1) ::raise(SIGKILL);
    expect(error_from([&] { world.barrier(); }).code() == errc::peer_lost && !seen->exchange(true));
  });
  require_ending(endings[0], "finished");
}

TEST_CASE("a short freeze is survived and a long one is unreachable", "[processes]") {
  const shared<std::atomic<pid_t>> frozen;
  const auto endings = run_world(as::processes, 3, {.liveness = 3s}, [&](rondo::communicator& world) {
    if (world.rank() == 2) *frozen = ::getpid();
    world.barrier();
    if (world.rank() == 0) {
      ::kill(*frozen, SIGSTOP);
      std::this_thread::sleep_for(1s);
      ::kill(*frozen, SIGCONT);
    }
    expect(world.allreduce(1) == 3);
    if (world.rank() == 2) ::raise(SIGSTOP);
    const rondo::error problem = error_from([&] { world.barrier(); });
    ::kill(*frozen, SIGKILL);
    throw rondo::error{problem};
  });
  require_ending(endings[0], "unreachable", {2});
}

TEST_CASE("a host whose link is cut is unreachable", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    const auto endings = run_job(as::processes, 2, [&](const rondo::job& local) {
      hosts.join(local.rank());
      rondo::communicator world{rondo::job::at("10.1.0.1:29400", local.rank(), 2), {.secret = "test", .liveness = 1s}};
      world.barrier();
      if (world.rank() == 1) hosts.ip(1, "link set wire down");
      world.barrier();
      world.barrier();
    });
    expect_all(endings, "unreachable");
    expect(endings[0].ranks == std::vector{1} && endings[1].ranks == std::vector{0});
  });
}

TEST_CASE("a rank that leaves early is named with its last call", "[all_transports]") {
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  const auto endings = run_world(as::threads, 4, path, [](rondo::communicator& world) {
    for (int call = 0; call < (world.rank() == 1 ? 9 : 10); ++call) std::ignore = world.allreduce(1.0);
  });
  require_ending(endings[1], "finished");
  for (const std::size_t rank : {0U, 2U, 3U}) {
    require_ending(endings[rank], "peer_lost", {1});
    CHECK_THAT(endings[rank].message, says("left after call 9, allreduce sum of 1 float64 at death_test.cpp:"));
  }
}

TEST_CASE("everyone gets a broadcast whose root exits right after it", "[processes][all_transports]") {
  const rondo::options path = GENERATE(from_range(every_path()));
  const std::size_t count = GENERATE(10U, 4'000'000U);
  INFO(name_of(path));
  require_all(run_world(as::processes, 3, path, [&](rondo::communicator& world) {
    std::vector<int> data(count, world.rank() + 1);
    world.barrier();
    if (world.rank() != 0) std::this_thread::sleep_for(world.rank() * 40ms);
    world.broadcast(data, 0);
    expect(std::ranges::count(data, 1) == std::ssize(data));
  }));
}

TEST_CASE("abort from another thread ends every rank's wait with its reason", "[all_transports]") {
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  const auto endings = run_world(as::threads, 3, path, [](rondo::communicator& world) {
    world.barrier();
    std::jthread other;
    if (world.rank() == 2) other = std::jthread{[&] { world.abort("the loss is NaN"); }};
    for (;;) world.barrier();
  });
  require_all(endings, "aborted", {2});
  CHECK_THAT(endings[0].message, says("aborted: the loss is NaN"));
}

TEST_CASE("a stop token aborts the job") {
  std::stop_source stop;
  const auto endings = run_job(as::threads, 2, [&](const rondo::job& job) {
    rondo::communicator world{job, {.stop = job.rank() == 1 ? stop.get_token() : std::stop_token{}}};
    world.barrier();
    if (world.rank() == 0) stop.request_stop();
    for (;;) world.barrier();
  });
  require_all(endings, "aborted", {1});
}

TEST_CASE("a stop token reports all of a job's communicators before it waits for any", "[processes]") {
  const shared<std::atomic<bool>> has_stopped;
  require_all(run_job(as::processes, 2, [&](const rondo::job& job) {
    std::stop_source stop;  // NOLINT(misc-const-correctness): request_stop is const only in libstdc++
    rondo::communicator world{job, {.stop = stop.get_token()}};
    // A token's callbacks run from the latest to the earliest, so this one holds up the abort of `world`.
    const std::stop_callback hold{stop.get_token(), [&] { wait_until([&] { return has_stopped->load(); }); }};
    rondo::communicator part = world.split(0);
    world.barrier();
    if (world.rank() == 0) return expect(stop.request_stop());
    expect(error_from([&] { await_failure(world); }).code() == errc::aborted);
    *has_stopped = true;
  }));
}

TEST_CASE("an operator that throws on one rank fails the others and reaches its own caller", "[all_transports]") {
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  const auto endings = run_world(as::threads, 2, path, [](rondo::communicator& world) {
    std::ignore =
        world.allreduce(1, [&](int a, int b) { return world.rank() == 1 ? throw std::range_error{"too big"} : a + b; });
    world.barrier();
  });
  require_ending(endings[0], "aborted", {1});
  require_ending(endings[1], "threw");
  CHECK_THAT(endings[0].message, says("failed: too big"));
}

TEST_CASE("when several ranks fail at once, all others name the same one", "[processes]") {
  const bool killed = GENERATE(false, true);
  const shared<std::atomic<int>> joined;
  const auto endings = run_world(as::processes, 9, {}, [&](rondo::communicator& world) {
    ++*joined;
    while (*joined < 9) std::this_thread::yield();
    if (world.rank() % 3 == 1) {
      if (killed) ::raise(SIGKILL);
      world.abort("me too");
    }
    world.barrier();
  });
  REQUIRE(endings[0].ranks.size() == 1);
  CHECK(endings[0].ranks[0] % 3 == 1);
  for (const ending& e : endings)
    if (!killed || e.how != "vanished") require_ending(e, killed ? "peer_lost" : "aborted", endings[0].ranks);
}

TEST_CASE("every survivor names a rank that is killed during start-up", "[processes]") {
  struct fatal_tcp : rondo::transport::tcp {
    explicit fatal_tcp(rondo::transport::context& job) : tcp{job} {
      if (job.rank() == 0) ::raise(SIGKILL);
      std::ignore = job.allgather("an address");
    }
  };
  const auto endings =
      run_job(as::processes, 6, [](const rondo::job& job) { rondo::basic_communicator<fatal_tcp>{job}.barrier(); });
  require_all({endings.begin() + 1, endings.end()}, "peer_lost", {0});
}

TEST_CASE("pending requests end when a rank is killed, also those that do not involve it",
          "[processes][all_transports]") {
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  const shared<std::atomic<int>> posted;
  const auto endings = run_world(as::processes, 3, path, [&](rondo::communicator& world) {
    if (world.rank() == 2) {
      wait_until([&] { return *posted == 2; });
      ::raise(SIGKILL);
    }
    std::vector<int> data(100'000);
    int word = 0;
    const std::array requests{world.async().allreduce(data), world.async().barrier(),
                              world.async().recv(std::span{&word, 1}, 1 - world.rank())};
    ++*posted;
    for (const rondo::request& r : requests) expect(error_from([&] { r.wait(); }).ranks() == std::vector{2});
  });
  require_all({endings[0], endings[1]});
}

}  // namespace test
