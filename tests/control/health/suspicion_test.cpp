// What it takes for a rank on another host to be called dead or silent.
#include <unistd.h>

#include <csignal>

#include "support/hosts.hpp"
#include "support/programs.hpp"

namespace test {

TEST_CASE("a rank that cannot hear the others does not outweigh them", "[hosts]") {
  const char* const loss = GENERATE("meta length > 600 drop", "iifname wire drop");
  on_hosts(4, "10.1.0.", [&](const network& hosts) {
    const milestone made_calls;
    const auto body = [&](rondo::communicator& world, const std::atomic<bool>& /*over*/) {
      for (int i = 0; i < 100; ++i) world.barrier();
      made_calls.reach();
      const rondo::error first = error_from([&] { sum_until(world, false, 10'000); });
      const bool deaf = world.rank() == 2 || world.rank() == 3;
      if (deaf) return expect(error_from([&] { std::ignore = world.shrink(); }).code() == errc::unreachable);
      expect(first.code() == errc::unreachable && (first.ranks().at(0) == 2 || first.ranks().at(0) == 3), first.what());
      while (world.size() > 3) world = world.shrink();
      expect(world.allreduce(1) == 3);
    };
    expect_all(run_disturbed(hosts, {0, 1, 2, 2, 3}, {.liveness = 1500ms}, body, [&] {
      made_calls.await(5);
      hosts.filter(2, loss);
    }));
  });
}

TEST_CASE("a firewall between two ranks that others can reach is blamed on the path, whatever it answers", "[hosts]") {
  const std::string verdict = GENERATE("drop", "reject with tcp reset");
  on_hosts(3, "10.1.0.", [&](const network& hosts) {
    const auto body = [](rondo::communicator& world, const std::atomic<bool>& /*over*/) {
      std::array<int, 3> words{};
      const rondo::error first = error_from([&] {
        for (;;) world.alltoall(std::array<int, 3>{}, words);
      });
      expect(first.code() == errc::transport && first.ranks() == std::vector{1, 2}, first.what());
      expect(mentions(first, "No new connection opens"), first.what());
      expect(error_from([&] { std::ignore = world.shrink(); }).code() == errc::transport);
    };
    expect_all(run_disturbed(hosts, {0, 1, 2}, {.timeout = 4s, .liveness = 1500ms}, body, [&] {
      hosts.filter(1, "ip saddr 10.1.0.3 meta l4proto tcp " + verdict);
      hosts.filter(2, "ip saddr 10.1.0.2 meta l4proto tcp " + verdict);
    }));
  });
}

TEST_CASE("a rank that gets only short packets is dropped, though all heartbeats but a few are short", "[hosts]") {
  on_hosts(4, "10.1.0.", [](const network& hosts) {
    const auto body = [](rondo::communicator& world, const std::atomic<bool>& /*over*/) {
      const rondo::error first = error_from([&] { sum_until(world, false, 65'536); });
      if (world.rank() == 2)
        return expect(error_from([&] { std::ignore = world.shrink(); }).code() == errc::unreachable);
      expect(first.code() == errc::unreachable && first.ranks() == std::vector{2}, first.what());
      expect(world.shrink().previous_ranks() == std::vector{0, 1, 3});
    };
    expect_all(run_disturbed(hosts, {0, 1, 2, 3}, {.timeout = 10s, .liveness = 3s}, body,
                             [&] { hosts.filter(2, "meta length > 1100 drop"); }));
  });
}

TEST_CASE("a firewall that resets all connections and refuses new ones proves no death", "[hosts]") {
  const std::string answer = GENERATE("icmpx port-unreachable", "tcp reset");
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    const auto body = [](rondo::communicator& world, const std::atomic<bool>& over) { sum_until(world, over, 10); };
    expect_all(run_disturbed(hosts, {0, 1}, {}, body, [&] {
      for (const int host : {0, 1}) hosts.filter(host, "tcp flags syn reject with " + answer);
      hosts.reset_connections(1);
      std::this_thread::sleep_for(1500ms);
      for (const int host : {0, 1}) hosts.clear_filter(host);
    }));
  });
}

TEST_CASE("a firewall that goes on refusing leaves one job, and not two", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    const auto body = [](rondo::communicator& world, const std::atomic<bool>& /*over*/) {
      const rondo::error first = error_from([&] { sum_until(world, false, 10); });
      expect(first.code() == errc::unreachable && mentions(first, "firewall"), first.what());
      if (world.rank() != 2) return expect(world.shrink().size() == 2);
      expect(error_from([&] { std::ignore = world.shrink(); }).code() == errc::unreachable);
    };
    expect_all(run_disturbed(hosts, {0, 0, 1}, {.liveness = 1500ms}, body, [&] {
      for (const int host : {0, 1}) hosts.filter(host, "iifname wire tcp flags syn reject with tcp reset");
      hosts.reset_connections(1);
    }));
  });
}

TEST_CASE("a death on another host is proved, even if the rank had stopped reading or its host goes too", "[hosts]") {
  const int victim = GENERATE(0, 1);
  const bool had_stopped = GENERATE(false, true);
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    const auto endings = run_across(hosts, {0, 1}, {.liveness = rondo::forever}, [&](rondo::communicator& world) {
      const std::vector<pid_t> pids{world.broadcast(::getpid(), 0), world.broadcast(::getpid(), 1)};
      world.barrier();
      if (world.rank() == victim) wait_until([] { return false; });
      const pid_t other = pids[static_cast<std::size_t>(victim)];
      if (had_stopped) {
        ::kill(other, SIGSTOP);
        std::this_thread::sleep_for(700ms);  // so that a heartbeat lies unread
      }
      hosts.filter(victim, "tcp flags syn drop");
      ::kill(other, SIGKILL);
      expect(error_from([&] { await_failure(world); }).code() == errc::peer_lost);
      expect(world.shrink().size() == 1);
    });
    const ending& survivor = endings[victim == 0 ? 1 : 0];
    expect(survivor.how == "finished", survivor.message);
  });
}

TEST_CASE("a peer that leaves is noticed however many others are awaited too", "[footprint]") {
  constexpr int size = 96;
  constexpr int leaver = 91;  // no neighbour of rank 0, and the last that it asks about
  const milestone noticed;
  require_all(run_world(as::processes, size, {}, [&](rondo::communicator& world) {
    {
      rondo::communicator part = world.split(0);
      if (world.rank() == 0) {
        std::vector<int> words(size);
        auto batch = part.within(1min).batch();
        for (int peer = 1; peer <= leaver; ++peer)
          batch.recv(std::span{words}.subspan(static_cast<std::size_t>(peer), 1), peer);
        const rondo::error left = error_from([&] { batch.run(); });
        noticed.reach();
        expect(left.code() == errc::peer_lost && left.ranks() == std::vector{leaver}, left.what());
      } else if (world.rank() != leaver) {
        noticed.await();
      }
    }
    world.barrier();
  }));
}

}  // namespace test
