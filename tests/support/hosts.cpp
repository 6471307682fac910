#include "support/hosts.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <rondo/os/procfs.hpp>

namespace test {
namespace {

using rondo::detail::os::descriptor;

void become_root_of_a_user_namespace() {
  const std::string user = text("0 ", ::geteuid(), " 1");
  const std::string group = text("0 ", ::getegid(), " 1");  // without a group, no file can be made
  expect(::unshare(CLONE_NEWUSER) == 0, "to make a user namespace");
  std::ofstream{"/proc/self/uid_map"} << user;
  std::ofstream{"/proc/self/setgroups"} << "deny";
  std::ofstream{"/proc/self/gid_map"} << group;
}

descriptor open_namespace(const std::string& path) {
  return descriptor::checked("open a namespace", [&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
}

}  // namespace

network::network(int count, const std::string& prefix)
    : owner_{::getpid()}, namespaces_(static_cast<std::size_t>(count)) {
  if (::unshare(CLONE_NEWNET) != 0) become_root_of_a_user_namespace();
  for (descriptor& each : namespaces_) {
    expect(::unshare(CLONE_NEWNET) == 0, "to make a network namespace");
    each = open_namespace("/proc/self/ns/net");
  }
  connect("wire", "port", prefix);
}

void network::add_network(const std::string& name, const std::string& prefix) const { connect(name, name, prefix); }

void network::connect(const std::string& name, const std::string& port, const std::string& prefix) const {
  const auto count = static_cast<int>(namespaces_.size());
  const auto batch = [&](int host, const std::string& commands) {
    run(host, "ip -batch - <<END\n" + commands + "END");
  };
  const auto bring_up = [&](int host) {
    return text("address add ", prefix, host + 1, prefix.ends_with(':') ? "/64 nodad" : "/24", " dev ", name,
                "\nlink set ", name, " up\nlink set lo up\n");
  };
  std::string in_first = text("link add ", name, " type bridge\n");
  for (int host = 1; host < count; ++host) {
    batch(host, text("link add ", name, " type veth peer name ", port, host, " netns /proc/", owner_, "/fd/",
                     namespaces_[0].get(), "\n"));
    in_first += text("link set ", port, host, " master ", name, " up\n");
  }
  batch(0, in_first + bring_up(0));
  for (int host = 1; host < count; ++host) batch(host, bring_up(host));
  // The kernel may take a second to notice a carrier, and drops packets until it has.
  const auto await_carrier = [&](int host, const std::string& link) {
    wait_until([&] { return run(host, "ip link show " + link).find("state UP") != std::string::npos; });
  };
  for (int host = 1; host < count; ++host) {
    await_carrier(host, name);
    await_carrier(0, text(port, host));
  }
  if (count > 1) await_carrier(0, name);
}

std::string network::run(int host, const std::string& command) const {
  join(host);
  // NOLINTNEXTLINE(*-command-processor)
  std::FILE* const pipe = ::popen(("PATH=$PATH:/usr/sbin:/sbin; exec 2>&1; " + command).c_str(), "re");
  expect(pipe != nullptr, command);
  std::string output;
  for (int c = 0; (c = std::fgetc(pipe)) != EOF;) output += static_cast<char>(c);
  expect(::pclose(pipe) == 0, text(command, "\n", output));
  return output;
}

void network::filter(int host, const std::string& rule) const {
  run(host, text("nft 'add table inet test; add chain inet test in { type filter hook input priority 0; }; ",
                 "add rule inet test in ", rule, "'"));
}

void network::clear_filter(int host) const { run(host, "nft flush ruleset"); }

void network::forget_flows(int host, const std::string& which) const {
  const std::string flows =
      run(host, "ss -HOtni4 state established | grep '" + which +
                    R"(' | awk -F'[ :]+' '$3 != $5 { printf "%s%s . %s", s, $6+0, $4; s = ", " }')");
  if (!flows.empty()) filter(host, "iifname wire tcp sport . tcp dport { " + flows + " } drop");
}

void network::reset_connections(int host, const std::string& condition) const {
  run(host, "ss -KHtn state established " + condition);
}

std::uint64_t network::bytes_received(int host, const std::string& interface) const {
  join(host);
  const std::string table = rondo::detail::os::read_file("/proc/thread-self/net/dev");
  return std::stoull(std::string{rondo::detail::os::line_after(table, interface + ":")});
}

void network::join(int host) const {
  // A fork closes the library's descriptors in the child, so a forked rank opens its parent's.
  const descriptor target =
      open_namespace(text("/proc/", owner_, "/fd/", namespaces_.at(static_cast<std::size_t>(host)).get()));
  expect(::setns(target.get(), CLONE_NEWNET) == 0, "to enter a host");
  // UCX finds the interfaces in /sys, which shows those of whoever mounted it.
  expect(::unshare(CLONE_NEWNS) == 0 && ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0);
  ::mount("sysfs", "/sys", "sysfs", 0, nullptr);  // a container may forbid this, which matters only to the tests of UCX
}

void on_hosts(int count, const std::string& prefix, const std::function<void(const network&)>& body) {
  require_all(run_job(as::processes, 1, [&](const rondo::job& /*job*/) { body(network{count, prefix}); }));
}

std::vector<ending> run_across(const network& hosts, const std::vector<int>& host_of_rank, rondo::options options,
                               const std::function<void(rondo::communicator&)>& body, const std::string& rendezvous) {
  options.secret = "test";
  return run_job(as::processes, static_cast<int>(host_of_rank.size()), [&](const rondo::job& local) {
    hosts.join(host_of_rank[static_cast<std::size_t>(local.rank())]);
    rondo::communicator world{rondo::job::at(rendezvous, local.rank(), local.size()), options};
    body(world);
  });
}

std::vector<ending> run_disturbed(const network& hosts, const std::vector<int>& host_of_rank, rondo::options options,
                                  const job_under_interference& body, const std::function<void()>& interference) {
  options.secret = "test";
  const auto size = static_cast<int>(host_of_rank.size());
  const shared<std::atomic<int>> joined;
  const shared<std::atomic<bool>> over;
  std::vector<ending> endings = run_job(as::processes, size + 1, [&](const rondo::job& local) {
    if (local.rank() == size) {
      const std::shared_ptr<void> at_end{nullptr, [&](void* /*nothing*/) { *over = true; }};
      wait_until([&] { return *joined == size; });
      return interference();
    }
    hosts.join(host_of_rank[static_cast<std::size_t>(local.rank())]);
    rondo::communicator world{rondo::job::at(text("10.1.0.", host_of_rank[0] + 1, ":29400"), local.rank(), size),
                              options};
    ++*joined;
    body(world, *over);
  });
  if (endings.back().how != "finished") expect_all(endings);
  endings.pop_back();
  return endings;
}

void sum_until(rondo::communicator& world, const std::atomic<bool>& over, std::size_t count) {
  const auto size = static_cast<std::uint32_t>(world.size());
  std::vector<std::uint32_t> data(count);
  bool last = false;
  for (std::uint32_t round = 0; !last; ++round) {
    last = world.allreduce(over ? 1 : 0, rondo::min) == 1;
    for (std::uint32_t i = 0; i < count; ++i) data[i] = (i * 2654435761U) + round + static_cast<unsigned>(world.rank());
    world.allreduce(data);
    bool right = true;
    for (std::uint32_t i = 0; i < count; ++i)
      right &= data[i] == (size * ((i * 2654435761U) + round)) + (size * (size - 1) / 2);
    expect(right, "the right sums");
  }
}

}  // namespace test
