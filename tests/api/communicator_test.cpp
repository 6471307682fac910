// The communicator: its forms of call, and what it refuses.
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <numeric>

#include "support/ranks.hpp"

namespace test {

static_assert(std::is_nothrow_move_constructible_v<rondo::communicator> &&
              !std::is_copy_constructible_v<rondo::communicator>);

TEST_CASE("one rank alone can ask for a call's plan, which takes no call number") {
  require_all(run_world(as::threads, 3, {}, [](rondo::communicator& world) {
    if (world.rank() == 1) {
      std::vector<float> small(2);
      std::vector<float> large(3 << 18);
      const auto says = [](const std::string& plan, std::string_view start) { expect(plan.starts_with(start), plan); };
      says(world.plan().allreduce(small), "shared memory: one_shot among 3 ranks, in 1 segment of 8 bytes\n");
      says(world.plan().allreduce(large), "shared memory: two_shot among 3 ranks");
      says(world.plan().allgather(std::span{large}.subspan(1 << 18, 1 << 18), large), "shared memory: single pass");
      says(world.plan().send(small, 2), "message: 8 bytes to rank 2, over shm\n");
      std::string refusal;
      try {
        std::ignore = world.plan().broadcast(small, 3);
      } catch (const rondo::error& problem) {
        refusal = problem.message();
      }
      says(refusal, "there is no plan for broadcast from 3 of 2 float32");
    }
    expect(world.allreduce(1) == 3 && world.last_call() == 1);
  }));
}

TEST_CASE("calls take containers, arrays, spans and single values") {
  require_all(run_world(as::threads, 3, {}, [](rondo::communicator& world) {
    struct point {
      int x;
      char label;
    };
    const int me = world.rank();
    expect(world.size() == 3 && world.local_size() == 3 && world.local_rank() == me);
    expect(world.allreduce(me) == 3 && world.allreduce(me + 0.5, rondo::max) == 2.5);
    expect(world.allreduce(me == 1, std::logical_or{}));
    expect(world.broadcast(point{me, 'p'}, 2).x == 2);

    long long plain[2] = {me, 1};  // NOLINT(*-avoid-c-arrays)
    world.allreduce(plain);
    expect(plain[0] == 3 && plain[1] == 3);

    std::array<unsigned char, 2> out{};
    world.allreduce(std::vector<unsigned char>{100, static_cast<unsigned char>(1 << me)}, out);
    expect(out[0] == 44 && out[1] == 7);

    std::string words = me == 1 ? "hello" : ".....";
    world.broadcast(words, 1);
    expect(words == "hello");
  }));
}

TEST_CASE("no rank leaves a barrier before the last has entered", "[all_transports]") {
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  const shared<std::atomic<int>> entered;
  require_all(run_world(as::threads, 5, path, [&](rondo::communicator& world) {
    for (int round = 0; round < 5; ++round) {
      if (world.rank() == round) std::this_thread::sleep_for(10ms);
      ++*entered;
      world.barrier();
      expect(*entered >= 5 * (round + 1));
    }
  }));
}

TEST_CASE("a bad argument is refused by name, changes nothing, and leaves the communicator usable") {
  require_all(run_world(as::threads, GENERATE(1, 2), {}, [](rondo::communicator& world) {
    std::vector<float> data(8, 1);
    const std::span all{data};
    const auto refused = [&](std::string_view why, const std::function<void()>& call) {
      const rondo::error problem = error_from(call);
      expect(problem.code() == errc::invalid_argument && problem.ranks() == std::vector{world.rank()}, problem.what());
      expect(mentions(problem, why) && mentions(problem, "communicator_test.cpp:"), problem.what());
    };
    refused("the root must be a rank from 0 to", [&] { world.broadcast(data, world.size()); });
    refused("broadcast from -1", [&] { world.broadcast(data, -1); });
    refused("input has 4 elements but the output has 3", [&] { world.allreduce(all.first(4), all.last(3)); });
    refused("overlap in part", [&] { world.allreduce(all.first(5), all.last(5)); });
    refused("overflows", [&] { world.allreduce(std::span{data.data(), std::size_t{1} << 62}); });
    refused("overflows", [&] { world.broadcast(std::span{data.data(), std::size_t{1} << 61}, 0); });
    refused("null pointer", [&] { world.allreduce(std::span{static_cast<float*>(nullptr), 3}); });
    refused("of memory and swap", [&] { std::ignore = world.allocate<double>(std::size_t{1} << 61); });
    expect(data == std::vector<float>(8, 1) && world.allreduce(1) == world.size());
  }));
}

TEST_CASE("a closed or moved-from communicator says so") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    rondo::communicator moved = std::move(world);
    // NOLINTNEXTLINE(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
    expect(!world && mentions(error_from([&] { world.barrier(); }), "moved from"));
    moved.check();
    moved.close();
    moved.close();
    expect(moved.size() == 2 && mentions(error_from([&] { moved.barrier(); }), "closed"));
  }));
}

