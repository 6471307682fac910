// What is particular to UCX and libfabric. The tests tagged [all_transports] run on them too.
#include <csignal>
#include <rondo/ofi.hpp>
#include <rondo/os/memory.hpp>
#include <rondo/ucx.hpp>

#include "support/fabrics.hpp"

namespace test {
namespace {

void reduce_short_and_long(auto& world) {
  for (const std::size_t count : {3U, 900'001U}) {
    std::vector<int> data(count, world.rank());
    world.allreduce(data);
    expect(data == std::vector(count, world.size() * (world.size() - 1) / 2));
  }
}

template <class Transport>
void join_as(const rondo::job& job, std::string_view name, std::string_view remark) {
  rondo::basic_communicator<Transport> world{job, {.secret = "test"}};
  expect_words(world.describe(), text("transport: ", name, ","));
  expect_words(world.describe(), remark);
  reduce_short_and_long(world);
}

std::vector<void (*)(int)> signal_handlers() {
  std::vector<void (*)(int)> all;
  for (int number = 1; number < 32; ++number) {
    struct sigaction now{};
    ::sigaction(number, nullptr, &now);
    all.push_back(now.sa_handler);
  }
  return all;
}

}  // namespace

TEST_CASE("UCX and libfabric work as template arguments, alone and in a hybrid", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    expect_all(run_job(as::processes, 3, [&](const rondo::job& local) {
      using namespace rondo::transport;
      hosts.join(local.rank() / 2);
      const auto job = rondo::job::at("10.1.0.1:29400", local.rank(), 3);
      const variable over_tcp{"UCX_TLS", "tcp"};
      join_as<ucx>(job, "ucx", "tcp/wire");
      join_as<hybrid<ucx>>(job, "shm+ucx", "ucx: UCX 1.");
      join_as<ofi>(job, "ofi", " on wire");
      join_as<hybrid<ofi>>(job, "shm+ofi", "ofi: libfabric ");
    }));
  });
}

TEST_CASE("a library is loaded only when it is chosen, and keeps no signal handler", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    const auto before = signal_handlers();
    const auto run = [&](const char* transport) {
      expect_all(run_world(as::threads, 2, {.transport = transport}, [&](rondo::communicator& world) {
        reduce_short_and_long(world);
        world.barrier();
        expect(signal_handlers() == before, transport);
      }));
    };
    run("automatic");
    expect(!has_loaded("libuc") && !has_loaded("libfabric"));
    const variable no_backtrace{"UCX_HANDLE_ERRORS", "none"};
    run("ucx");
    expect(has_loaded("libucp") && !has_loaded("libfabric"));
    const variable over_tcp{"FI_PROVIDER", "tcp"};
    run("ofi");
    expect(has_loaded("libfabric"));
  });
}

TEST_CASE("short messages are injected, and long ones leave the user's buffer and no registration", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    const strict_controls& strict = load_strict_libfabric();
    expect_all(run_world(as::threads, 2, {.transport = "ofi"}, [&](rondo::communicator& world) {
      expect(world.allreduce(1) == 2 && strict.injected >= 2 && strict.endpoints == 2);
      world.barrier();
      for (int turn = 0; turn < 20; ++turn) {
        rondo::communicator part = world.split(0);
        constexpr std::size_t bytes = 150'000;
        const rondo::detail::os::mapping memory = rondo::detail::os::map_private(bytes);
        part.broadcast(std::span{memory.get(), bytes}, 0);
        if (world.rank() == 0) expect(strict.last_long_send == memory.get());
      }
      // Each communicator has reused the same bulk endpoint, and only the bounce buffers are still registered.
      expect(strict.endpoints == 4 && strict.registrations <= 6, text(strict.registrations.load()));
      world.barrier();
    }));
    expect(strict.endpoints == 0 && strict.registrations == 0);
  });
}

TEST_CASE("a second bulk endpoint, for a communicator with long messages at the same time, closes when idle",
          "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    expect_all(run_job(as::processes, 2, [](const rondo::job& job) {
      strict_controls& strict = load_strict_libfabric();
      rondo::communicator world{job, {.transport = "ofi"}};
      rondo::communicator other = world.split(0);
      std::array data{std::vector<int>(100'000), std::vector<int>(100'000)};
      const auto start = [&](rondo::communicator& on, std::vector<int>& some) {
        return job.rank() == 0 ? on.async().send(some, 1) : on.async().recv(some, 0);
      };
      strict.holds_long_sends = true;
      const std::array both{start(world, data[0]), start(other, data[1])};
      wait_until([&] { return strict.endpoints == 3; });
      world.barrier();
      strict.holds_long_sends = false;
      wait_until([&] { return strict.endpoints == 2; });
      reduce_short_and_long(other);
    }));
  });
}

TEST_CASE("an entry in libfabric's error queue fails every rank, with its cause", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    strict_controls& strict = load_strict_libfabric();
    strict.breaks_long_sends = true;
    const auto completions =
        run_world(as::threads, 3, {.transport = "ofi"}, reduce_short_and_long<rondo::communicator>);
    expect_all(completions, "transport");
    expect_words(completions[2].message, "Remote I/O error");
    expect(strict.endpoints == 0 && strict.registrations == 0);
  });
}

TEST_CASE("a peer that the library cannot reach is an error, not a hang", "[hosts]") {
  const std::string transport = GENERATE("ucx", "ofi");
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    // The libraries are told to use interfaces that lead nowhere.
    for (const int host : {0, 1}) {
      hosts.ip(host, "link add island type bridge");
      hosts.ip(host, "link set island up");
      hosts.ip(host, text("address add 10.2.0.", host + 1, "/24 dev island"));
    }
    for (const auto& [name, value] :
         {std::pair{"UCX_TLS", "tcp"}, {"UCX_NET_DEVICES", "lo"}, {"FI_PROVIDER", "net"}, {"FI_NET_IFACE", "island"}})
      ::setenv(name, value, 1);
    const auto completions =
        run_across(hosts, {0, 1}, {.transport = transport, .liveness = 1s}, reduce_short_and_long<rondo::communicator>);
    expect_all(completions, "transport");
    expect_words(completions[0].message, "Check the network");
  });
}

}  // namespace test
