// Connections that fail between ranks that are alive. tests/chaos brings the same at random moments.

#include "support/hosts.hpp"
#include "support/programs.hpp"

namespace test {
namespace {

void sum_and_close(rondo::communicator& world, const std::atomic<bool>& over) {
  for (const std::size_t count : {3'000'000U, 10U}) sum_until(world, over, count);
  world.close();
}

}  // namespace

TEST_CASE("calls go on through resets of every connection, between hosts and on loopback", "[hosts]") {
  const auto [places, security] =
      GENERATE(std::pair{std::vector{0, 1, 1}, "encrypted"}, std::pair{std::vector{0, 1}, "authenticated"},
               std::pair{std::vector{1, 1}, "encrypted"});
  on_hosts(2, "10.1.0.", [placed = places, level = security](const network& hosts) {
    expect_all(run_disturbed(hosts, placed, {.transport = "tcp", .security = level}, sum_and_close, [&] {
      for (int i = 0; i < 12; ++i) {
        std::this_thread::sleep_for(40ms);
        hosts.reset_connections(i % 2);
      }
    }));
  });
}

TEST_CASE("ranks that wait at the rendezvous keep their places through a reset", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    expect_all(run_job(as::processes, 3, [&](const rondo::job& local) {
      for (int reset = 0; local.rank() == 2 && reset < 2; ++reset) {
        wait_until([&] { return hosts.run(1, "ss -Htni state established").find("bytes_rec") != std::string::npos; });
        std::this_thread::sleep_for(100ms);
        hosts.reset_connections(reset);
      }
      hosts.join(std::min(local.rank(), 1));
      expect(rondo::communicator{rondo::job::at("10.1.0.1:29400", local.rank(), 3), {.secret = "test"}}.allreduce(1) ==
             3);
    }));
  });
}

TEST_CASE("start-up outlasts an altered byte from the rendezvous, and a host that is unreachable at first", "[hosts]") {
  const std::string fault = GENERATE("tcp sport 29400 ip length 79 quota until 100 bytes @th,320,8 set 0x55",
                                     "tcp flags syn reject with icmp type host-unreachable");
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    hosts.filter(1, fault);
    expect_all(run_job(as::processes, 4, [&](const rondo::job& local) {
      if (local.rank() == 3) {
        std::this_thread::sleep_for(1s);
        return hosts.clear_filter(1);
      }
      if (local.rank() == 2) std::this_thread::sleep_for(500ms);
      hosts.join(local.rank() % 2);
      rondo::communicator world{rondo::job::at("10.1.0.1:29400", local.rank(), 3), {.secret = "test"}};
      expect(world.allreduce(1) == 3);
    }));
  });
}

TEST_CASE("messages between ranks that are no neighbours wait out a gap", "[hosts]") {
  on_hosts(3, "10.1.0.", [](const network& hosts) {
    const auto body = [](rondo::communicator& world, const std::atomic<bool>& over) {
      rondo::communicator rest = world.split(world.rank() == 6 ? rondo::no_color : 0);
      if (world.rank() == 6) return;  // so that the others have reason to ask who has left
      const int opposite = (rest.rank() + 3) % 6;
      do {
        for (int i = 0; i < 200; ++i) {
          std::array word{i};
          rest.sendrecv(word, opposite, word, opposite);
          expect(word[0] == i);
          std::this_thread::sleep_for(1ms);
        }
      } while (rest.allreduce(over ? 1 : 0, rondo::min) == 0);
      rest.close();
    };
    expect_all(run_disturbed(hosts, {0, 0, 2, 1, 1, 1, 0}, {}, body, [&] {
      std::this_thread::sleep_for(300ms);
      hosts.ip(0, "link set port2 down");
      std::this_thread::sleep_for(4s);  // which outlasts ARP, so that connections fail and do not only hang
      hosts.ip(0, "link set port2 up");
    }));
  });
}

TEST_CASE("flows that a firewall has forgotten are dialed again, and idle ones are kept alive", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    const milestone connected;
    const auto body = [&](rondo::communicator& world, const std::atomic<bool>& over) {
      world.barrier();
      connected.reach();
      wait_until([&] { return over.load(); });
      sum_and_close(world, over);
    };
    expect_all(run_disturbed(hosts, {0, 1}, {.liveness = 4s}, body, [&] {
      connected.await(2);
      wait_until([&] { return hosts.run(1, "ss -Htno state established").find("keepalive") != std::string::npos; });
      hosts.forget_flows(1);
    }));
  });
}

TEST_CASE("a message outlives its communicator and its sender, though its connection is lost on the way", "[hosts]") {
  const bool sender_stays = GENERATE(false, true);
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    const milestone connected;
    const auto body = [&](rondo::communicator& world, const std::atomic<bool>& over) {
      {
        rondo::communicator part = world.split(0);
        connected.reach();
        wait_until([&] { return over.load(); });
        std::array word{world.rank()};
        if (world.rank() == 1) part.send(word, 0);
        if (world.rank() == 0) part.recv(word, 1);
        expect(word[0] == 1);
      }
      if (sender_stays) world.barrier();
    };
    expect_all(run_disturbed(hosts, {0, 1}, {}, body, [&] {
      connected.await(2);
      hosts.forget_flows(1, " mss:14");  // only data goes in full-sized segments
    }));
  });
}

}  // namespace test
