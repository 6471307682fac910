// Time that counts against no deadline: that in which data moves, and that in which the waiter is stopped.
#include <unistd.h>

#include <csignal>

#include "support/hosts.hpp"
#include "support/programs.hpp"
#include "support/reserved_port.hpp"

namespace test {

TEST_CASE("a message does not time out while those before it are moving", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    hosts.run(1, "tc qdisc add dev wire root tbf rate 24mbit burst 32k latency 50ms");
    expect_all(run_across(hosts, {0, 1}, {.log = "off"}, [](rondo::communicator& world) {
      std::vector<std::vector<char>> messages(8, std::vector<char>(1 << 20));
      std::vector<rondo::request> requests;
      requests.reserve(messages.size());
      auto calls = world.within(1s).async();
      world.barrier();
      for (std::vector<char>& each : messages)
        requests.push_back(world.rank() == 0 ? calls.recv(each, 1) : calls.send(each, 0));
      for (; !requests.empty(); requests.pop_back()) requests.back().wait();
      world.close();
    }));
  });
}

TEST_CASE("a rank that leaves waits for as long as what it has sent is moving", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    hosts.run(1, "tc qdisc add dev wire root tbf rate 1mbit burst 8k latency 100ms");
    hosts.run(1, "echo 4096 4000000 4000000 >/proc/sys/net/ipv4/tcp_wmem");
    expect_all(run_across(hosts, {0, 1}, {.liveness = 1500ms}, [](rondo::communicator& world) {
      std::vector<char> message(1'100'000, static_cast<char>(world.rank()));
      if (world.rank() == 1) return world.send(message, 0);
      world.recv(message, 1);
      expect(message.back() == 1);
    }));
  });
}

TEST_CASE("a job that is suspended as a whole goes on, in start-up, a collective, a message or shrink", "[processes]") {
  constexpr int stages = 4;
  const reserved_port port;
  const shared<std::array<std::atomic<pid_t>, 2>> pids;
  const shared<std::atomic<int>> waiting_in;
  const milestone resumed;
  require_all(run_job(as::processes, 3, [&](const rondo::job& local) {
    if (local.rank() == 2) {
      for (int stage = 1; stage <= stages; ++stage) {
        wait_until([&] { return *waiting_in == stage && (*pids)[0] != 0 && (*pids)[1] != 0; });
        for (const pid_t pid : *pids) ::kill(pid, SIGSTOP);
        std::this_thread::sleep_for(2200ms);
        for (const pid_t pid : *pids) ::kill(pid, SIGCONT);
        std::this_thread::sleep_for(300ms);  // in which a rank that had counted the stop would find the other late
        resumed.reach();
      }
      return;
    }
    pids->at(static_cast<std::size_t>(local.rank())) = ::getpid();
    int stage = 0;
    std::chrono::steady_clock::time_point began;
    const auto next_stage = [&] {
      ++stage;
      began = std::chrono::steady_clock::now();
      if (local.rank() == 1) resumed.await(stage);
    };
    const auto on_idle = [&] {
      if (local.rank() == 0 && std::chrono::steady_clock::now() > began + 200ms) *waiting_in = stage;
    };
    next_stage();
    rondo::communicator world{rondo::job::at(port.address.to_string(), local.rank(), 2),
                              {.timeout = 2s, .liveness = 2s, .log = "off", .on_idle = on_idle}};
    next_stage();
    world.barrier();
    next_stage();
    std::array<int, 1> word{};
    world.rank() == 0 ? world.recv(word, 1) : world.send(word, 0);
    world.barrier();
    if (world.rank() == 0) world.abort("so that shrink waits for votes");
    error_from([&] { await_failure(world); });
    next_stage();
    expect(world.shrink().size() == 2);
  }));
}

}  // namespace test
