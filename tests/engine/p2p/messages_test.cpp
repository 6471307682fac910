// send, recv and sendrecv.
#include <csignal>
#include <numeric>

#include "support/ranks.hpp"

namespace test {

TEST_CASE("messages are matched in order for each peer and tag, apart from each other and from the collectives",
          "[all_transports]") {
  const std::size_t count = GENERATE(1U, 1'500'000U);
  require_all(
      run_world(as::threads, 2, {.transport = GENERATE(from_range(transports()))}, [&](rondo::communicator& world) {
        std::vector<std::vector<int>> data;
        data.reserve(6);
        for (int i = 0; i < 6; ++i) data.emplace_back(count, world.rank() == 0 ? i : -1);
        std::vector<rondo::request> sends;
        for (std::size_t i = 0; i < 6 && world.rank() == 0; ++i)
          sends.push_back(world.async().send(data[i], 1, static_cast<int>(i % 2)));
        expect(world.allreduce(1) == 2);
        for (const std::size_t i : {1U, 3U, 5U, 0U, 2U, 4U}) {
          if (world.rank() == 1) world.recv(data[i], 0, static_cast<int>(i % 2));
          expect(data[i] == std::vector(count, static_cast<int>(i)));
        }
      }));
}

TEST_CASE("a halo exchange may post all its receives before its sends", "[all_transports]") {
  require_all(run_world(
      as::threads, GENERATE(1, 2, 5), {.transport = GENERATE(from_range(transports()))},
      [](rondo::communicator& world) {
        const int left = (world.rank() + world.size() - 1) % world.size();
        const int right = (world.rank() + 1) % world.size();
        const std::vector<int> mine(1'200'000, world.rank());
        std::vector<int> from_left(mine.size());
        std::vector<int> from_right(mine.size());
        const std::array halo{world.async().recv(from_left, left, 0), world.async().recv(from_right, right, 1)};
        world.send(mine, right, 0);
        world.send(mine, left, 1);
        for (const rondo::request& r : halo) r.wait();
        expect(from_left == std::vector(mine.size(), left) && from_right == std::vector(mine.size(), right));
      }));
}

TEST_CASE("the first short message between two ranks goes without its receive, whichever sends it",
          "[all_transports]") {
  const int sender = GENERATE(0, 1);
  const shared<std::atomic<bool>> sent;
  require_all(
      run_world(as::threads, 2, {.transport = GENERATE(from_range(transports()))}, [&](rondo::communicator& world) {
        std::array data{world.rank()};
        if (world.rank() == sender) world.send(data, 1 - sender), *sent = true;
        wait_until([&] { return sent->load(); });
        if (world.rank() != sender) world.recv(data, sender);
        expect(data[0] == sender);
      }));
}

TEST_CASE("a rank can send to itself, and no_rank does nothing") {
  rondo::communicator world;
  std::array data{1, 2};
  world.send(data, 0, 9);
  data = {3, 4};
  world.sendrecv(data, rondo::no_rank, data, rondo::no_rank);
  world.async().recv(data, rondo::no_rank).wait();
  CHECK(data == std::array{3, 4});
  world.recv(data, 0, 9);
  CHECK(data == std::array{1, 2});
  CHECK_THAT(error_from([&] { world.send(data, -1); }).what(),
             says("send of 2 int32 to rank -1") && says("rondo::no_rank"));
  CHECK_THAT(error_from([&] { world.recv(data, 0, -1); }).what(), says("a tag cannot be negative"));
  CHECK_THAT(error_from([&] { world.recv(data, 0); }).what(), says("a message from itself that it has not sent"));
}

TEST_CASE("a recv of another length or type is a mismatch that shows both, and writes nothing", "[all_transports]") {
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  const auto [count, as_float] =
      GENERATE(std::pair{3U, false}, std::pair{5U, false}, std::pair{4U, true}, std::pair{3'000'000U, false});
  const auto endings = run_world(as::threads, 3, path, [n = count, floats = as_float](rondo::communicator& world) {
    std::vector<int> data(4);
    if (world.rank() == 0 && floats) world.send(std::vector<float>(n, 1), 2, 7);
    if (world.rank() == 0 && !floats) world.send(std::vector<int>(n, 1), 2, 7);
    if (world.rank() == 2) error_from([&] { world.recv(data, 0, 7); });
    expect(data == std::vector<int>(4));
    world.barrier();
  });
  require_all(endings, "mismatch", {0, 2});
  CHECK_THAT(endings[1].message, says(text("sent ", count, as_float ? " float32" : " int32")) &&
                                     says("recv of 4 int32 from rank 0 with tag 7 at messages_test.cpp:"));
}

TEST_CASE("a recv names a peer that has left, died or is late", "[processes][all_transports]") {
  const rondo::options path{.transport = GENERATE(from_range(transports())), .log = "off"};
  // Ranks 3 apart in a job of 8 are no neighbours of the control mesh.
  const int peer = GENERATE(0, 6);
  const std::string fate = GENERATE("has left", "died", "has not made the matching send");
  const auto endings = run_world(as::processes, 8, path, [&](rondo::communicator& whole) {
    rondo::communicator world = whole.split(0);
    std::array<int, 1> data{};
    if (world.rank() == peer && fate == "died") ::raise(SIGKILL);
    if (world.rank() == peer && fate == "has left") return world = whole.split(rondo::no_color), whole.barrier();
    if (fate == "has left") std::ignore = whole.split(rondo::no_color);
    const rondo::error problem = error_from([&] {
      world.rank() == 3 ? world.within(fate.ends_with("send") ? 300ms : 1min).recv(data, peer) : await_failure(world);
    });
    if (fate == "has left") whole.barrier();
    throw rondo::error{problem};
  });
  require_ending(endings[3], fate.ends_with("send") ? "timeout" : "peer_lost", {peer});
  CHECK_THAT(endings[1].message, says(fate));
}

TEST_CASE("what a rank sent before it left still arrives", "[processes][all_transports]") {
  require_all(
      run_world(as::processes, 2, {.transport = GENERATE(from_range(transports()))}, [](rondo::communicator& world) {
        std::vector<int> data(1000, world.rank());
        world.sendrecv(data, 1 - world.rank(), data, 1 - world.rank());
        if (world.rank() == 0) return world.send(std::vector(data.size(), 7), 1);
        std::this_thread::sleep_for(700ms);
        world.recv(data, 0);
        expect(data.back() == 7);
      }));
}

}  // namespace test
