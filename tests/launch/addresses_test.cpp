// Start-up on realistic cluster networks: several interfaces, IPv6, late DNS, address translation and firewalls.
#include <sys/mount.h>

#include <fstream>
#include <rondo/config/settings.hpp>
#include <rondo/launch/clients/blocking_client.hpp>
#include <rondo/os/procfs.hpp>
#include <rondo/os/socket.hpp>
#include <set>

#include "launch/launcher_environment.hpp"
#include "support/hosts.hpp"
#include "support/reserved_port.hpp"

namespace test {
namespace {

void sum_ranks(rondo::communicator& world) {
  std::vector data(100'000, world.rank() + 1);
  world.allreduce(data);
  expect(data.back() == world.size() * (world.size() + 1) / 2 && world.local_size() < world.size());
}

// Makes `hosts` the calling rank's /etc/hosts, and its only source of names.
void resolve_only(const std::string& hosts) {
  expect(::mount("tmpfs", "/etc", "tmpfs", 0, nullptr) == 0);
  std::ofstream{"/etc/nsswitch.conf"} << "hosts: files\n";
  std::ofstream{"/etc/host.conf"} << "multi on\n";
  expect(!(std::ofstream{"/etc/hosts"} << hosts << std::flush).fail(), "to write /etc/hosts");
}

// Joins one rank on each of two hosts. `names` holds each host's /etc/hosts.
void join_by_name(const network& hosts, const std::string& rendezvous, const std::array<std::string, 2>& names) {
  expect_all(run_job(as::processes, 2, [&](const rondo::job& local) {
    hosts.join(local.rank());
    resolve_only(names.at(static_cast<std::size_t>(local.rank())));
    rondo::communicator world{rondo::job::at(rendezvous, local.rank(), 2), {.secret = "test"}};
    sum_ranks(world);
  }));
}

void add_bridge(const network& hosts, int host, const std::string& name, const std::string& address) {
  hosts.ip(host, "link add " + name + " up type bridge");
  hosts.ip(host, "address add " + address + " dev " + name);
}

// The addresses at which TCP sockets listen while rank 0 waits for rank 1, in the kernel's hex.
std::set<std::string> listening_while_waiting(const rondo::job& job, rondo::options options) {
  std::set<std::string> found;
  options.timeout = 100ms;
  options.log = "off";
  options.on_idle = [&] {
    for (const char* const table : {"/proc/thread-self/net/tcp", "/proc/thread-self/net/tcp6"}) {
      const std::string lines = rondo::detail::os::read_file(table);
      for (const std::string_view line : rondo::detail::split(lines, '\n'))
        if (const auto fields = rondo::detail::split(line, ' '); fields.size() > 3 && fields[3] == "0A")
          found.emplace(fields[1].substr(0, fields[1].find(':')));
    }
  };
  error_from([&] { const rondo::communicator world{job, options}; });
  std::erase_if(found, [](const std::string& a) { return a == "00000000000000000000000001000000"; });  // ::1
  return found;
}

}  // namespace

TEST_CASE("a rank listens only on the chosen interfaces, and at the rendezvous", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& hosts) {
    using addresses = std::set<std::string>;
    add_bridge(hosts, 0, "ib0", "10.8.0.1/24");
    add_bridge(hosts, 0, "public", "10.9.0.1/24");
    const rondo::job job = rondo::job::at("10.1.0.1:29400", 0, 2);
    expect(listening_while_waiting(job, {.interface = "lo"}) == addresses{"0100007F", "0100010A"});
    expect(listening_while_waiting(job, {.interface = "ib0"}) == addresses{"0100007F", "0100010A", "0100080A"});
    const environment given{"RANK=0 WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=29500"};
    expect(listening_while_waiting(rondo::job::detect(), {}) == addresses{"0100007F"});
  });
}

TEST_CASE("with an interface chosen, the rendezvous may be on another, under a name that is loopback at home",
          "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    for (const int host : {0, 1}) hosts.ip(host, text("address add 10.8.0.", host + 1, "/24 dev wire"));
    for (const char* const root_hosts_file : {"10.1.0.1 node0\n", "127.0.1.1 node0\n"})
      expect_all(run_job(as::processes, 2, [&](const rondo::job& local) {
        hosts.join(local.rank());
        resolve_only(local.rank() == 0 ? root_hosts_file : "10.1.0.1 node0\n");
        rondo::communicator world{rondo::job::at("node0:29400", local.rank(), 2),
                                  {.interface = "10.8.0.0/24", .secret = "test"}};
        sum_ranks(world);
      }));
  });
}

TEST_CASE("a job on one host starts with the loopback interface down", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& hosts) {
    hosts.ip(0, "link set lo down");
    expect_all(run_job(as::processes, 3, [](const rondo::job& local) {
      expect(rondo::communicator{rondo::job::at("127.0.0.1:29400", local.rank(), 3), {.timeout = 10s}}.allreduce(1) ==
             3);
    }));
  });
}

TEST_CASE("a host may map its own name to loopback, and no name need resolve at all", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    join_by_name(hosts, "node0:29400", {"127.0.1.1 node0\n", "127.0.1.1 node1\n10.1.0.1 node0\n"});
    join_by_name(hosts, "10.1.0.1:29400", {});
  });
}

TEST_CASE("IPv6 alone works, also behind a docker0 that is listed first and the same on both hosts", "[hosts]") {
  on_hosts(2, "fd00::", [](const network& hosts) {
    expect_all(run_across(hosts, {0, 1, 1}, {}, sum_ranks, "[fd00::1]:29400"));
    for (const int host : {0, 1}) add_bridge(hosts, host, "docker0", "172.17.0.1/16");
    expect_all(run_across(hosts, {0, 1, 1}, {}, sum_ranks, "[fd00::1]:29400"));
    join_by_name(hosts, "node0:29400", {"", "172.17.0.1 node0\nfd00::1 node0\n"});
  });
}

