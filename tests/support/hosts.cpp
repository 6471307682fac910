#include "support/hosts.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include <fstream>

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
  ip(0, "link add wire type bridge");
  for (int host = 1; host < count; ++host) {
    ip(host,
       text("link add wire type veth peer name port", host, " netns /proc/", owner_, "/fd/", namespaces_[0].get()));
    ip(0, text("link set port", host, " master wire up"));
  }
  for (int host = 0; host < count; ++host) {
    ip(host, text("address add ", prefix, host + 1, prefix.ends_with(':') ? "/64 nodad" : "/24", " dev wire"));
    ip(host, "link set wire up");
    ip(host, "link set lo up");
  }
}

void network::ip(int host, const std::string& arguments) const {
  join(host);
  const std::string command = "PATH=$PATH:/usr/sbin:/sbin ip " + arguments;
  expect(std::system(command.c_str()) == 0, command);  // NOLINT(*-command-processor)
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

}  // namespace test
