// Where a rank listens, and which network it prefers.
#include <rondo/launch/exchange/by_id.hpp>
#include <rondo/wire/connect/interface_choice.hpp>
#include <rondo/wire/connect/listener_registry.hpp>

#include "support/file_store.hpp"
#include "support/hosts.hpp"

namespace test {
namespace {

// The distinct values of a column of the host's listening sockets, sorted: 1 for the address, 2 for the port.
std::string listening(const network& hosts, int host, int column) {
  return hosts.run(host, text("ss -Hltn | awk '{ print $4 }' | cut -d: -f", column, " | sort -u | xargs"));
}

}  // namespace

TEST_CASE("a rank needs one port, however many jobs it joins and however they meet", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    const std::array<file_store, 6> stores;
    const shared<std::array<char, 1024>> id;
    expect_all(run_job(as::processes, 2, [&](const rondo::job& local) {
      hosts.join(local.rank());
      const rondo::options options{.ports = "7000", .timeout = 20s};
      std::vector<rondo::communicator> all;
      all.reserve(stores.size() + 1);
      for (const file_store& store : stores) all.emplace_back(store.job(local.rank(), 2), options);
      if (local.rank() == 0) rondo::job::make_id(options).copy(id->data(), id->size() - 1);
      all[0].barrier();
      all.emplace_back(rondo::job::from_id(id->data(), local.rank(), 2), options);
      for (rondo::communicator& each : all) expect(each.allreduce(1) == 2);
      expect(listening(hosts, local.rank(), 2) == "7000\n");
      all.erase(all.begin());
      for (rondo::communicator& each : all) each.close();
      expect(listening(hosts, local.rank(), 2) == "\n");
    }));
  });
}

TEST_CASE("nobody can take an id's port between two joins of its job", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& hosts) {
    namespace os = rondo::detail::os;
    for (const char* const ports : {"", "7000"})
      expect_all(run_job(as::processes, 1, [&](const rondo::job& /*job*/) {
        hosts.join(0);
        const rondo::options options{.ports = ports, .timeout = 20s};
        const std::string id = rondo::job::make_id(options);
        const os::address at = rondo::detail::job_id::parse(id).contact.addresses.back().at;
        {
          const std::array jobs{rondo::job::from_id(id, 0, 2), rondo::job::from_id(id, 1, 2)};
          for (int round = 0; round < 3; ++round) {
            expect_all(run_job(as::threads, 2, [&](const rondo::job& local) {
              rondo::communicator world{jobs.at(static_cast<std::size_t>(local.rank())), options};
              expect(world.allreduce(1) == 2);
            }));
            expect(listening(hosts, 0, 2) == "\n" && os::listen_at(at).problem == EADDRINUSE);
          }
        }
        expect(os::listen_at(at).problem == 0);
      }));
  });
}

TEST_CASE("threads that open and close listeners at once never find their one port taken", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& hosts) {
    namespace wire = rondo::detail::wire;
    expect_all(run_job(as::threads, 4, [&](const rondo::job& /*job*/) {
      hosts.join(0);
      const std::vector<rondo::detail::os::address> own = rondo::detail::os::resolve("10.1.0.1", 0);
      for (int i = 0; i < 5000; ++i) expect(wire::listen_on(own, 7000, wire::sharing::shared).opened.size() == 1);
    }));
    expect(listening(hosts, 0, 2) == "\n");
  });
}

TEST_CASE("a job listens on its chosen interfaces, and on none outward once it is known to be on one host", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    hosts.add_network("other", "10.2.0.");
    for (const int second_host : {0, 1}) {
      const file_store store;
      expect_all(run_job(as::processes, 2, [&](const rondo::job& local) {
        hosts.join(local.rank() * second_host);
        rondo::communicator world{store.job(local.rank(), 2), {.interface = "other"}};
        world.barrier();
        const std::string expected = second_host == 0 ? "127.0.0.1\n" : "10.2.0.1 127.0.0.1\n";
        // The control thread lets go of a socket when it next wakes.
        if (local.rank() == 0) wait_until([&] { return listening(hosts, 0, 1) == expected; });
        world.close();
      }));
    }
  });
}

TEST_CASE("data takes the network that the user has named, and describe says so", "[hosts]") {
  on_hosts(3, "10.1.0.", [](const network& hosts) {
    hosts.add_network("fast", "10.2.0.");
    struct choice {
      const char *rendezvous, *interface, *taken, *idle;
    };
    for (const choice c : {choice{"10.2.0.2:29400", "", "fast", "wire"}, choice{"10.1.0.2:29400", "", "wire", "fast"},
                           choice{"10.1.0.2:29400", "fast,wire", "fast", "wire"}}) {
      const std::uint64_t before = hosts.bytes_received(2, c.idle);
      const auto body = [&](rondo::communicator& world) {
        std::vector<int> data(100'000);
        world.allreduce(data);
        const std::string description = world.describe();
        expect(description.find(text("network: data goes over ", c.taken, " (10.")) != std::string::npos, description);
        expect(description.find("security: encrypted") != std::string::npos, description);
      };
      expect_all(run_across(hosts, {1, 2}, {.interface = c.interface}, body, c.rendezvous));
      expect(hosts.bytes_received(2, c.idle) - before < 50'000);
    }
  });
}

TEST_CASE("hosts that have only link-local addresses form a job, with a zone or without", "[hosts]") {
  on_hosts(2, "fe80::", [](const network& hosts) {
    const auto body = [](rondo::communicator& world) { expect(world.allreduce(1) == 3); };
    for (const char* const rendezvous : {"[fe80::1%wire]:29400", "[fe80::1]:29400"})
      expect_all(run_across(hosts, {0, 0, 1}, {.timeout = 20s}, body, rendezvous));
    expect(mentions(error_from([] { rondo::job::at("[fe80::1%eth9]:29400", 0, 2); }), "names an interface"));
  });
}

TEST_CASE("stripes go over a further interface only if that is on a shared link or as fast, and is not much slower") {
  namespace os = rondo::detail::os;
  const auto ip = [](const char* numeric) { return os::address::parse(numeric).value_or(os::address{}); };
  const rondo::detail::wire::contact_info peer{.network = "",
                                               .addresses = {{ip("10.1.0.2"), 1, 100'000},
                                                             {ip("10.1.0.3"), 1, 100'000},  // the same interface
                                                             {ip("10.2.0.2"), 2, 100'000},  // routed, and as fast
                                                             {ip("10.3.0.2"), 3, 1000},
                                                             {ip("10.4.0.2"), 4, 0},
                                                             {ip("10.5.0.2"), 5, 0},  // only routed
                                                             {ip("10.6.0.2"), 0, 0},  // a tunnel
                                                             {ip("172.17.0.1"), 7, 0}}};
  std::vector<os::interface> own;
  for (const char* const address : {"10.1.0.1", "10.3.0.1", "10.4.0.1", "10.6.0.1", "172.17.0.1"})
    own.push_back({.name = "any", .ip = ip(address), .prefix_bits = 24});
  CHECK(rondo::detail::wire::further_routes(peer, ip("10.1.0.2"), own) == std::vector{ip("10.2.0.2"), ip("10.4.0.2")});
}

}  // namespace test
