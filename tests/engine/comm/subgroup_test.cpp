// Communicators that their members make by themselves.
#include <csignal>

#include "support/ranks.hpp"

namespace test {

TEST_CASE("a subgroup has its ranks in the given order, and needs no call of the others", "[all_transports]") {
  require_all(
      run_world(as::threads, 5, {.transport = GENERATE(from_range(transports()))}, [](rondo::communicator& world) {
        for (const std::vector<int>& ranks : {std::vector{4, 0, 2}, {4, 0, 2}, {3}, {1, 2, 3, 4}}) {
          if (std::ranges::count(ranks, world.rank()) == 0) continue;
          rondo::communicator part = world.subgroup(ranks);
          std::vector<int> members(ranks.size());
          part.allgather(std::array{world.rank()}, members);
          expect(members == ranks && part.previous_ranks() == ranks);
        }
        expect(world.last_call() == 0);
      }));
}

TEST_CASE("a member that comes late to a subgroup is not taken to have left it") {
  require_all(run_world(as::threads, 3, {.transport = GENERATE("shm", "tcp")}, [](rondo::communicator& world) {
    if (world.rank() == 1) std::this_thread::sleep_for(800ms);
    expect(world.subgroup({0, 1, 2}).allreduce(1) == 3);
  }));
}

TEST_CASE("tags tell apart subgroups that are made at the same time") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    std::array<int, 2> sums{};
    const auto use = [&](int which) {
      std::this_thread::sleep_for(which == world.rank() ? 50ms : 0ms);
      sums.at(static_cast<std::size_t>(which)) = world.subgroup({0, 1}, {.tag = text(which)}).allreduce(which + 1);
    };
    std::thread other{use, 0};
    use(1);
    other.join();
    expect(sums == std::array{2, 4});
  }));
}

TEST_CASE("survivors can make a subgroup of a communicator that has failed", "[processes]") {
  const std::vector<ending> endings = run_world(as::processes, 3, {}, [](rondo::communicator& world) {
    world.barrier();
    if (world.rank() == 1) std::raise(SIGKILL);
    error_from([&] { await_failure(world); });
    expect(error_from([&] { std::ignore = world.subgroup({1, 2, 0}); }).ranks() == std::vector{0});
    expect(world.subgroup({0, 2}).allreduce(world.rank()) == 2);
  });
  require_ending(endings[0], "finished");
  require_ending(endings[2], "finished");
}

TEST_CASE("a subgroup names the members that do not come, or that have left the job") {
  const bool leaves = GENERATE(false, true);
  require_all(run_world(as::threads, 4, {.log = "off"}, [&](rondo::communicator& world) {
    if (world.rank() != 2) {
      const rondo::subgroup_options given{.labels = {10, 11, 12, 13}, .timeout = leaves ? 60s : 600ms};
      const rondo::error problem = error_from([&] { std::ignore = world.subgroup({0, 1, 2, 3}, given); });
      expect(problem.code() == (leaves ? errc::peer_lost : errc::timeout), problem.what());
      expect(problem.ranks() == std::vector{2} && mentions(problem, "rank 12"), problem.what());
    }
    if (!leaves) world.barrier();
  }));
}

TEST_CASE("a subgroup's errors name ranks by their labels") {
  require_all(run_world(as::threads, 2, {.log = "off"}, [](rondo::communicator& world) {
    rondo::communicator part = world.subgroup({0, 1}, {.labels = {7, 9}});
    std::array data{0};
    if (world.rank() == 0) {
      const rondo::error problem = error_from([&] { part.within(100ms).broadcast(data, 1); });
      for (const char* const words : {"rank 9 holds up", "rank 7 (", "broadcast from 9"})
        expect(mentions(problem, words), problem.what());
    }
    world.barrier();
  }));
}

TEST_CASE("a subgroup with bad arguments is refused") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    const auto is_refused = [&](const char* words, const std::vector<int>& ranks,
                                const rondo::subgroup_options& given = {}) {
      return mentions(error_from([&] { std::ignore = world.subgroup(ranks, given); }), words);
    };
    expect(is_refused("is not one", {1 - world.rank()}) && is_refused("is not one", {}));
    expect(is_refused("twice", {0, 1, 0}) && is_refused("from 0 to 1", {0, 1, 2}));
    expect(is_refused("labels", {0, 1}, {.labels = {1}}) && is_refused("positive", {0, 1}, {.timeout = 0s}));
    expect(world.subgroup({1, 0}).allreduce(1) == 2);
  }));
}

}  // namespace test