TEST_CASE("describe gives the launcher, the transport and its reason, and what costs speed") {
  std::string automatic;
  std::string demanded;
  const auto describe = [](std::string& into) {
    return [&into](rondo::communicator& world) {
      if (world.rank() == 0) into = world.describe();
      world.barrier();
    };
  };
  require_all(run_world(as::threads, 2, {}, describe(automatic)));
  require_all(run_job(as::threads, 2, [&](const rondo::job& job) {
    cpu_set_t one{};
    expect(::sched_getaffinity(0, sizeof one, &one) == 0);
    for (std::size_t cpu = CPU_SETSIZE - 1; CPU_COUNT(&one) > 1; --cpu) CPU_CLR(cpu, &one);
    expect(::sched_setaffinity(0, sizeof one, &one) == 0);
    rondo::communicator world{job, {.transport = "tcp"}};
    describe(demanded)(world);
  }));
  CHECK_THAT(automatic, says("launcher: spawn_threads") && says("has ranks 0-1") &&
                            says("shm, because all ranks can share memory"));
  CHECK_THAT(demanded, says("tcp, because the program or its options demand it") &&
                           says("slow: all ranks could share memory") && says("slow: 2 ranks share 1 core"));
}

TEST_CASE("no thread or descriptor outlives the last communicator", "[processes]") {
  const std::ptrdiff_t threads = entries_in("/proc/self/task");
  const std::ptrdiff_t descriptors = entries_in("/proc/self/fd");
  {
    const rondo::communicator alone;
    CHECK(entries_in("/proc/self/task") == threads);
    CHECK(entries_in("/proc/self/fd") == descriptors);
  }
  const std::string id = rondo::job::make_id();
  require_all(run_job(as::threads, 3, [&](const rondo::job& job) {
    rondo::communicator world{rondo::job::from_id(id, job.rank(), 3), {.algorithm = "direct"}};
    expect(world.allreduce(1) == 3);
  }));
  wait_until(
      [&] { return entries_in("/proc/self/task") == threads; });  // a joined thread lingers in /proc for a moment
  CHECK(entries_in("/proc/self/fd") == descriptors);
}

TEST_CASE("a forked child holds no descriptor, cannot use the communicator, and does no harm by destroying it",
          "[processes]") {
  require_all(run_job(as::processes, 2, [](const rondo::job& job) {
    const std::ptrdiff_t descriptors = entries_in("/proc/self/fd");
    std::optional<rondo::communicator> world{std::in_place, job, rondo::options{.transport = "tcp"}};
    world->barrier();
    const pid_t child = ::fork();
    if (child == 0) {
      const bool right =
          entries_in("/proc/self/fd") == descriptors && mentions(error_from([&] { world->barrier(); }), "forked");
      world.reset();
      ::_exit(right ? 0 : 1);
    }
    int status = -1;
    expect(::waitpid(child, &status, 0) == child && status == 0);
    expect(world->allreduce(1) == 2);
  }));
}

TEST_CASE("signals that interrupt system calls disturb nothing", "[processes][all_transports]") {
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  require_all(run_job(as::processes, 3, [&](const rondo::job& job) {
    struct sigaction no_restart{};
    no_restart.sa_handler = [](int /*number*/) {};
    expect(::sigaction(SIGALRM, &no_restart, nullptr) == 0);
    ::ualarm(300, 300);
    rondo::communicator world{job, path};
    if (world.rank() == 0) std::this_thread::sleep_for(30ms);
    std::vector<int> data(2'000'000, 1);
    world.allreduce(data);
    expect(std::ranges::count(data, 3) == std::ssize(data));
  }));
}

TEST_CASE("are_all_ready is true only once every rank has promised the same call") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    std::array token{0};
    for (int round = 0; round < 2; ++round) {
      if (world.rank() == 0) expect(!world.are_all_ready(1ms));
      world.sendrecv(token, 1 - world.rank(), token, 1 - world.rank());
      if (world.rank() == 1) expect(world.are_all_ready(1ms));
      world.barrier();
    }
  }));
  require_all(run_world(as::threads, 2, {.transport = "tcp"},
                        [](rondo::communicator& world) { expect(!world.are_all_ready(10ms)); }));
}

}  // namespace test
