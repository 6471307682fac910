// shrink: the survivors go on without lost ranks. tests/chaos injects the same faults at random moments.
#include <sys/mount.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <numeric>

#include "support/hosts.hpp"

namespace test {
namespace {

rondo::error failure_of(rondo::communicator& world) {
  return error_from([&] {
    for (;;) world.barrier();
  });
}

// `ranks` are the numbers, in the old communicator, of those that must be in the new one.
void expect_members(rondo::communicator& fresh, const rondo::communicator& old, const std::vector<int>& ranks) {
  const int mine = old.rank();
  std::vector<int> all(static_cast<std::size_t>(fresh.size()));
  fresh.allgather(std::span{&mine, 1}, all);
  expect(all == ranks && fresh.previous_ranks() == ranks, rondo::detail::rank_list(all));
}

void require_finished_but(const std::vector<ending>& endings, const std::vector<int>& others) {
  for (int rank = 0; const ending& e : endings)
    if (std::ranges::count(others, rank++) == 0) require_ending(e, "finished");
}

}  // namespace

TEST_CASE("survivors go on in their old order, and receive nothing of the old traffic", "[processes][all_transports]") {
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  const int victim = GENERATE(0, 2);
  std::vector<int> rest{0, 1, 2, 3};
  std::erase(rest, victim);
  const auto endings = run_world(as::processes, 4, path, [&](rondo::communicator& world) {
    const int stale = -1;
    if (world.rank() == rest[0]) world.send(std::span{&stale, 1}, rest[1]);
    world.barrier();
    std::vector<int> data(300'000);
    error_from([&] {
      for (;;) world.allreduce(data, [&](int a, int b) { return world.rank() == victim ? ::raise(SIGKILL) : a + b; });
    });
    rondo::communicator fresh = world.shrink();
    expect_members(fresh, world, rest);
    int word = 7;
    if (fresh.rank() == 0) fresh.send(std::span{&word, 1}, 1);
    if (fresh.rank() == 1) fresh.recv(std::span{&word, 1}, 0);
    std::ranges::fill(data, word);
    fresh.allreduce(data);
    expect(std::ranges::count(data, 21) == std::ssize(data));
    expect(error_from([&] { world.barrier(); }).ranks() == std::vector{victim});
  });
  require_finished_but(endings, {victim});
}

TEST_CASE("the last common call is the least that any survivor finished") {
  const shared<std::atomic<int>> ahead;
  require_all(run_world(as::threads, 3, {}, [&](rondo::communicator& world) {
    // Rank 2 is the furthest behind, and leaves.
    for (int call = 0; call < 7 - (2 * world.rank()); ++call) std::ignore = world.broadcast(call, 0);
    ++*ahead;
    wait_until([&] { return *ahead == 3; });
    if (world.rank() == 2) return world.abort("enough");
    error_from([&] { await_failure(world); });
    const rondo::communicator fresh = world.shrink();
    expect(world.last_call() == (world.rank() == 0 ? 7 : 5) && fresh.last_common_call() == 5);
    expect(fresh.size() == 2 && fresh.last_call() == 0);
  }));
}

TEST_CASE("a second death at any stage of a shrink gives one membership", "[processes]") {
  enum class stage : std::uint8_t { before, after_voting, in_set_up };
  const stage when = GENERATE(stage::before, stage::after_voting, stage::in_set_up);
  const shared<std::atomic<bool>> dying;
  const auto endings = run_job(as::processes, 5, [&](const rondo::job& job) {
    bool shrinking = false;
    const auto die = [&] {
      // Rank 1 hands out the new shared memory. If rank 2 got that without waiting, it would outlive the set-up.
      if (job.rank() == 1 && shrinking && when == stage::in_set_up) wait_until([&] { return dying->load(); });
      if (job.rank() != 2 || !shrinking) return;
      *dying = true;
      ::raise(SIGKILL);
    };
    rondo::communicator world{job, {.on_idle = die}};
    world.barrier();
    if (world.rank() == 0) ::raise(SIGKILL);
    failure_of(world);
    shrinking = true;
    if (when == stage::before) die();
    if (when == stage::after_voting && world.rank() == 4) wait_until([&] { return dying->load(); });
    if (when == stage::in_set_up && world.rank() == 2)
      std::this_thread::sleep_for(500ms);  // the last to vote does not wait
    rondo::communicator fresh = world.shrink();
    expect_members(fresh, world, {1, 3, 4});
  });
  require_finished_but(endings, {0, 2});
}

TEST_CASE("survivors that the mesh no longer connects find each other", "[processes]") {
  const shared<std::atomic<int>> joined;
  require_finished_but(run_world(as::processes, 12, {},
                                 [&](rondo::communicator& world) {
                                   ++*joined;
                                   wait_until([&] { return *joined == 12; });
                                   if (world.rank() % 3 != 0) ::raise(SIGKILL);
                                   failure_of(world);
                                   rondo::communicator fresh = world.shrink();
                                   expect_members(fresh, world, {0, 3, 6, 9});
                                 }),
                       {1, 2, 4, 5, 7, 8, 10, 11});
}

TEST_CASE("a split communicator shrinks by itself, without a member that has only destroyed it") {
  require_all(run_world(as::threads, 7, {}, [](rondo::communicator& world) {
    rondo::communicator part = world.split(world.rank() % 3 == 0 ? 0 : 1, -world.rank());
    expect(world.rank() % 3 != 0 || part.previous_ranks() == std::vector{6, 3, 0});
    if (world.rank() == 3) part = rondo::communicator{};
    if (world.rank() == 0 || world.rank() == 6) {
      expect(failure_of(part).ranks() == std::vector{1});
      rondo::communicator fresh = part.shrink();
      expect_members(fresh, part, {0, 2});
      expect(fresh.describe().find("shrunk from a job") != std::string::npos);
    }
    expect(world.allreduce(1) == 7);
  }));
}

TEST_CASE("shrink keeps everyone where nothing has failed, and is a mismatch with another call") {
  require_all(run_world(as::threads, GENERATE(1, 3), {}, [](rondo::communicator& world) {
    std::vector<int> all(static_cast<std::size_t>(world.size()));
    std::iota(all.begin(), all.end(), 0);
    for (int again = 0; again < 3; ++again) {
      rondo::communicator fresh = world.shrink();
      expect_members(fresh, world, all);
      expect(world.allreduce(1) == world.size());
    }
    if (world.rank() != 0) expect(mentions(failure_of(world), "shrink at shrink_test.cpp"));
    rondo::communicator fresh = world.shrink();
    expect_members(fresh, world, all);
  }));
}

TEST_CASE("a rank that wakes after being dropped gets an error and disturbs nobody", "[processes]") {
  const rondo::options path{.transport = GENERATE("shm", "tcp"), .liveness = 1s};
  const bool job_is_over = GENERATE(false, true);
  const shared<std::atomic<pid_t>> frozen;
  const shared<std::atomic<bool>> gave_up;
  const shared<std::atomic<int>> done;
  require_all(run_job(as::processes, 3, [&](const rondo::job& job) {
    std::optional<rondo::communicator> world{std::in_place, job, path};
    if (job.rank() == 0) *frozen = ::getpid();
    world->barrier();
    if (job.rank() == 0) ::raise(SIGSTOP);
    const rondo::error problem = failure_of(*world);
    expect(problem.code() == errc::unreachable && problem.ranks() == std::vector{0}, problem.what());
    if (job.rank() == 0) {
      const rondo::error refusal = error_from([&] { std::ignore = world->shrink(); });
      world->abort("in vain");
      *gave_up = true;
      return expect(refusal.code() == errc::unreachable && mentions(refusal, "has been dropped"), refusal.what());
    }
    world = world->shrink();
    expect(world->allreduce(1) == 2);
    if (job_is_over) world.reset();
    if (++*done == 2) ::kill(*frozen, SIGCONT);
    while (world && world->allreduce(*gave_up ? 1 : 0) < 2) std::this_thread::sleep_for(1ms);
    if (world) world->close();
  }));
}

TEST_CASE("of the two sides of a network partition, only a majority goes on", "[hosts]") {
  const auto [places, majority] = GENERATE(std::pair{std::vector{0, 0, 1, 1}, std::vector<int>{}},
                                           std::pair{std::vector{0, 1, 1, 0, 1}, std::vector{1, 2, 4}});
  on_hosts(2, "10.1.0.", [&, placed = places, winners = majority](const network& hosts) {
    expect_all(run_across(hosts, placed, {.liveness = 1s}, [&](rondo::communicator& world) {
      world.barrier();
      if (world.rank() == 0) hosts.ip(0, "link set port1 nomaster");
      expect(failure_of(world).code() == errc::unreachable);
      if (std::ranges::count(winners, world.rank()) != 0) {
        rondo::communicator fresh = world.shrink();
        return expect_members(fresh, world, winners);
      }
      for (int again = 0; again < 2; ++again) {
        const rondo::error refusal = error_from([&] { std::ignore = world.shrink(); });
        expect(refusal.code() == errc::unreachable && mentions(refusal, "without a majority"), refusal.what());
      }
    }));
  });
}

TEST_CASE("a late rank beyond a partition is not dropped before it can know of the partition", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    const shared<std::atomic<bool>> mended;
    const shared<std::atomic<int>> done;
    expect_all(
        run_across(hosts, {0, 0, 1}, {.timeout = 1s, .liveness = 4s, .log = "off"}, [&](rondo::communicator& world) {
          world.within(1min).barrier();
          if (world.rank() == 2) {
            wait_until([&] { return mended->load(); });
            return expect(error_from([&] { std::ignore = world.shrink(); }).code() == errc::unreachable);
          }
          if (world.rank() == 0) hosts.ip(0, "link set port1 nomaster");
          if (world.rank() == 0) world.abort("a fresh start");
          error_from([&] { await_failure(world); });
          world = world.shrink();
          world.close();
          if (++*done != 2) return;
          hosts.ip(0, "link set port1 master wire");
          *mended = true;
        }));
  });
}

