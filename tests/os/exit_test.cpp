// The ways in which a rank's process can exit, and the delivery of what it had sent by then.
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <rondo/os/procfs.hpp>

#include "support/hosts.hpp"
#include "support/programs.hpp"

namespace test {

TEST_CASE("what was reported as sent arrives after its senders have exited", "[processes]") {
  const rondo::options path{.transport = GENERATE("shm", "tcp")};
  const std::string call = GENERATE("reduce", "gather", "scan", "recv", "async recv");
  const bool runs_handlers = GENERATE(false, true);
  const shared<std::array<std::atomic<pid_t>, 3>> pids;
  const milestone sent;
  require_quiet_success(run_programs(3, [&](const rondo::job& job) {
    rondo::communicator world{job, path};
    const std::array mine{world.rank() + 1};
    std::array<int, 1> one{};
    std::array<int, 3> all{};
    pids->at(static_cast<std::size_t>(world.rank())) = ::getpid();
    world.alltoall(all, all);
    if (world.rank() == 2) {
      wait_until([&] { return ::kill(pids->at(0), 0) != 0 && ::kill(pids->at(1), 0) != 0; });
      std::this_thread::sleep_for(200ms);  // until this rank has learnt that both are gone
    }
    if (call == "reduce") world.reduce(mine, one, 2);
    if (call == "gather") world.gather(mine, all, 2);
    if (call == "scan") world.scan(mine, one);
    if (call.ends_with("recv") && world.rank() == 0) world.send(std::array{6}, 2);
    if (call == "recv" && world.rank() == 2) world.recv(one, 0);
    if (call == "async recv" && world.rank() == 2) world.async().recv(one, 0).wait();
    if (world.rank() == 2) {
      expect(call == "gather" ? all == std::array{1, 2, 3} : one[0] == 6);
      return expect(error_from([&] { world.recv(one, 0); }).code() == errc::peer_lost);
    }
    sent.reach();
    if (runs_handlers) std::exit(0);
    sent.await(2);
    ::_exit(0);
  }));
}

TEST_CASE("a long message that is still in its sender's kernel survives that sender's _exit", "[hosts]") {
  const bool after_another = GENERATE(false, true);
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    hosts.join(1);
    const char* const slow_link =
        "PATH=$PATH:/usr/sbin:/sbin tc qdisc add dev wire root tbf rate 200mbit burst 64k limit 8m";
    expect(std::system(slow_link) == 0);  // NOLINT(*-command-processor)
    const milestone received;
    const auto endings = run_across(hosts, {0, 1}, {}, [&](rondo::communicator& world) {
      std::vector<char> first(3'000'000, static_cast<char>(world.rank()));
      const std::span last = std::span{first}.first(after_another ? 1'000'000 : first.size());
      world.barrier();
      if (world.rank() == 1) {
        if (after_another) world.send(first, 0);
        received.await();
        world.send(last, 0);
        ::_exit(0);
      }
      if (after_another) world.recv(first, 1);
      if (after_another) world.recv(last, rondo::no_rank);  // which returns the credit
      received.reach();
      std::ranges::fill(last, 0);
      world.recv(last, 1);
      expect(std::ranges::count(last, 1) == std::ssize(last));
    });
    expect(endings[0].how == "finished", endings[0].message);
  });
}

TEST_CASE("a rank that calls exit has left after its last call, so a later sender's data arrives too", "[processes]") {
  const shared<std::atomic<pid_t>> first;
  require_quiet_success(run_programs(3, [&](const rondo::job& job) {
    rondo::communicator world{job};
    std::array data{world.rank() + 1};
    if (world.rank() == 1) *first = ::getpid();
    world.barrier();
    if (world.rank() == 2) {
      wait_until([&] { return ::kill(*first, 0) != 0; });
      std::this_thread::sleep_for(600ms);  // longer than a call may wait after a death
    }
    world.reduce(data, data, 0);
    expect(world.rank() != 0 || data[0] == 6);
    std::exit(0);
  }));
}

TEST_CASE("the program's own exit handlers can still make calls", "[processes]") {
  require_quiet_success(run_programs(2, [](const rondo::job& job) {
    static std::optional<rondo::communicator> world;
    const auto last_call = [] {
      expect(world->split(0).allreduce(1) == 2);
    };  // NOLINT(bugprone-unchecked-optional-access)
    expect(std::atexit(last_call) == 0);
    world.emplace(job, rondo::options{.timeout = 20s});
  }));
}

TEST_CASE("exit ends the process from inside a call on a static communicator", "[processes]") {
  const std::string from = GENERATE("a callback", "an async operator", "an operator", "on_idle", "a signal handler");
  const auto results = run_programs(2, [&](const rondo::job& job) {
    static std::array<int, 1> data{};
    static std::atomic<bool> joined = false;
    const auto leave = [](const auto&... /*arguments*/) -> int { std::exit(5); };
    const auto idle = [&] {
      if (joined && job.rank() == 0 && from == "on_idle") std::exit(5);
      if (joined && job.rank() == 0 && from == "a signal handler") std::ignore = ::raise(SIGTERM);
    };
    std::ignore = std::signal(SIGTERM, [](int /*signal*/) { std::exit(5); });  // NOLINT(bugprone-signal-handler)
    static rondo::communicator world{job, {.on_idle = idle}};
    static rondo::request pending;
    joined = true;
    if (world.rank() == 1) {
      if (from.ends_with("operator")) std::ignore = world.allreduce(1, +[](int a, int b) { return a + b; });
      if (from == "a callback") world.allreduce(data);
      const auto next_wait = [&] {
        if (from == "a callback") {
          world.barrier();
        } else {
          await_failure(world);
        }
      };
      expect(error_from(next_wait).code() == errc::peer_lost);
      return;
    }
    if (from == "a callback") std::ignore = world.async(leave).allreduce(data).test();
    if (from == "an async operator") pending = world.async().allreduce(data, leave);
    if (from.starts_with("a callback") || from.starts_with("an async")) std::this_thread::sleep_for(1h);
    world.allreduce(data, leave);
  });
  INFO(from << ": " << all_errors(results));
  CHECK(results[0].status == 5);
  require_quiet_success(results[1]);
}

TEST_CASE("exit ends the process while another thread receives on a static communicator, and writes the timeline",
          "[processes]") {
  const std::filesystem::path folder = std::filesystem::temp_directory_path() / text("rondo-exit-", ::getpid());
  const auto results = run_programs(2, [&](const rondo::job& job) {
    static std::atomic<bool> joined = false;
    static std::atomic<bool> waits = false;
    static rondo::communicator world{job, {.trace = folder.string(), .on_idle = [] { waits = joined.load(); }}};
    std::array<int, 1> data{};
    world.barrier();
    joined = true;
    if (world.rank() == 1) return expect(error_from([&] { world.recv(data, 0); }).code() == errc::peer_lost);
    std::thread{[] {
      wait_until([] { return waits.load(); });
      std::exit(5);
    }}.detach();
    world.recv(data, 1);
  });
  const std::string timeline = rondo::detail::os::read_file(std::filesystem::directory_iterator { folder } -> path());
  std::filesystem::remove_all(folder);
  INFO(all_errors(results));
  CHECK((results[0].status == 5 && results[1].status == 0));
  CHECK_THAT(timeline, says(R"("name":"barrier","pid":0)"));
}

}  // namespace test