TEST_CASE("two stacks in opposite orders work, and so does a host with IPv6 off", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    for (const int host : {0, 1}) hosts.ip(host, text("address add fd00::", host + 1, "/64 nodad dev wire"));
    const std::array<std::string, 2> names{"10.1.0.1 node0\nfd00::1 node0\n", "fd00::1 node0\n10.1.0.1 node0\n"};
    join_by_name(hosts, "node0:29400", names);
    for (const int host : {0, 1}) {
      hosts.join(host);
      expect(!(std::ofstream{"/proc/sys/net/ipv6/conf/all/disable_ipv6"} << "1" << std::flush).fail());
      join_by_name(hosts, "node0:29400", names);
    }
  });
}

TEST_CASE("no interface is judged by its name, and the user can choose among them", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    for (const int host : {0, 1}) {
      hosts.ip(host, "link set wire down");
      hosts.ip(host, text("link set wire name ", host == 0 ? "veth0" : "docker7", " up"));
      add_bridge(hosts, host, "eth0", text("169.254.0.", host + 1, "/16"));
      add_bridge(hosts, host, "ib0", text("10.", 8 + host, ".0.1/24"));
      add_bridge(hosts, host, "ib1", text("fe80::", host + 1, "/64"));
    }
    for (const char* const choice : {"", "veth0,docker*", "10.1.0.0/16", "^ib*,^eth0"})
      expect_all(run_across(hosts, {0, 1}, {.interface = choice}, sum_ranks));
    const std::vector<ending> missed = run_across(hosts, {0, 1}, {.interface = "eth9"}, sum_ranks);
    expect_all(missed, "invalid_argument");
    expect(missed[0].message.find("veth0 10.1.0.1, eth0 169.254.0.1") != std::string::npos, missed[0].message);
  });
}

TEST_CASE("a worker waits for the root's name and then for the root, and says whom it waits for", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    const shared<std::atomic<bool>> warned;
    expect_all(run_job(as::processes, 2, [&](const rondo::job& local) {
      hosts.join(local.rank());
      resolve_only("");
      if (local.rank() == 0) wait_until([&] { return warned->load(); });
      const auto named_at = std::chrono::steady_clock::now() + 3s;
      const auto publish = [&] {
        if (std::chrono::steady_clock::now() > named_at) std::ofstream{"/etc/hosts"} << "10.1.0.1 node0\n";
      };
      const auto note = [&](rondo::log_level, std::string_view line) {
        *warned = line.find("rank 0's rendezvous at node0:29400 (10.1.0.1:29400: Connection refused)") !=
                  std::string_view::npos;
      };
      rondo::communicator world{rondo::job::at("node0:29400", local.rank(), 2),
                                {.secret = "test", .timeout = 12s, .on_log = note, .on_idle = publish}};
      sum_ranks(world);
    }));
  });
}

TEST_CASE("a job does not notice probes of its rendezvous") {
  namespace os = rondo::detail::os;
  const reserved_port port;
  require_all(run_job(as::threads, 2, [&](const rondo::job& local) {
    std::vector<os::descriptor> probes;
    for (const std::string_view noise : {"", "abc", "GET / HTTP/1.1\r\n\r\n", "reset"}) {
      if (local.rank() == 0) break;
      const rondo::detail::settings defaults{{}};
      os::descriptor socket =
          rondo::detail::connect_with_retry({"localhost", port.address.port}, "the rendezvous", defaults);
      const linger abruptly{.l_onoff = 1, .l_linger = 0};
      expect(::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &abruptly, sizeof abruptly) == 0);
      if (noise != "reset") os::send_some(probes.emplace_back(std::move(socket)), noise.data(), noise.size());
    }
    const auto fail_on_log = [](rondo::log_level, std::string_view line) { expect(false, std::string{line}); };
    rondo::communicator world{rondo::job::at(port.address.to_string(), local.rank(), 2), {.on_log = fail_on_log}};
    expect(world.allreduce(1) == 2);
  }));
}

TEST_CASE("a container that is reached at an address that it does not have advertises it", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    for (const int host : {0, 1}) {
      hosts.ip(host, text("route add local 10.2.0.", host + 1, " dev lo"));
      hosts.ip(host, text("route add 10.2.0.", 2 - host, " via 10.1.0.", 2 - host));
      add_bridge(hosts, host, "eth0", "172.17.0.2/16");
    }
    expect_all(run_job(as::processes, 2, [&](const rondo::job& local) {
      hosts.join(local.rank());
      const variable outside{"RONDO_ADVERTISE", text("10.2.0.", local.rank() + 1)};
      rondo::communicator world{rondo::job::at("10.2.0.1:29400", local.rank(), 2),
                                {.interface = "eth0", .secret = "test"}};
      sum_ranks(world);
    }));
  });
}

TEST_CASE("behind a firewall the open ports are enough, the rendezvous among them, and an error names both ranks",
          "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    for (const int host : {0, 1})
      for (const char* const rule :
           {"priority 1 dport 7000-7009 table main", "priority 2 sport 7000-7009 table main", "priority 3 prohibit"})
        hosts.ip(host, text("rule add ipproto 6 ", rule));  // a minimal system has no name for TCP
    expect_all(run_across(hosts, {0, 0, 1, 1}, {.ports = "7000-7009"}, sum_ranks, "10.1.0.1:7000"));
    for (const ending& e : run_across(hosts, {0, 1}, {}, sum_ranks, "10.1.0.1:7000"))
      for (const char* const words : {"rank 0", "rank 1", "10.1.0."})
        expect(e.message.find(words) != std::string::npos, e.message);
  });
}

}  // namespace test
