// Paths that stay broken, and hosts that have more than one.
#include <sys/resource.h>

#include "support/hosts.hpp"
#include "support/programs.hpp"

namespace test {
namespace {

void limit_rate(const network& hosts, int host, const std::string& interface, const std::string& rate) {
  hosts.run(host, text("tc qdisc add dev ", interface, " root tbf rate ", rate, " burst 64kb latency 20ms"));
}

void sum_long_buffers(rondo::communicator& world, const std::atomic<bool>& over) {
  sum_until(world, over, 500'000);
  world.close();
}

// Waits until the host has received `bytes` more on that interface.
void await_traffic(const network& hosts, int host, const std::string& interface, std::uint64_t bytes) {
  const std::uint64_t before = hosts.bytes_received(host, interface);
  wait_until([&] { return hosts.bytes_received(host, interface) > before + bytes; });
}

}  // namespace

TEST_CASE("a path that loses large packets is named with the MTU, and shrink throws until it is mended", "[hosts]") {
  const bool mended = GENERATE(false, true);
  on_hosts(3, "10.1.0.", [&](const network& hosts) {
    for (const int host : {1, 2}) {
      hosts.ip(host, "link set wire gso_max_segs 1");
      hosts.filter(host, "meta length > 1400 drop");
    }
    expect_all(run_across(
        hosts, {1, 2}, {.liveness = 1s},
        [&](rondo::communicator& world) {
          for (int i = 0; i < 100; ++i) world.barrier();  // so that a stall brings long control messages too
          std::vector<int> data(100'000, 1);
          const rondo::error broken = error_from([&] { world.allreduce(data); });
          expect(broken.code() == errc::transport && broken.ranks() == std::vector{0, 1}, broken.what());
          for (const char* const words : {"both are alive", "from wire (10.1.0.", "MTU"})
            expect(mentions(broken, words), broken.what());
          if (!mended) {
            const rondo::error again = error_from([&] { std::ignore = world.shrink(); });
            return expect(again.code() == errc::transport && mentions(again, "cannot cure"), again.what());
          }
          hosts.clear_filter(world.rank() + 1);
          world = world.shrink();
          std::ranges::fill(data, 1);
          world.allreduce(data);
          expect(std::ranges::count(data, 2) == std::ssize(data));
        },
        "10.1.0.2:29400"));
  });
}

TEST_CASE("long messages spread over two networks, go on when either fails, and return to it", "[hosts]") {
  on_hosts(3, "10.1.0.", [](const network& hosts) {
    hosts.add_network("second", "10.2.0.");
    for (const int host : {1, 2})
      for (const char* const interface : {"wire", "second"}) limit_rate(hosts, host, interface, "100mbit");
    expect_all(run_disturbed(hosts, {1, 2}, {.liveness = 4s}, sum_long_buffers, [&] {
      await_traffic(hosts, 2, "second", 2'000'000);
      for (const auto& [port, failing, other] :
           {std::tuple{"port2", "wire", "second"}, std::tuple{"second2", "second", "wire"}}) {
        hosts.ip(0, text("link set ", port, " nomaster"));
        await_traffic(hosts, 2, other, 6'000'000);
        hosts.ip(0, text("link set ", port, " master ", failing));
        await_traffic(hosts, 2, failing, 2'000'000);
      }
    }));
  });
}

TEST_CASE("short messages go back to their first network after a failover, and describe follows them", "[hosts]") {
  on_hosts(3, "10.1.0.", [](const network& hosts) {
    hosts.add_network("second", "10.2.0.");
    const auto body = [](rondo::communicator& world, const std::atomic<bool>& over) {
      sum_until(world, over, 1000);
      expect(world.describe().find("data goes over wire (10.1.0.") != std::string::npos, world.describe());
      expect(world.describe().find("second") == std::string::npos, world.describe());
    };
    expect_all(run_disturbed(hosts, {1, 2}, {.liveness = 4s}, body, [&] {
      await_traffic(hosts, 2, "wire", 500'000);
      hosts.ip(0, "link set port2 nomaster");
      await_traffic(hosts, 2, "second", 500'000);
      hosts.ip(0, "link set port2 master wire");
      await_traffic(hosts, 2, "wire", 2'000'000);
    }));
  });
}

TEST_CASE("a rank with few descriptors left, or none, is harmed neither by striping nor by a stranger", "[hosts]") {
  const std::size_t left = GENERATE(0U, 4U);
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    namespace os = rondo::detail::os;
    const milestone exhausted;
    const auto body = [&](rondo::communicator& world, const std::atomic<bool>& over) {
      world.barrier();
      const rlimit few{128, 128};
      expect(::setrlimit(RLIMIT_NOFILE, &few) == 0);
      std::vector<os::descriptor> taken;
      while (os::descriptor one = os::reserve_descriptor()) taken.push_back(std::move(one));
      taken.resize(taken.size() - left);
      exhausted.reach();
      sum_long_buffers(world, over);
    };
    expect_all(run_disturbed(hosts, {0, 1}, {.ports = "7000"}, body, [&] {
      exhausted.await(2);
      limit_rate(hosts, 1, "wire", "100mbit");
      hosts.run(0, "bash -c 'echo hello >/dev/tcp/10.1.0.2/7000'");
      await_traffic(hosts, 1, "wire", 20'000'000);
    }));
  });
}

TEST_CASE("a much slower network carries little, and short messages use one connection", "[hosts]") {
  on_hosts(3, "10.1.0.", [](const network& hosts) {
    hosts.add_network("slow", "10.2.0.");
    for (const int host : {1, 2}) {
      limit_rate(hosts, host, "wire", "200mbit");
      limit_rate(hosts, host, "slow", "5mbit");
    }
    const milestone counted;
    const auto body = [&](rondo::communicator& world, const std::atomic<bool>& over) {
      for (int i = 0; i < 5000; ++i) world.barrier();
      if (world.rank() == 0) {
        const std::string full_sized = hosts.run(1, "ss -HOtni state established | grep -c ' mss:14'");
        counted.reach();
        expect(full_sized == "1\n", full_sized);
      }
      sum_long_buffers(world, over);
    };
    expect_all(run_disturbed(hosts, {1, 2}, {}, body, [&] {
      counted.await();
      await_traffic(hosts, 2, "wire", 20'000'000);
      const std::uint64_t before = hosts.bytes_received(2, "slow");
      await_traffic(hosts, 2, "wire", 20'000'000);
      expect(before > 50'000 && hosts.bytes_received(2, "slow") - before < 1'000'000);
    }));
  });
}

}  // namespace test
