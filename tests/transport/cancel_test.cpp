// Cancelling transfers when a communicator fails in the middle of long messages.
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <rondo/os/memory.hpp>

#include "support/hosts.hpp"

namespace test {
namespace {

// Raises `signal` as soon as a long message has begun to move.
struct signalling_transport : rondo::transport::automatic {
  using automatic::automatic;

  void send(rondo::transport::transfer& item) { automatic::send(note(item)); }
  void receive(rondo::transport::transfer& item) { automatic::receive(note(item)); }

  bool progress() {
    const bool moved = automatic::progress();
    if (watched != nullptr && watched->steps > 1) {
      watched = nullptr;
      ::raise(std::exchange(signal, 0));
    }
    return moved;
  }

  // Only `progress` may move that message, or it could be over before the signal.
  void drain() {
    if (watched == nullptr) automatic::drain();
  }

  rondo::transport::transfer& note(rondo::transport::transfer& item) {
    if (signal != 0 && item.label.bytes > 1 << 20) watched = &item;
    return item;
  }

  static inline int signal = 0;
  const rondo::transport::transfer* watched = nullptr;
};

}  // namespace

TEST_CASE("a buffer is released before the error is thrown, and other communicators carry on",
          "[processes][all_transports]") {
  const variable demand{"RONDO_TRANSPORT", GENERATE(from_range(transports()))};
  const int signal = GENERATE(SIGKILL, SIGSTOP);
  const bool victim_sends = GENERATE(false, true);
  INFO("signal " << signal << ", victim sends " << victim_sends);
  const shared<std::atomic<pid_t>> victim;
  const auto endings = run_job(as::processes, 3, [&](const rondo::job& job) {
    if (job.rank() == 1) *victim = ::getpid();
    rondo::basic_communicator<signalling_transport> whole{job, {.liveness = 1s}};
    auto failing = whole.split(job.rank() == 2 ? rondo::no_color : 0);
    auto healthy = whole.split(job.rank() == 1 ? rondo::no_color : 0);
    constexpr std::size_t bytes = 96 << 20;
    const rondo::detail::os::mapping memory = rondo::detail::os::map_private(bytes);
    const std::span buffer{memory.get(), bytes};
    const auto exchange = [&] {
      if ((job.rank() == 1) == victim_sends) {
        failing.send(buffer, 1 - job.rank());
      } else {
        failing.recv(buffer, 1 - job.rank());
      }
    };
    if (job.rank() == 1) {
      signalling_transport::signal = signal;
      exchange();  // a sender that is resumed may finish before it learns that it was declared unreachable
      return await_failure(failing);
    }

    const std::shared_ptr<void> resume{nullptr, [&](void* /*none*/) { ::kill(*victim, SIGCONT); }};

    // This message, on the healthy communicator, is pending throughout the failure.
    std::vector<int> data(1'000'000, job.rank());
    const rondo::request early =
        job.rank() == 0 ? healthy.async().send(data, 1) : healthy.async().recv(data, rondo::no_rank);
    if (job.rank() == 0) {
      const rondo::error problem = error_from(exchange);
      std::ranges::fill(buffer, std::byte{7});
      ::kill(*victim, SIGCONT);
      expect(problem.code() == (signal == SIGKILL ? errc::peer_lost : errc::unreachable), problem.what());
      expect(problem.ranks() == std::vector{1});
      if (!victim_sends) expect(::mprotect(buffer.data(), bytes, PROT_NONE) == 0);
    }
    healthy.barrier();
    if (job.rank() == 0) {
      early.wait();
    } else {
      healthy.recv(data, 0);
    }
    for (int call = 0; call < 20; ++call) {
      data.back() += healthy.rank();
      healthy.allreduce(data, rondo::max);
      std::this_thread::sleep_for(10ms);
    }
    expect(data.front() == 0 && data.back() == 20);
    if (job.rank() == 0 && victim_sends) expect(std::ranges::count(buffer, std::byte{7}) == std::ssize(buffer));
  });
  require_ending(endings[0], "finished");
  require_ending(endings[2], "finished");
  if (signal == SIGKILL) {
    require_ending(endings[1], "vanished");
  } else {
    require_ending(endings[1], "unreachable", {1});
  }
}

TEST_CASE("aborts in the middle of long calls leave the job working, and nothing behind",
          "[processes][all_transports]") {
  require_all(
      run_world(as::processes, 3, {.transport = GENERATE(from_range(transports()))}, [](rondo::communicator& world) {
        std::vector<int> data(4'000'000);
        std::ptrdiff_t descriptors = 0;
        for (int turn = 0; turn < 12; ++turn) {
          rondo::communicator part = world.split(0);
          part.allreduce(data);
          const std::jthread other{[&] {
            std::this_thread::sleep_for(turn * 1300us);
            if (world.rank() == turn % 3) part.abort("enough");
          }};
          const rondo::error problem = error_from([&] {
            for (;;) {
              if (turn % 2 == 0) {
                part.allreduce(data);
              } else {
                part.alltoall(std::span{data}.first(3'000'000), std::span{data}.first(3'000'000));
              }
            }
          });
          expect(problem.code() == errc::aborted, problem.what());
          std::ranges::fill(data, 1);
          world.allreduce(data);
          expect(std::ranges::count(data, 3) == std::ssize(data));
          if (turn == 1) descriptors = entries_in("/proc/self/fd");
        }
        expect(entries_in("/proc/self/fd") <= descriptors + 8);
        world.barrier();
      }));
}

TEST_CASE("a death, a delay and a mismatch on another host name the rank", "[hosts][all_transports]") {
  const std::string transport = GENERATE("", "shm+") + transports().back();
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    for (const std::string_view failure : {"peer_lost", "timeout", "mismatch"}) {
      auto endings =
          run_across(hosts, {0, 0, 1}, {.transport = transport, .log = "off"}, [&](rondo::communicator& world) {
            std::vector<int> data(300'000);
            world.allreduce(data);
            const bool at_fault = world.rank() == 2;
            if (at_fault && failure == "timeout") await_failure(world);
            if (at_fault && failure == "mismatch") data.pop_back();
            world.within(failure == "timeout" ? 500ms : 1min).allreduce(data, [&](int a, int b) {
              return at_fault && failure == "peer_lost" ? ::raise(SIGKILL) : a + b;
            });
            world.barrier();
          });
      endings.pop_back();
      expect_all(endings, failure);
      for (const ending& e : endings) expect(e.ranks.back() == 2, e.message);
    }
  });
}

}  // namespace test
