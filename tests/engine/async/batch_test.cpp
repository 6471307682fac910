// What a batch fuses, and what it refuses. The conformance suite checks its bits.
#include "support/ranks.hpp"

namespace test {
namespace {

struct recording_tcp : rondo::transport::tcp {
  using tcp::tcp;
  void send(rondo::transport::transfer& item) {
    sources.push_back(item.data);
    tcp::send(item);
  }
  static inline thread_local std::vector<const void*> sources;
};

}  // namespace

TEST_CASE("a batch sends its small buffers as one message, and a large one from where it lies") {
  require_all(run_job(as::threads, 2, [](const rondo::job& job) {
    rondo::basic_communicator<recording_tcp> world{job, {.algorithm = "dissemination"}};
    std::vector<std::vector<float>> small(1000, std::vector<float>(64, 1));
    std::vector<float> large(50'000, 1);
    auto batch = world.batch();
    for (std::vector<float>& one : small) batch.allreduce(one);
    batch.allreduce(large);
    expect(recording_tcp::sources.empty());
    batch.run();
    expect(recording_tcp::sources.size() == 2 && std::ranges::count(recording_tcp::sources, large.data()) == 1);
    expect(small == std::vector(1000, std::vector<float>(64, 2)) && large.back() == 2);

    // It is empty now, and takes more than its fusion buffer holds.
    small.resize(10'000, small[0]);
    for (std::vector<float>& one : small) batch.allreduce(one);
    batch.run();
    expect(small == std::vector(10'000, std::vector<float>(64, 4)) && large.back() == 2);
  }));
}

TEST_CASE("a batch that is never run sends nothing and takes no number") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    std::array data{1};
    if (world.rank() == 0) world.batch().allreduce(data);
    if (world.rank() == 1) world.async().batch().run().wait();
    expect(world.allreduce(data[0]) == 2);
  }));
}

TEST_CASE("batches that cut the same elements differently are a mismatch") {
  const auto endings = run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    std::vector<int> data(5);
    auto batch = world.batch();
    batch.allreduce(std::span{data}.first(world.rank() == 0 ? 2 : 3));
    batch.allreduce(std::span{data}.last(world.rank() == 0 ? 3 : 2));
    batch.run();
  });
  require_all(endings, "mismatch", {0, 1});
  CHECK_THAT(endings[0].message, says("allreduce sum of 5 int32 fused from buffers"));
}

TEST_CASE("a batch that one rank refuses, even while filling it, never pairs its next with the others' present one") {
  const std::string fault = GENERATE("the root must be", "the peer must be", "share memory", "at most 16384");
  const bool behind = GENERATE(false, true);
  const auto endings = run_world(as::threads, 2, {}, [&](rondo::communicator& world) {
    std::array data{1};
    const auto step = [&](std::string_view mistake) {
      auto batch = world.batch();
      batch.allreduce(data);
      if (mistake == "the root must be") batch.broadcast(std::span<int>{}, 9);
      if (mistake == "the peer must be") batch.send(data, 9);
      if (mistake == "share memory") batch.send(data, 0);
      for (int i = 0; i <= 16384 && mistake == "at most 16384"; ++i) batch.send(std::span<int>{}, 0);
      batch.run();
    };
    const rondo::request earlier = behind ? world.async().barrier() : rondo::request{};
    if (world.rank() == 1) expect(mentions(error_from([&] { step(fault); }), fault));
    step("");
  });
  require_all(endings, "mismatch", {0, 1});
}

TEST_CASE("a batch's messages travel while its collectives wait") {
  require_all(run_world(as::threads, 2, {.timeout = 20s}, [](rondo::communicator& world) {
    std::vector<int> large(16 << 20, world.rank());
    std::array small{1};
    auto batch = world.batch();
    world.rank() == 0 ? batch.send(large, 1) : world.recv(large, 0);
    batch.allreduce(small);
    batch.run();
    expect(large.back() == 0 && small[0] == 2);
  }));
}

TEST_CASE("calls of a batch may share what they read, but not what one writes") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    std::array data{1, 1, 1};
    const std::span all{data};
    auto batch = world.batch();
    batch.allreduce(all.first(1), all.subspan(1, 1));
    batch.allreduce(all.first(1), all.last(1), rondo::max);
    batch.run();
    batch.allreduce(all.first(2));
    batch.broadcast(all.last(2), 0);
    expect(mentions(error_from([&] { batch.run(); }), " and 2 at batch_test.cpp:"));
    expect(mentions(error_from([&] { batch.broadcast(data, 2); }), "the root must be"));
    batch.run();
    expect(data == std::array{1, 2, 1} && world.allreduce(1) == 2);
  }));
}

TEST_CASE("a prepared batch runs again and again on what its buffers hold, and matches a plain batch") {
  require_all(run_world(as::threads, 3, {.transport = GENERATE("shm", "tcp")}, [](rondo::communicator& world) {
    const int r = world.rank();
    std::vector<std::vector<int>> parts{{0}, {0, 0}, std::vector<int>(50'000)};
    std::array<int, 3> all{};
    int from_left = 0;
    int own = 0;
    auto batch = world.batch();
    const auto fill = [&] {
      for (std::vector<int>& part : parts) batch.allreduce(part);
      batch.allgatherv(own, all, std::array{1, 1, 1});
    };
    fill();
    auto collectives = batch.prepare();
    fill();
    batch.sendrecv(own, (r + 1) % 3, from_left, (r + 2) % 3);
    auto with_messages = batch.prepare();
    for (int step = 1; step <= 4; ++step) {
      own = step * r;
      for (std::vector<int>& part : parts) std::ranges::fill(part, own);
      const std::uint64_t before = world.last_call();
      if (step % 2 == 0) {
        with_messages.run();
        expect(from_left == step * ((r + 2) % 3));
      } else if (r == 0) {
        fill();
        batch.run();
      } else {
        collectives.run();
      }
      expect(world.last_call() == before + 3, "that the two small calls are fused");
      expect(parts[0][0] == 3 * step && parts[2].back() == 3 * step && all == std::array{0, step, 2 * step});
    }
  }));
}

// A communicator keeps 64 schedules, and each root of a broadcast has its own.
TEST_CASE("a prepared batch outlasts the schedules that its plans were made from") {
  require_all(run_world(as::threads, 17, {.transport = "tcp"}, [](rondo::communicator& world) {
    std::array data{1};
    auto batch = world.batch();
    batch.allreduce(data);
    auto prepared = batch.prepare();
    prepared.run();
    for (int root = 0; root < world.size(); ++root) {
      std::ignore = world.broadcast(0, root);
      std::ignore = world.reduce(0, root);
      std::ignore = world.scatter(world.gather(0, root), root);
    }
    prepared.run();
    expect(data[0] == 17 * 17);
  }));
}

TEST_CASE("preparing refuses overlapping calls and accumulators, and running refuses a communicator that has gone") {
  require_all(run_world(as::threads, 1, {}, [](rondo::communicator& world) {
    std::array data{1.F, 2.F};
    auto batch = world.batch();
    batch.allreduce(data);
    batch.scan(data);
    expect(mentions(error_from([&] { std::ignore = batch.prepare(); }), "share memory"));
    rondo::accumulator<float> parts{0, 1};
    parts.add(data);
    batch.allreduce(parts, data);
    expect(mentions(error_from([&] { std::ignore = batch.prepare(); }), "accumulator"));
    auto prepared = batch.prepare();
    world = world.split(0);
    expect(mentions(error_from([&] { prepared.run(); }), "destroyed or replaced"));
  }));
}

}  // namespace test
