// Every call, blocking, async and batched, on every transport and algorithm, against the oracle and bit for bit.
#include <rondo/config/environment.hpp>

#include "support/call_series.hpp"
#include "support/hosts.hpp"

namespace test {
namespace {

int most_ranks() { return std::stoi(rondo::detail::read_variable("TEST_MOST_RANKS").value_or("9")); }

// While it lives, a rank that is a thread seems to run where it has said, as if hwloc had found that out.
struct made_up_locality {
  made_up_locality() {
    rondo::detail::locator = [](const std::vector<std::string>& /*interfaces*/) { return of_this_thread; };
  }
  made_up_locality(const made_up_locality&) = delete;
  made_up_locality& operator=(const made_up_locality&) = delete;
  ~made_up_locality() { rondo::detail::locator = real; }

  static inline thread_local rondo::locality of_this_thread;
  decltype(rondo::detail::locator.load()) real = rondo::detail::locator.load();
};

}  // namespace

TEST_CASE("every transport and algorithm gives the oracle's bits on 1 to 9 ranks", "[all_transports]") {
  const int size = GENERATE(range(1, 1 + most_ranks()));
  const call_series calls{size};
  for (const rondo::options& path : every_path()) {
    INFO(size << " ranks, " << name_of(path));
    require_all(run_world(as::threads, size, path, [&](rondo::communicator& world) { calls.play(world); }));
  }
}

TEST_CASE("ranks that are processes get the oracle's bits", "[processes][all_transports]") {
  const int size = GENERATE(2, std::min(5, most_ranks()));
  const call_series calls{size};
  for (const rondo::options& path : every_path()) {
    INFO(size << " ranks, " << name_of(path));
    require_all(run_world(as::processes, size, path, [&](rondo::communicator& world) { calls.play(world); }));
  }
}

TEST_CASE("17 ranks that work in groups by NUMA node get the oracle's bits") {
  constexpr int size = 17;  // the fewest that are grouped
  const call_series calls{size};
  const made_up_locality locality;
  require_all(run_job(as::threads, size, [&](const rondo::job& job) {
    // The first group is one subtree of the canonical order, and the others are several.
    made_up_locality::of_this_thread.numa_node = job.rank() < 4 ? 0 : job.rank() < 11 ? 1 : 2;
    rondo::communicator world{job};
    expect(world.describe().find("groups by NUMA node: 3 (ranks 0-3; ranks 4-10; ranks 11-16)") != std::string::npos,
           world.describe());
    std::vector<float> data(100'000);
    const std::string stages = world.plan().allreduce(data);
    expect(stages.find("among 3 groups with 4 leaders each") != std::string::npos, stages);
    calls.play(world);
  }));
}

TEST_CASE("ranks on several hosts get the oracle's bits whatever their placement", "[hosts][all_transports]") {
  using list = std::vector<int>;
  const list host_of_rank =
      GENERATE(filter([](const list& l) { return std::ssize(l) <= most_ranks(); },
                      values({list{0, 1, 1}, list{0, 0, 1, 1}, list{0, 1, 1, 1}, list{0, 0, 1, 1, 1}, list{0, 1, 0, 1},
                              list{0, 0, 1, 1, 2}, list{0, 0, 0, 1, 1, 1, 2, 2, 2}, list{0, 1, 2, 0, 1, 2, 1}})));
  const bool ipv6 = host_of_rank.size() == 5;
  const int count = std::ranges::max(host_of_rank) + 1;
  const call_series calls{static_cast<int>(host_of_rank.size())};
  INFO(Catch::Detail::stringify(host_of_rank));
  on_hosts(count, ipv6 ? "fd01::" : "10.1.0.", [&](const network& hosts) {
    const auto play = [&](rondo::communicator& world) {
      const int host = host_of_rank[static_cast<std::size_t>(world.rank())];
      expect(world.local_size() == std::ranges::count(host_of_rank, host));
      expect(world.local_rank() == std::count(host_of_rank.begin(), host_of_rank.begin() + world.rank(), host));
      expect(world.describe().find(text("hosts: ", count)) != std::string::npos);
      calls.play(world);
    };
    const auto network = network_under_test();
    const auto hybrid = network ? std::optional{"shm+" + *network} : std::nullopt;
    for (const rondo::options& path :
         std::vector<rondo::options>{{.transport = hybrid},
                                     {.transport = transports().back()},
                                     {.transport = hybrid, .algorithm = "dissemination,binomial"},
                                     {.transport = hybrid, .algorithm = "halving_doubling,chain"},
                                     {.transport = hybrid, .algorithm = "direct,scatter_allgather"}})
      expect_all(run_across(hosts, host_of_rank, path, play, ipv6 ? "[fd01::1]:29400" : "10.1.0.1:29400"));
  });
}

}  // namespace test
