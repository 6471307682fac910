// Probes, receives with any tag, and cancelled receives.
#include <random>

#include "support/ranks.hpp"

namespace test {

TEST_CASE("a probe reports the oldest message that fits, and leaves it for a receive", "[all_transports]") {
  const int size = GENERATE(1, 2);
  require_all(
      run_world(as::threads, size, {.transport = GENERATE(from_range(transports()))}, [&](rondo::communicator& world) {
        const std::vector<double> long_one(700'000, 2.0);
        expect(!world.try_probe() && world.probe(rondo::no_rank).source == rondo::no_rank);
        world.barrier();
        rondo::request pending;
        if (world.rank() == size - 1) {
          pending = world.async().send(long_one, 0, 7);
          world.send(std::array<short, 3>{}, 0, 3);
        }
        world.barrier();  // whose messages no probe may find
        if (world.rank() != 0) return;
        wait_until([&] { return world.try_probe(rondo::any_rank, 3).has_value(); });
        const rondo::received oldest = world.probe();
        expect(oldest.source == size - 1 && oldest.tag == 7 && oldest.count == 700'000 && oldest.bytes == 5'600'000);
        expect(world.probe(size - 1, 3).count == 3 && !world.try_probe(size - 1, 4));
        expect(world.recv<std::vector<double>>(rondo::any_rank, rondo::any_tag) == long_one);
        std::array<short, 3> rest{};
        rondo::received got;
        world.recv(rest, got, size - 1, rondo::any_tag);
        expect(got.tag == 3 && !world.try_probe());
      }));
}

TEST_CASE("behind thousands of open receives, a message that has arrived is found at once, by its own receive") {
  rondo::communicator world;
  std::vector<std::array<int, 2>> slots(4000);
  std::vector<rondo::received> results(slots.size());
  std::vector<rondo::request> open;
  open.reserve(slots.size());
  for (std::size_t i = 0; i < slots.size(); ++i)
    open.push_back(world.async().recv_up_to(slots[i], results[i], i < 100 ? 0 : rondo::any_rank,
                                            static_cast<int>(i < 100 ? 100 + i : 1)));
  for (int i = 0; i < 100; ++i) {
    world.send(i, 0, 7);
    REQUIRE(world.try_probe(0, 7).has_value());
    REQUIRE(world.recv<int>(0, 7) == i);
    world.send(i, 0, 199 - i);  // which is shorter than its open receive, so that one refuses it at first
    world.send(-1, 0, 199 - i);
    REQUIRE(world.recv<int>(0, rondo::any_tag) == -1);
  }
  for (std::size_t i = 100; i < slots.size(); ++i) world.send(0, 0, 1);
  for (const rondo::request& each : open) each.wait();
  CHECK((slots[0][0] == 99 && slots[99][0] == 0));
}

// The oracle is MPI's rule: a message goes to the earliest receive that takes it. With one sender, that does not depend
// on whether the receives or the messages come first.
TEST_CASE("each message goes to the earliest receive that could take it", "[all_transports]") {
  const auto seed = GENERATE(1U, 2U, 3U);
  require_all(
      run_world(as::threads, 2, {.transport = GENERATE(from_range(transports()))}, [&](rondo::communicator& world) {
        constexpr std::size_t count = 40;
        std::mt19937 random{seed};
        std::array<int, count> wanted{};
        std::array<int, count> expected{};
        std::vector<int> tags;
        for (int& tag : wanted) tag = random() % 3 == 0 ? rondo::any_tag : static_cast<int>(random() % 3);
        expected.fill(-1);
        while (tags.size() < count) {
          const int tag = static_cast<int>(random() % 3);
          for (std::size_t i = 0; i < count; ++i)
            if (expected[i] < 0 && (wanted[i] == tag || wanted[i] == rondo::any_tag)) {
              expected[i] = static_cast<int>(tags.size());
              tags.push_back(tag);
              break;
            }
        }
        if (seed == 1 && world.rank() == 1) world.barrier();
        std::array<int, count> arrived{};
        std::vector<rondo::request> pending;
        pending.reserve(count);
        for (std::size_t i = 0; i < count; ++i)
          pending.push_back(world.rank() == 0
                                ? world.async().recv(arrived[i], random() % 2 == 0 ? 1 : rondo::any_rank, wanted[i])
                                : world.async().send(arrived[i] = static_cast<int>(i), 0, tags[i]));
        if (seed == 1 && world.rank() == 0) world.barrier();
        for (const rondo::request& each : pending) each.wait();
        expect(world.rank() == 1 || arrived == expected);
      }));
}

TEST_CASE("a cancelled receive writes nothing, and its message goes to the next", "[all_transports]") {
  require_all(
      run_world(as::threads, 2, {.transport = GENERATE(from_range(transports()))}, [](rondo::communicator& world) {
        const int other = 1 - world.rank();
        for (const int from : {other, rondo::any_rank, other, world.rank()}) {
          int data = -1;
          rondo::received got{.source = 5};
          const rondo::request pending = world.async().recv(data, got, from);
          expect(pending.cancel() && pending.test() && !pending.cancel() && got.source == rondo::no_rank);
          world.barrier();
          world.send(7, from == world.rank() ? from : other);
          expect(world.recv<int>(from) == 7 && data == -1);
          world.barrier();
        }
        std::vector data(2'000'000, world.rank());
        const rondo::request sending = world.async().send(data, other);
        expect(!sending.cancel());
        std::ignore = world.probe(other);
        std::vector arrived(data.size(), -1);
        const rondo::request matched = world.async().recv(arrived, other);
        expect(!matched.cancel());
        matched.wait();
        expect(arrived.back() == other);
      }));
}

TEST_CASE("a probe names the ranks that are late, and ends when its peer has left") {
  const auto late = run_world(as::threads, 3, {.log = "off"}, [](rondo::communicator& world) {
    if (world.rank() == 0) std::ignore = world.within(500ms).probe();
    if (world.rank() == 1) std::ignore = world.recv<int>(2);
    await_failure(world);
  });
  require_all(late, "timeout", {2});
  CHECK_THAT(late[0].message, says("rank 2 is late") && says("in probe from any rank with any tag at probe_test.cpp"));

  const auto left =
      run_world(as::threads, 2, {.transport = GENERATE("shm", "tcp"), .log = "off"}, [](rondo::communicator& world) {
        if (world.rank() == 0) std::ignore = world.probe(1);
      });
  require_ending(left[0], "peer_lost", {1});
}

}  // namespace test
