// The queue of posted receives and unexpected messages, against a plain list, and long queues from end to end.
#include <numeric>
#include <random>
#include <rondo/transport/match_queue.hpp>

#include "support/ranks.hpp"

namespace test {

TEST_CASE("a match queue finds the oldest entry with a key, while it is short and while it is indexed") {
  struct numbered {
    int number = 0;
  };
  std::mt19937 random{GENERATE(1U, 2U, 3U)};
  rondo::detail::match_queue<numbered> queue;
  std::vector<std::pair<std::uint32_t, int>> plain;
  for (int step = 0; step < 6000; ++step) {
    const auto tag = static_cast<std::uint32_t>(random() % 7);
    const bool grows = step / 500 % 2 == 0;
    if (random() % 10 < (grows ? 7U : 1U)) {
      queue.push({1, tag}, {step});
      plain.emplace_back(tag, step);
      continue;
    }
    const auto wanted = std::ranges::find_if(plain, [&](const auto& each) { return each.first == tag; });
    auto* const found = queue.find({1, tag});
    REQUIRE((found != nullptr ? found->number : -1) == (wanted != plain.end() ? wanted->second : -1));
    if (found == nullptr) continue;
    queue.erase(*found);
    plain.erase(wanted);
  }
  CHECK(queue.size() == plain.size());
}

TEST_CASE("thousands of pending messages are matched by tag, in any order", "[all_transports]") {
  constexpr int count = 3000;
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  require_all(run_world(as::threads, 2, path, [](rondo::communicator& world) {
    for (const bool receives_first : {false, true}) {
      std::vector<int> values(count, -1);
      std::vector<rondo::request> pending;
      if (world.rank() == 0) std::iota(values.begin(), values.end(), 0);
      if (receives_first == (world.rank() == 0)) world.barrier();
      for (int i = 0; i < count; ++i) {
        const int tag = world.rank() == 0 ? i : count - 1 - i;
        const auto one = std::span{values}.subspan(static_cast<std::size_t>(tag), 1);
        pending.push_back(world.rank() == 0 ? world.async().send(one, 1, tag) : world.async().recv(one, 0, tag));
      }
      if (receives_first != (world.rank() == 0)) world.barrier();
      for (const rondo::request& each : pending) each.wait();
      for (int tag = 0; const int value : values) expect(value == tag++);
    }
  }));
}

TEST_CASE("hundreds of long messages in one direction all arrive, in any order", "[all_transports]") {
  constexpr int count = 200;
  constexpr std::size_t length = 40'000;
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  require_all(run_world(as::threads, 2, path, [&](rondo::communicator& world) {
    std::vector<std::vector<int>> messages(count);
    std::vector<rondo::request> pending;
    for (int i = 0; i < count; ++i) {
      const int tag = world.rank() == 0 ? i : count - 1 - i;
      std::vector<int>& one = messages[static_cast<std::size_t>(tag)];
      one.assign(length, world.rank() == 0 ? tag : -1);
      if (world.rank() == 0 && i == 0) world.barrier();
      pending.push_back(world.rank() == 0 ? world.async().send(one, 1, tag) : world.async().recv(one, 0, tag));
    }
    if (world.rank() == 1) world.barrier();
    for (const rondo::request& each : pending) each.wait();
    for (int tag = 0; const std::vector<int>& one : messages) expect(one == std::vector(length, tag++));
  }));
}

}  // namespace test
