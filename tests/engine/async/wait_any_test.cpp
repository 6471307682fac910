// Waiting for the first of several requests.
#include "support/ranks.hpp"

namespace test {

TEST_CASE("wait_any returns each request once, as it ends, across kinds and communicators", "[all_transports]") {
  require_all(
      run_world(as::threads, 2, {.transport = GENERATE(from_range(transports()))}, [](rondo::communicator& world) {
        const rondo::communicator other = world.split(0);
        std::array<int, 5> data{1, 1, 1, 1, 1};
        const auto start = [&](std::size_t which) {
          const rondo::communicator& on = which % 2 == 0 ? world : other;
          if (which >= 3) return on.async().allreduce(std::span{&data.at(which), 1});
          const auto tag = static_cast<int>(which);
          return world.rank() == 0 ? on.async().recv(data.at(which), 1, tag)
                                   : on.async().send(data.at(which) = 2, 0, tag);
        };
        std::array<rondo::request, 6> pending;
        for (std::size_t i = 0; i < data.size() && world.rank() == 0; ++i) pending.at(i) = start(i);
        for (const std::size_t next : {2U, 3U, 1U, 4U, 0U}) {
          if (world.rank() == 1) {
            start(next).wait();
            std::ignore = world.recv<int>(0, 9);
          } else {
            expect(rondo::wait_any(pending) == next && data.at(next) == 2, text("request ", next));
            world.send(0, 1, 9);
          }
        }
        expect(!rondo::wait_any(pending));
      }));
}

TEST_CASE("wait_any keeps the shortest timeout, and names every peer that is late") {
  const auto endings = run_world(as::threads, 4, {.log = "off"}, [](rondo::communicator& world) {
    if (world.rank() != 0) await_failure(world);
    std::array<int, 2> data{};
    std::array pending{world.async().recv(data[0], 3), world.within(200ms).async().recv(data[1], 1)};
    std::ignore = rondo::wait_any(pending);
  });
  require_all(endings, "timeout", {1, 3});
  CHECK_THAT(endings[0].message, says("ranks 1, 3 are late"));
}

TEST_CASE("wait_any ends when the peers of its receives from any rank have left") {
  const auto endings = run_world(as::threads, 2, {.log = "off"}, [](rondo::communicator& world) {
    if (world.rank() == 1) return;
    std::array<int, 2> data{};
    std::array pending{world.async().recv(data[0], rondo::any_rank),
                       world.within(20s).async().recv(data[1], 1, rondo::any_tag)};
    std::ignore = rondo::wait_any(pending);
  });
  require_ending(endings[0], "peer_lost", {1});
}

TEST_CASE("wait_any ends when a peer dies", "[processes]") {
  const auto endings = run_world(as::processes, 3, {.log = "off"}, [](rondo::communicator& world) {
    world.barrier();
    if (world.rank() == 2) std::_Exit(0);
    std::array<int, 2> data{};
    std::array pending{world.async().recv(data[0], 1 - world.rank()), world.async().recv(data[1], 2)};
    std::ignore = rondo::wait_any(pending);
  });
  require_ending(endings[0], "peer_lost", {2});
}

}  // namespace test
