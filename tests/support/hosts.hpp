// Hosts made of network namespaces, with a bridge in the first. They have no name, so they end with the processes in
// them.
#pragma once

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

#include <fstream>
#include <functional>
#include <string>
#include <vector>

#include "support/ranks.hpp"

namespace test {

class network {
 public:
  // Each host's interface `wire` gets the address `prefix` plus 1, 2, ... This moves the calling process, so use
  // `on_hosts`.
  network(int count, const std::string& prefix) : spaces_(static_cast<std::size_t>(count)) {
    if (::unshare(CLONE_NEWNET) != 0) become_root_of_a_user_namespace();
    for (rondo::detail::os::descriptor& space : spaces_) {
      expect(::unshare(CLONE_NEWNET) == 0, "to make a network namespace");
      space = rondo::detail::os::descriptor::checked("open a namespace",
                                                     [] { return ::open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC); });
    }
    ip(0, "link add wire type bridge");
    for (int host = 1; host < count; ++host) {
      ip(host,
         text("link add wire type veth peer name port", host, " netns /proc/", ::getpid(), "/fd/", spaces_[0].get()));
      ip(0, text("link set port", host, " master wire up"));
    }
    for (int host = 0; host < count; ++host) {
      ip(host, text("address add ", prefix, host + 1, prefix.ends_with(':') ? "/64 nodad" : "/24", " dev wire"));
      ip(host, "link set wire up");
      ip(host, "link set lo up");
    }
  }

  void ip(int host, const std::string& arguments) const {
    join(host);
    const std::string command = "PATH=$PATH:/usr/sbin:/sbin ip " + arguments;
    expect(std::system(command.c_str()) == 0, command);  // NOLINT(*-command-processor)
  }

  // Moves the calling thread. Forked ranks lose the library's descriptors, so they go by the parent's.
  void join(int host) const {
    const std::string path = text("/proc/", owner_, "/fd/", spaces_.at(static_cast<std::size_t>(host)).get());
    const auto space = rondo::detail::os::descriptor::checked(
        "open a namespace", [&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
    expect(::setns(space.get(), CLONE_NEWNET) == 0, "to enter a host");
    // UCX finds the interfaces in /sys, which shows those of whoever mounted it.
    expect(::unshare(CLONE_NEWNS) == 0 && ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0);
    ::mount("sysfs", "/sys", "sysfs", 0, nullptr);  // a container may forbid it, which only the tests of UCX mind
  }

 private:
  static void become_root_of_a_user_namespace() {
    const std::string user = text("0 ", ::geteuid(), " 1");
    const std::string group = text("0 ", ::getegid(), " 1");  // without one, no file can be made
    expect(::unshare(CLONE_NEWUSER) == 0, "to make a user namespace");
    std::ofstream{"/proc/self/uid_map"} << user;
    std::ofstream{"/proc/self/setgroups"} << "deny";
    std::ofstream{"/proc/self/gid_map"} << group;
  }

  pid_t owner_ = ::getpid();
  std::vector<rondo::detail::os::descriptor> spaces_;
};

// `body` runs in a child, so it uses `expect`.
inline void on_hosts(int count, const std::string& prefix, const std::function<void(const network&)>& body) {
  require_all(run_job(as::processes, 1, [&](const rondo::job& /*job*/) { body(network{count, prefix}); }));
}

// Runs a job with rank r on host `host_of_rank[r]`.
inline std::vector<ending> run_across(const network& hosts, const std::vector<int>& host_of_rank, rondo::options chosen,
                                      const std::function<void(rondo::communicator&)>& body,
                                      const std::string& rendezvous = "10.1.0.1:29400") {
  chosen.secret = "test";
  return run_job(as::processes, static_cast<int>(host_of_rank.size()), [&](const rondo::job& local) {
    hosts.join(host_of_rank[static_cast<std::size_t>(local.rank())]);
    rondo::communicator world{rondo::job::at(rendezvous, local.rank(), local.size()), chosen};
    body(world);
  });
}

}  // namespace test