TEST_CASE("deaths after a frozen rank has been dropped need no majority", "[processes]") {
  const shared<std::atomic<pid_t>> frozen;
  const shared<std::atomic<int>> shrunk;
  const auto endings = run_world(as::processes, 13, {.liveness = 2s}, [&](rondo::communicator& world) {
    if (world.rank() == 12) *frozen = ::getpid();
    world.barrier();
    if (world.rank() == 12) ::raise(SIGSTOP);
    failure_of(world);
    world = world.shrink();
    if (++*shrunk == 1) ::kill(*frozen, SIGKILL);
    wait_until([&] { return *shrunk == 12; });
    if (world.rank() != 0) ::raise(SIGKILL);
    failure_of(world);
    expect(world.shrink().size() == 1);
  });
  require_ending(endings[0], "finished");
}

TEST_CASE("a rank that does not call shrink is dropped, if the rest are a majority") {
  const int size = GENERATE(2, 3);
  const shared<std::atomic<int>> done;
  require_all(run_world(as::threads, size, {.timeout = 1s, .log = "off"}, [&](rondo::communicator& world) {
    if (world.rank() == 0) {
      wait_until([&] { return *done == size - 1; });
      if (size == 2) return expect(world.shrink().size() == 1);  // the other has given up
      return expect(mentions(error_from([&] { std::ignore = world.shrink(); }), "has been dropped"));
    }
    expect(failure_of(world).code() == errc::timeout);
    if (size == 3) {
      rondo::communicator fresh = world.shrink();
      expect_members(fresh, world, {1, 2});
    } else {
      const rondo::error refusal = error_from([&] { std::ignore = world.shrink(); });
      expect(refusal.code() == errc::timeout && mentions(refusal, "rank 0 holds up shrink"), refusal.what());
    }
    ++*done;
  }));
}

