// Collectives between islands of GPUs, on hosts that are made of network namespaces. Unless a rank is to be killed, the
// ranks are threads, so that ThreadSanitizer sees them all.
#include <barrier>
#include <csignal>

#include "support/gpu_parts.hpp"
#include "support/hosts.hpp"

namespace test {
namespace {

// A letter for each rank names its host. A capital letter is a rank with no GPU.
constexpr std::array<std::string_view, 4> clusters{"aaaabbbb", "aaabbb", "abbb", "aaAbb"};

using cpu_rank = std::function<void(rondo::communicator&)>;

void on_cluster(
    as kind, std::string_view cluster, rondo::options options, const gpu_rank& on_gpu, const cpu_rank& on_cpu,
    const std::function<void(const std::vector<ending>&)>& check = [](const auto& all) { expect_all(all); }) {
  INFO(cluster);
  options.secret = "test";
  const auto host_of = [](char letter) { return std::tolower(letter) - 'a'; };
  on_hosts(host_of(std::ranges::max(cluster, {}, host_of)) + 1, "10.1.0.", [&](const network& hosts) {
    check(run_job(kind, static_cast<int>(cluster.size()), [&](const rondo::job& local) {
      const char letter = cluster[static_cast<std::size_t>(local.rank())];
      hosts.join(host_of(letter));
      const rondo::job job = rondo::job::at("10.1.0.1:29400", local.rank(), local.size());
      if (std::islower(letter) != 0) return be_gpu_rank(job, options, on_gpu);
      rondo::communicator world{job, options};
      on_cpu(world);
    }));
  });
}

void play_on_cluster(std::string_view cluster, const rondo::options& options, std::size_t one_in) {
  const call_series calls{static_cast<int>(cluster.size()), one_in};
  on_cluster(
      as::threads, cluster, options,
      [&](rondo::gpu_communicator& world, gpu_place& place) {
        expect(says_of_itself(world, "islands, and between them through the host"), world.describe());
        calls.play(world, place);
      },
      [&](rondo::communicator& world) { calls.play(world); });
}

struct long_value {
  std::array<int, 5000> table;
};

int sum_of_ranks(const auto& world) { return world.size() * (world.size() + 1) / 2; }

}  // namespace

TEST_CASE("accumulators on islands of GPUs and on a CPU rank get the oracle's bits", "[thread_hosts]") {
  const std::string_view cluster = GENERATE(clusters[1], clusters[3]);
  std::vector cases = gpu_parts_cases(static_cast<int>(cluster.size()), 30'001);
  std::erase_if(cases, [](const parts_case& each) { return each.type != oracle::type::f32; });
  on_cluster(
      as::threads, cluster, {},
      [&](rondo::gpu_communicator& world, gpu_place& place) { play_parts(world, place, cases); },
      [&](rondo::communicator& world) { play_parts(world, cases); });
}

TEST_CASE("two hosts of four GPUs get the oracle's bits", "[thread_hosts]") {
  play_on_cluster(clusters[0], {}, thinning(2));
}
TEST_CASE("two hosts of three GPUs get the oracle's bits", "[thread_hosts]") {
  play_on_cluster(clusters[1], {}, thinning(2));
}
TEST_CASE("hosts of one and three GPUs get the oracle's bits", "[thread_hosts]") {
  play_on_cluster(clusters[2], {}, thinning(1));
}
TEST_CASE("islands of GPUs and a CPU rank get the oracle's bits", "[thread_hosts]") {
  play_on_cluster(clusters[3], {}, thinning(1));
}

TEST_CASE("every schedule between three islands gives the oracle's bits, also if their ranks alternate",
          "[wide_hosts]") {
  play_on_cluster("aabbc", {.algorithm = "halving_doubling,chain"}, 4);
  play_on_cluster("aabbcc", {.algorithm = "dissemination,binomial"}, 4);
  play_on_cluster("abcabc", {.algorithm = "direct,scatter_allgather"}, 4);
}

TEST_CASE("a call of many segments crosses hosts, and its plan has three stages", "[wide_hosts]") {
  const auto body = [](rondo::gpu_communicator& world, gpu_place& place) {
    const auto data = place.filled(5'500'001, world.rank() + 1);
    const std::string stages = world.plan().allreduce(data);
    expect(stages.starts_with("peer memory: reduce to the leaders on each of 2 islands") &&
               std::ranges::count(stages, '\n') == 3,
           stages);
    world.on(place.stream()).allreduce(data);
    world.on(place.stream()).reduce(data, data, 3);
    world.on(place.stream()).broadcast(data, 3);
    world.synchronize(place.stream());
    expect(place.holds(data, world.size() * sum_of_ranks(world)));
  };
  for (const std::string_view cluster : {"aabb", "abbb"}) on_cluster(as::threads, cluster, {}, body, {});
}

TEST_CASE("values in host memory pass between CPU ranks and islands of GPUs", "[thread_hosts]") {
  const auto with_values = [](auto& world, auto&... /*place*/) {
    expect(world.allreduce(world.rank() + 1) == sum_of_ranks(world) && world.broadcast(world.rank(), 1) == 1);
    long_value own{};
    own.table.back() = world.rank();
    for (const int root : {1, 2}) expect(world.broadcast(own, root).table.back() == root);
    auto part = world.split(world.rank() % 2);
    expect(part.allreduce(1) == part.size());
    part.barrier();
  };
  on_cluster(as::threads, clusters[3], {}, with_values, with_values);
}

TEST_CASE("GPUs on two hosts name a rank that was killed, and go on after a shrink", "[thread_hosts]") {
  const auto survive = [](auto& world, auto allreduce) {
    allreduce(1);
    if (world.rank() == 1) std::this_thread::sleep_for(50ms), ::raise(SIGKILL);
    const rondo::error problem = error_from([&] { allreduce(1); });
    expect(problem.code() == errc::peer_lost && std::ranges::equal(problem.ranks(), std::vector{1}), problem.what());
    world = world.shrink();
    expect(allreduce(2) == 2 * world.size());
  };
  for (const std::string_view cluster : clusters)
    on_cluster(
        as::processes, cluster, {},
        [&](rondo::gpu_communicator& world, gpu_place& place) {
          survive(world, [&](int value) {
            const auto data = place.filled(100'000, value);
            if (world.rank() % 2 == 0) world.allreduce(data);
            if (world.rank() % 2 != 0) world.on(place.stream()).allreduce(data);
            if (world.rank() % 2 != 0) world.synchronize(place.stream());
            return place.get(data).back();
          });
        },
        [&](rondo::communicator& world) {
          survive(world, [&](int value) {
            std::vector data(100'000, value);
            world.allreduce(data);
            return data.back();
          });
        },
        [](std::vector<ending> endings) {
          expect_ending(endings[1], "vanished");
          endings.erase(endings.begin() + 1);
          expect_all(endings);
        });
}

// The odd rank is the last, which leads no rail of so short a call. Or it is all of a host, whose barriers then agree.
TEST_CASE("different calls on GPUs of two hosts are a mismatch that shows both", "[thread_hosts]") {
  for (const std::string_view cluster : clusters)
    for (const std::size_t first_odd : {cluster.size() - 1, cluster.find('b')})
      on_cluster(
          as::threads, cluster, {},
          [&](rondo::gpu_communicator& world, gpu_place& place) {
            world.on(place.stream()).allreduce(place.filled(std::cmp_less(world.rank(), first_odd) ? 8 : 9, 1.0F));
            world.synchronize(place.stream());
          },
          [](rondo::communicator& world) {
            std::vector data(8, 1.0F);
            world.allreduce(data);
          },
          [](const std::vector<ending>& endings) {
            for (const ending& e : endings)
              expect_ending(e, "mismatch", {"disagree on call 1\n", "sum of 8 float32", "sum of 9"});
          });
}

TEST_CASE("a graph replays collectives and messages across hosts", "[thread_hosts]") {
  for (const std::string_view cluster : std::span{clusters}.first(3)) {
    std::barrier together{std::ssize(cluster)};
    const auto body = [&](rondo::gpu_communicator& world, gpu_place& place) {
      const int size = world.size();
      const std::vector sums{place.filled(5, 1), place.filled(100'000, 1), place.filled(7, 1)};
      const auto token = place.filled(3000, world.rank());
      const auto shares = place.filled(static_cast<std::size_t>(size), -1);
      const std::vector ones(static_cast<std::size_t>(size), 1);
      graph step{place.stream(), [&] {
                   auto batch = world.on(place.stream()).batch();
                   for (const std::span<int> data : sums) batch.allreduce(data);
                   batch.sendrecv(token, (world.rank() + 1) % size, token, (world.rank() + size - 1) % size);
                   batch.run();
                   world.on(place.stream()).alltoallv(token.first(shares.size()), ones, shares, ones);
                 }};
      step.prepare();
      together.arrive_and_wait();
      for (int replay = 0; replay < 3; ++replay) {
        step.launch(place.stream());
        if (replay == 0) expect(world.allreduce(1) == size, "a call on the host beside the graph");
        if (replay == 1) world.on(place.stream()).allreduce(sums[0]);
      }
      world.synchronize(place.stream());
      for (const std::span<int> data : sums)
        expect(place.holds(data, size * size * size * (data.size() == 5 ? size : 1)));
      for (int peer = 0; const int got : place.get(shares)) expect(got == (peer++ + size - 3) % size);
    };
    on_cluster(as::threads, cluster, {}, body, {});
  }
}

TEST_CASE("a collective is not captured among CPU ranks, which could not replay it", "[thread_hosts]") {
  on_cluster(
      as::threads, clusters[3], {},
      [](rondo::gpu_communicator& world, gpu_place& place) {
        const graph nothing{
            place.stream(), [&] {
              expect(mentions(error_from([&] { world.on(place.stream()).barrier(); }), "some ranks have no GPU"));
            }};
        world.barrier();
      },
      [](rondo::communicator& world) {
        error_from([&] { world.refuse("in step with the others"); });
        world.barrier();
      });
}

TEST_CASE("graphs across hosts fail if they differ, or if a host does not launch them", "[thread_hosts]") {
  for (const std::string_view fault : {"mismatch", "timeout", "peer_lost"}) {
    std::barrier together{4};
    on_cluster(
        as::threads, "aabb", {.timeout = fault == "timeout" ? 3s : 60s},
        [&](rondo::gpu_communicator& world, gpu_place& place) {
          const auto data = place.filled(5, 1);
          std::deque<graph> steps;
          while (steps.size() < 2)
            steps.emplace_back(place.stream(), [&] { world.on(place.stream()).allreduce(data); }).prepare();
          together.arrive_and_wait();
          if (world.rank() >= 2 && fault == "peer_lost") return;
          if (world.rank() < 2 || fault == "mismatch") steps[world.rank() < 2 ? 0 : 1].launch(place.stream());
          await_failure(world);
        },
        {},
        [&](const std::vector<ending>& endings) {
          for (const ending& e : std::span{endings}.first(2))
            expect_ending(e, fault, {fault == "peer_lost" ? "left" : "a call in a graph"});
        });
  }
}

TEST_CASE("arrays from allocate give the same results across hosts", "[thread_hosts]") {
  for (const std::string_view cluster : {"aabb", "abbb"})
    on_cluster(as::threads, cluster, {}, use_allocated_arrays, {});
}

}  // namespace test
