// Start-up of jobs that are large enough for the table of peers to go down a tree.
#include <unistd.h>

#include <csignal>

#include "support/file_store.hpp"
#include "support/reserved_port.hpp"

namespace test {
namespace {

constexpr int relayed_size = 140;

}  // namespace

TEST_CASE("a large job starts by an address and by a store, twice over, and the store holds no table", "[footprint]") {
  const reserved_port port;
  const file_store store;
  const bool by_store = GENERATE(false, true);
  const shared<std::atomic<std::size_t>> longest;
  require_all(run_job(as::processes, relayed_size, [&](const rondo::job& local) {
    const auto get = [&](const std::string& key) {
      const std::optional<std::string> value = store.get(key);
      *longest = std::max(longest->load(), value.value_or("").size());
      return value;
    };
    const auto set = [&](const std::string& key, const std::string& value) { store.set(key, value); };
    for (int attempt = 0; attempt < 2; ++attempt) {
      rondo::communicator world{by_store ? rondo::job::from_store(local.rank(), relayed_size, set, get)
                                         : rondo::job::at(port.address.to_string(), local.rank(), relayed_size)};
      expect(world.allreduce(world.rank()) == relayed_size * (relayed_size - 1) / 2);
    }
  }));
  CHECK(*longest < 4096);
}

TEST_CASE("all ranks of a large job learn which one never came", "[footprint]") {
  const reserved_port port;
  const file_store store;
  const bool by_store = GENERATE(false, true);
  const auto endings = run_job(as::processes, relayed_size - 1, [&](const rondo::job& local) {
    const rondo::communicator world{by_store ? store.job(local.rank(), relayed_size)
                                             : rondo::job::at(port.address.to_string(), local.rank(), relayed_size),
                                    {.timeout = 5s, .log = "off"}};
  });
  require_all(endings, "bootstrap", {relayed_size - 1});
}

TEST_CASE("the ranks below a relay that dies during start-up name it, as the others do", "[footprint]") {
  constexpr int victim = 3;
  const reserved_port port;
  const shared<std::atomic<pid_t>> doomed;
  const auto endings = run_job(as::processes, relayed_size, [&](const rondo::job& local) {
    const int rank = local.rank();
    if (rank == victim) *doomed = ::getpid();
    std::this_thread::sleep_for(std::min(rank, 5) * 200ms);  // the tree is in the order of arrival
    if (rank == relayed_size - 1) {
      std::this_thread::sleep_for(1s);
      ::kill(*doomed, SIGKILL);
    }
    rondo::communicator world{rondo::job::at(port.address.to_string(), rank, relayed_size),
                              {.liveness = 3s, .log = "off"}};
    world.barrier();
  });
  for (int rank = 0; const ending& each : endings) {
    INFO("rank " << rank << ": " << each.message);
    CHECK((rank++ == victim || each.ranks == std::vector{victim}));
  }
}

}  // namespace test