TEST_CASE("a stop token ends a shrink, and the others go on without that rank") {
  std::stop_source stop;
  const shared<std::atomic<bool>> stopped;
  require_all(run_job(as::threads, 3, [&](const rondo::job& job) {
    bool shrinking = false;
    rondo::communicator world{job, {.stop = job.rank() == 2 ? stop.get_token() : std::stop_token{}, .on_idle = [&] {
                                      if (shrinking) stop.request_stop();
                                    }}};
    world.barrier();
    if (world.rank() == 0) world.abort("a fresh start");
    failure_of(world);
    if (world.rank() == 2) {
      shrinking = true;
      expect(error_from([&] { std::ignore = world.shrink(); }).code() == errc::aborted);
      *stopped = true;
      return;
    }
    wait_until([&] { return stopped->load(); });
    rondo::communicator fresh = world.shrink();
    expect_members(fresh, world, {0, 1});
  }));
}

TEST_CASE("the recovery loop ends on an error that shrinking cannot cure") {
  const std::string fault = GENERATE("a mismatch", "a bad root", "a bad peer", "a bad root behind a request");
  const auto endings = run_world(as::threads, 2, {}, [&](rondo::communicator& world) {
    std::vector<int> data(1 + static_cast<std::size_t>(world.rank()));
    for (int rounds = 0; rounds < 20; ++rounds) {
      try {
        const rondo::request pending = fault.ends_with("request") ? world.async().barrier() : rondo::request{};
        if (fault.ends_with("request")) world.async().broadcast(data, 2).wait();
        world.barrier();
        if (fault == "a mismatch") world.allreduce(data);
        if (fault == "a bad root") world.broadcast(data, 2);
        if (fault == "a bad peer") world.send(data, 2);
      } catch (const rondo::error&) {  // NOLINT(bugprone-empty-catch): as in C, the shrink comes after the handler
      }
      world = world.shrink();
    }
  });
  for (const ending& e : endings) {
    CHECK(e.how == (fault == "a mismatch" ? "mismatch" : "invalid_argument"));
    CHECK_THAT(e.message, says("shrinking cannot cure"));
  }
}

