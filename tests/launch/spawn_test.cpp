// rondo::spawn and spawn_threads: which rank's failure they report.
#include <csignal>

#include "support/ranks.hpp"

namespace test {

TEST_CASE("spawn returns the status of the rank that failed by its own fault", "[processes]") {
  const auto status_when = [](const std::function<int()>& rank_two_does) {
    return rondo::spawn(3, [&](const rondo::job& job) {
      expect(std::freopen("/dev/null", "w", stderr) != nullptr);
      std::optional<rondo::communicator> world{std::in_place, job};
      world->barrier();
      if (job.rank() == 2) {
        world.reset();
        std::this_thread::sleep_for(500ms);  // the others fail, and exit, first
        return rank_two_does();
      }
      world->barrier();
      return 0;
    });
  };
  CHECK(status_when([] { return 7; }) == 7);
  CHECK(status_when([] { return ::raise(SIGKILL); }) == 128 + SIGKILL);
  CHECK(status_when([] { return 0; }) == 1);
  CHECK(rondo::spawn(2, [](const rondo::job& job) { rondo::communicator{job}.barrier(); }) == 0);
  CHECK(rondo::spawn(2, [](const rondo::job& job) {
          if (job.rank() == 1) std::this_thread::sleep_for(100ms);
          return job.rank() == 0 ? 1 : ::raise(SIGKILL);
        }) == 128 + SIGKILL);
}

TEST_CASE("a rank that dies before joining is named by those who wait for it", "[processes]") {
  const auto endings = run_job(as::processes, 3, [](const rondo::job& job) {
    if (job.rank() == 1) ::raise(SIGKILL);
    const rondo::communicator world{job};
  });
  require_ending(endings[0], "peer_lost", {1});
  require_ending(endings[2], "peer_lost", {1});
}

TEST_CASE("spawn_threads rethrows the first cause and not its consequences") {
  const auto body = [](const rondo::job& job) {
    rondo::communicator world{job};
    if (world.rank() == 1) throw std::domain_error{"no data"};
    world.barrier();
  };
  CHECK_THROWS_AS(rondo::spawn_threads(3, body), std::domain_error);
  CHECK(rondo::spawn_threads(3, [](const rondo::job& job) { return job.rank() == 2 ? 5 : 0; }) == 5);
  CHECK_THROWS_WITH(rondo::spawn_threads(0, body), says("ranks, not 0"));
}

}  // namespace test
