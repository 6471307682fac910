// Which ranks hear of trouble in one communicator.
#include <random>
#include <rondo/control/net/flood_scope.hpp>
#include <set>

#include "support/hosts.hpp"

namespace test {

TEST_CASE("a scope is small, and connects the members even without any one of its ranks") {
  const int size = GENERATE(1000, 10'000);
  std::mt19937 random{static_cast<unsigned>(size)};
  for (const std::size_t count : {2U, 3U, 8U, 20U}) {
    std::set<int> members;
    while (members.size() < count) members.insert(static_cast<int>(random() % static_cast<unsigned>(size)));
    const std::vector<int> scope = rondo::detail::flood_scope({members.rbegin(), members.rend()}, size);
    REQUIRE((std::ranges::includes(scope, members) && scope.size() <= 2 * count * 14));
    for (const int lost : scope) {
      std::set<int> unreached{scope.begin(), scope.end()};
      std::vector<int> reached{*members.begin() != lost ? *members.begin() : *members.rbegin()};
      unreached.erase(lost);
      for (std::size_t next = 0; next < reached.size(); ++next)
        for (int distance = 1; distance < size; distance *= 2)
          for (const int neighbour : {(reached[next] + distance) % size, (reached[next] + size - distance) % size})
            if (unreached.erase(neighbour) != 0) reached.push_back(neighbour);
      REQUIRE(std::ranges::none_of(members, [&](int member) { return unreached.contains(member); }));
    }
  }
}

TEST_CASE("a rank that is far from a communicator hears nothing of its failures", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    std::vector<int> placement(64);
    placement[22] = 1;  // none of its neighbours is on a route between ranks 0 and 1
    expect_all(run_across(hosts, placement, {}, [&](rondo::communicator& world) {
      const std::uint64_t before = world.rank() == 22 ? hosts.bytes_received(1, "wire") : 0;
      world.barrier();
      for (int i = 0; i < 100 && world.rank() < 2; ++i) {
        rondo::communicator pair = world.subgroup({0, 1});
        if (world.rank() == i % 2) pair.abort(std::string(1000, 'x'));
        expect(error_from([&] { await_failure(pair); }).code() == errc::aborted);
      }
      world.barrier();
      const std::uint64_t received = world.rank() == 22 ? hosts.bytes_received(1, "wire") - before : 0;
      expect(received < 300'000, text(received, " bytes"));  // a flood brings 100,000 on each of its 11 links
      world.barrier();
    }));
  });
}

}  // namespace test
