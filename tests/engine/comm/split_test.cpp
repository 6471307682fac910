// Communicators that come from a split: their numbering, their cost, and their independence.
#include <csignal>

#include "support/hosts.hpp"

namespace test {

TEST_CASE("a split numbers by key and then by rank, and leaves no_color out", "[all_transports]") {
  require_all(
      run_world(as::threads, 7, {.transport = GENERATE(from_range(transports()))}, [](rondo::communicator& world) {
        const int me = world.rank();
        rondo::communicator part = world.split(me == 6 ? rondo::no_color : me % 2, me < 4 ? 0 : -1);
        expect(static_cast<bool>(part) == (me != 6));
        if (!part) return expect(mentions(error_from([&] { part.barrier(); }), "no_color"));
        std::array<int, 3> members{};
        part.allgather(std::array{me}, members);
        expect(members == (me % 2 == 0 ? std::array{4, 0, 2} : std::array{5, 1, 3}) && part.local_size() == 3);

        rondo::communicator smaller = part.split(part.rank() / 2);
        expect(smaller.allreduce(me) == (part.rank() == 2 ? me : members[0] + members[1]));
        expect(smaller.describe().find(text("split from a job in which it is rank ", me, " of 7")) !=
               std::string::npos);
        smaller.close();
        part.close();
      }));
}

TEST_CASE("an idle split costs no socket or thread", "[processes][all_transports]") {
  require_all(
      run_world(as::processes, 4, {.transport = GENERATE(from_range(transports()))}, [](rondo::communicator& world) {
        const auto used_split = [&](int color) {
          rondo::communicator part = world.split(color);
          expect(part.allreduce(1) == part.size());
          return part;
        };
        std::array<int, 4> all{};
        world.alltoall(all, all);
        const std::array first{used_split(0), used_split(world.rank() / 2), used_split(world.rank() % 2)};
        const std::ptrdiff_t descriptors = entries_in("/proc/self/fd");
        const std::ptrdiff_t threads = entries_in("/proc/self/task");
        world.barrier();
        std::vector<rondo::communicator> parts;
        parts.reserve(100);
        for (int i = 0; i < 100; ++i) parts.push_back(used_split(world.rank() / (1 + (i % 4))));
        world.barrier();
        expect(entries_in("/proc/self/fd") <= descriptors && entries_in("/proc/self/task") == threads);
        world.barrier();
      }));
}

TEST_CASE("communicators of one job run at once in different threads, and one that waits holds up no other",
          "[all_transports]") {
  require_all(run_world(as::threads, 3, {.transport = GENERATE(from_range(transports())), .algorithm = "direct"},
                        [](rondo::communicator& world) {
                          std::array parts{world.split(0), world.split(0, -world.rank())};
                          std::vector<int> stuck(3'000'000, 1);
                          rondo::request waiting;
                          if (world.rank() != 0) waiting = world.async().allreduce(stuck);
                          std::atomic<int> right = 0;
                          {
                            std::vector<std::jthread> threads;
                            threads.reserve(parts.size());
                            for (rondo::communicator& part : parts)
                              threads.emplace_back([&] {
                                for (int i = 0; i < 50; ++i) {
                                  std::vector<int> data((static_cast<std::size_t>(i) * 5000) + 1, i);
                                  part.allreduce(data);
                                  right += data == std::vector(data.size(), 3 * i) ? 1 : 0;
                                }
                              });
                          }
                          world.rank() == 0 ? world.allreduce(stuck) : waiting.wait();
                          expect(right == 100 && stuck.back() == 3);
                        }));
}

TEST_CASE("a death fails only the communicators that the rank is in, each in its own numbering",
          "[processes][all_transports]") {
  const auto endings =
      run_world(as::processes, 6, {.transport = GENERATE(from_range(transports()))}, [](rondo::communicator& world) {
        rondo::communicator half = world.split(world.rank() % 2);
        if (world.rank() == 5) std::this_thread::sleep_for(100ms), ::raise(SIGKILL);
        expect(error_from([&] { await_failure(world); }).ranks() == std::vector{5});
        std::vector<int> data(500'000, 1);
        half.allreduce(data);
        expect(data.back() == 3);
        half.close();
      });
  for (const std::size_t rank : {0U, 2U, 4U}) require_ending(endings[rank], "finished");
  require_ending(endings[1], "peer_lost", {2});
  CHECK_THAT(endings[3].message, says("rank 2 (rank 5 of the job, "));
}

TEST_CASE("a communicator that fails in the middle of a long call leaves the shared connections to the others",
          "[all_transports]") {
  require_all(run_world(as::threads, 3, {.transport = GENERATE(from_range(transports())), .algorithm = "direct"},
                        [](rondo::communicator& world) {
                          std::vector<int> data(2'000'000);
                          for (int round = 0; round < 5; ++round) {
                            rondo::communicator doomed = world.split(0);
                            int folds = 0;
                            const auto sum = [&](int a, int b) {
                              if (++folds == 100'000 * (round + 1) && world.rank() == round % 3) doomed.abort("midway");
                              return a + b;
                            };
                            const rondo::error problem = error_from([&] {
                              for (;;) doomed.allreduce(data, sum);
                            });
                            std::ranges::fill(data, 1);
                            world.allreduce(data);
                            expect(problem.code() == errc::aborted && data == std::vector(data.size(), 3));
                            std::ranges::fill(data, 0);
                          }
                        }));
}

TEST_CASE("a death is seen after all the ranks between have left the job", "[processes]") {
  // Ranks 0 and 3 of 8 are no neighbours of the control mesh.
  const auto delay = GENERATE(50ms, 700ms);
  const auto endings = run_job(as::processes, 8, [&](const rondo::job& job) {
    rondo::communicator pair = rondo::communicator{job}.split(job.rank() == 0 || job.rank() == 3 ? 0 : rondo::no_color);
    if (!pair) return;
    pair.barrier();
    if (pair.rank() == 1) std::this_thread::sleep_for(delay), ::raise(SIGKILL);
    pair.within(1min).barrier();
  });
  require_ending(endings[0], "peer_lost", {1});
}

TEST_CASE("a split across hosts knows its own placement", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    expect_all(run_across(hosts, {0, 0, 0, 1, 1, 1}, {}, [](rondo::communicator& world) {
      rondo::communicator mixed = world.split(world.rank() % 2, -world.rank());
      rondo::communicator local = world.split(world.rank() / 3);
      std::vector<int> data(300'000, world.rank());
      mixed.allreduce(data);
      local.allreduce(data, rondo::max);
      expect(data.back() == 9 && local.local_size() == 3 && mixed.local_size() == (world.rank() % 3 == 1 ? 1 : 2));
    }));
  });
}

}  // namespace test