TEST_CASE("errors that the program gets past may be answered by a shrink any number of times") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    std::array<int, 1> data{};
    for (int round = 0; round < 8; ++round) {
      for (int call = 0; call < round; ++call) world.barrier();
      error_from([&] { world.broadcast(data, 2); });
      world = world.shrink();
    }
    for (int round = 0; round < 8; ++round) {
      world.abort("on purpose");
      world = world.shrink();
    }
  }));
}

TEST_CASE("a stall that comes back at the same call does not end a job that advances") {
  std::atomic<int> timeouts = 0;
  require_all(run_world(as::threads, 2, {.log = "off"}, [&](rondo::communicator& world) {
    for (int epoch = 1; epoch <= 6; ++epoch) {
      world.barrier();
      if (world.rank() == 0)
        timeouts += error_from([&] { world.within(1ms).barrier(); }).code() == errc::timeout ? 1 : 0;
      wait_until([&] { return timeouts >= epoch; });
      world = world.shrink();
    }
  }));
}

TEST_CASE("without /proc, a rank that was frozen and cut off does not go on as a second job", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    const shared<std::atomic<pid_t>> frozen;
    const shared<std::atomic<int>> joined;
    const shared<std::atomic<int>> finished;
    hosts.join(0);
    std::ofstream{"/proc/sys/net/ipv4/tcp_orphan_retries"} << 1;  // the host forgets a closed connection in seconds
    expect_all(run_job(as::processes, 4, [&](const rondo::job& local) {
      if (local.rank() == 3) {
        wait_until([&] { return *joined == 3; });
        ::kill(*frozen, SIGSTOP);
        hosts.ip(0, "link set port1 nomaster");
        wait_until([&] { return *finished == 2; });
        const char* const forgotten = "! PATH=$PATH:/usr/sbin ss -tnH dst 10.1.0.2 | grep -q .";
        wait_until([&] { return std::system(forgotten) == 0; });  // NOLINT(*-command-processor)
        hosts.ip(0, "link set port1 master wire");
        return expect(::kill(*frozen, SIGCONT) == 0);
      }
      hosts.join(local.rank() / 2);
      expect(::mount("tmpfs", "/proc", "tmpfs", 0, nullptr) == 0);
      {
        rondo::communicator world{rondo::job::at("10.1.0.1:29400", local.rank(), 3),
                                  {.secret = "test", .liveness = 1s}};
        if (world.rank() == 2) *frozen = ::getpid();
        world.barrier();
        ++*joined;
        error_from([&] { await_failure(world); });
        if (world.rank() == 2)
          return expect(error_from([&] { std::ignore = world.shrink(); }).code() == errc::unreachable);
        expect(world.shrink().size() == 2);
      }
      ++*finished;
    }));
  });
}

TEST_CASE("a refused call does not count as a step that its rank must undo") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    std::array<int, 1> data{};
    world.allreduce(data);
    error_from([&] {
      if (world.rank() == 0) world.refuse("a bad argument");
      world.allreduce(data);
    });
    const std::uint64_t finished = world.last_call();
    world = world.shrink();
    expect(finished == (world.rank() == 0 ? 2U : 1U) && world.last_common_call() == finished);
  }));
}

TEST_CASE("a batch of the communicator that a shrink has replaced is refused") {
  rondo::communicator world;
  auto batch = world.batch();
  world = world.shrink();
  CHECK_THROWS_WITH(batch.barrier(), says("destroyed or replaced"));
  CHECK_THROWS_WITH(batch.run(), says("destroyed or replaced"));
}

}  // namespace test
