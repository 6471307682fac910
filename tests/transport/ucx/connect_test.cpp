// Peers that end while UCX is making a connection.
#include <dlfcn.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "support/fabrics.hpp"

namespace test {
namespace {

std::atomic<pid_t> dies_when_dialled;

bool is_stopped(pid_t process) {
  std::string line;
  std::getline(std::ifstream{text("/proc/", process, "/stat")}, line);
  return line.find(") T ") != std::string::npos;
}

}  // namespace
}  // namespace test

// Replaces connect() in the whole test program. It only forwards to the C library until a test names a victim.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int connect(int socket, const sockaddr* to, socklen_t bytes) {
  static const auto real = reinterpret_cast<decltype(&connect)>(::dlsym(RTLD_NEXT, "connect"));
  const int result = real(socket, to, bytes);
  const int cause = errno;
  if (const pid_t victim = to->sa_family == AF_INET ? test::dies_when_dialled.exchange(0) : 0; victim != 0) {
    ::kill(victim, SIGKILL);
    pollfd reset{socket, 0, 0};
    ::poll(&reset, 1, 10'000);
  }
  errno = cause;
  return result;
}

namespace test {

TEST_CASE("a peer that dies just as UCX connects to it takes nobody with it", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    const variable over_tcp{"UCX_TLS", "tcp"};
    const shared<std::atomic<pid_t>> victim;
    const auto endings = run_world(as::processes, 2, {.transport = "ucx"}, [&](rondo::communicator& world) {
      // While it is stopped it accepts no connection, so its death resets the one in its backlog.
      if (world.rank() == 1) {
        *victim = ::getpid();
        ::raise(SIGSTOP);
      }
      wait_until([&] { return is_stopped(*victim); });
      dies_when_dialled = victim->load();
      expect(error_from([&] { world.barrier(); }).ranks() == std::vector{1});
      expect(dies_when_dialled == 0, "UCX has dialled");
    });
    expect_all({endings[0]});
  });
}

TEST_CASE("ranks that fail while UCX is still connecting them all end with the error", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    const variable over_tcp{"UCX_TLS", "tcp"};
    for (int trial = 0; trial < 20; ++trial) {
      const auto endings =
          run_world(as::threads, 6, {.transport = "ucx", .log = "off"}, [](rondo::communicator& world) {
            std::array<int, 2> data{};
            if (world.rank() == 0) world.send(data, 2);
            if (world.rank() == 2) world.recv(std::span{data}.first(1), 0);
            world.barrier();
          });
      expect_all(endings, "mismatch");
    }
  });
}

}  // namespace test
