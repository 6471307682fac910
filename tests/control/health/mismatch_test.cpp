// Ranks that make different calls, or start with different settings.
#include <rondo/wire/codec.hpp>

#include "support/ranks.hpp"

namespace test {
namespace {

using one_call = std::function<void(rondo::communicator&)>;

template <class T = float, class Op = rondo::sum_t>
one_call allreduce_of(std::size_t count, Op op = {}) {
  return [=](rondo::communicator& world) {
    std::vector<T> data(count);
    world.allreduce(data, op);
    expect(false, "that a mismatched allreduce never returns");
  };
}

// A rank that only sends may return, and finds out in its next call.
one_call broadcast_from(int root) {
  return [=](rondo::communicator& world) {
    std::ignore = world.broadcast(1.0F, root);
    world.barrier();
  };
}

void allgather_of_one(rondo::communicator& world) {
  std::vector<float> all(4);
  world.allgather(std::vector<float>(1), all);
}

struct differing_calls {
  one_call most, odd;
  std::string most_said, odd_said;
};

}  // namespace

TEST_CASE("different calls are a mismatch that shows both", "[all_transports]") {
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  const differing_calls calls = GENERATE(
      differing_calls{allreduce_of(100), allreduce_of(200), "sum of 100 float32", "sum of 200 float32"},
      differing_calls{allreduce_of(0), allreduce_of(1), "sum of 0 float32", "sum of 1 float32"},
      differing_calls{allreduce_of(4), allreduce_of(4'000'000), "sum of 4 float32", "sum of 4000000 float32"},
      differing_calls{allreduce_of(8), allreduce_of<int>(8), "sum of 8 float32", "sum of 8 int32"},
      differing_calls{allreduce_of(8), allreduce_of(8, rondo::max), "sum of 8 float32", "max of 8 float32"},
      differing_calls{allreduce_of(8), broadcast_from(1), "allreduce sum of 8", "broadcast from 1 of 1 float32"},
      differing_calls{allreduce_of(4), allgather_of_one, "allreduce sum of 4", "allgather of 1 float32 a rank"},
      differing_calls{broadcast_from(0), broadcast_from(3), "broadcast from 0", "broadcast from 3"},
      differing_calls{broadcast_from(3), broadcast_from(0), "broadcast from 3", "broadcast from 0"});
  INFO(name_of(path) << ": " << calls.odd_said);
  const auto endings = run_world(as::threads, 4, path, [&](rondo::communicator& world) {
    world.barrier();
    (world.rank() == 3 ? calls.odd : calls.most)(world);
  });
  for (const ending& e : endings) {
    INFO(e.message);
    REQUIRE(e.how == "mismatch");
    CHECK((e.ranks.back() == 3 && e.ranks == endings[0].ranks));
    CHECK_THAT(e.message, says("disagree on call 2\n") && says(calls.most_said) && says(calls.odd_said) &&
                              says("mismatch_test.cpp:"));
  }
}

TEST_CASE("a call refused on one rank never pairs the next with the others' present one", "[all_transports]") {
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  const auto endings = run_world(as::threads, 2, path, [](rondo::communicator& world) {
    std::vector<float> data(3);
    if (world.rank() == 1) error_from([&] { world.allreduce(data, std::span{data}.first(2)); });
    allreduce_of(3)(world);
  });
  require_all(endings, "mismatch", {0, 1});
  CHECK_THAT(endings[0].message, says("call 1\n") && says("a call refused for a bad argument"));
}

TEST_CASE("a rank that runs far ahead on refused calls is still found out") {
  const auto endings = run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    if (world.rank() == 0) return world.barrier();
    for (int call = 0; call < 1000; ++call) error_from([&] { std::ignore = world.broadcast(1, -1); });
  });
  require_ending(endings[0], "mismatch", {0, 1});
  CHECK_THAT(endings[0].message, says("call 1\n") && says("a call refused for a bad argument"));
}

TEST_CASE("close reports a mismatch that a root had not noticed") {
  const auto endings = run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    std::ignore = world.broadcast(1, world.rank());
    world.close();
  });
  require_all(endings, "mismatch", {0, 1});
}

TEST_CASE("a rank with other settings is refused at start-up by name") {
  const auto [odd, expected_text] =
      GENERATE(std::pair{rondo::options{.algorithm = "direct"}, "rank 0: allreduce direct"},
               std::pair{rondo::options{.transport = "tcp"}, "rank 0: tcp"});
  const auto endings = run_job(as::threads, 3, [given = odd](const rondo::job& job) {
    const rondo::communicator world{job, job.rank() == 0 ? given : rondo::options{}};
  });
  require_all(endings, "mismatch", {0});
  CHECK_THAT(endings[1].message, says(expected_text));
}

TEST_CASE("a rank with another wire version is refused at start-up by name") {
  const auto exchange = [](std::string_view mine) {
    const std::string future =
        rondo::detail::hex(rondo::detail::wire::pack(rondo::wire_version + 1, "anything at all"));
    return std::vector{std::string{mine}, future, std::string{mine}};
  };
  const rondo::error problem =
      error_from([&] { const rondo::communicator world{rondo::job::from_allgather(0, 3, exchange)}; });
  CHECK(problem.code() == errc::mismatch);
  CHECK(problem.ranks() == std::vector{1});
  CHECK_THAT(problem.what(), says("wire version"));
}

TEST_CASE("two collectives at once on one communicator fail it") {
  std::atomic<bool> waits = false;
  std::atomic<bool> over = false;
  const auto endings = run_job(as::threads, 2, [&](const rondo::job& job) {
    std::atomic<bool> joined = false;
    rondo::communicator world{job, {.on_idle = [&] { waits = waits || (joined && job.rank() == 0); }}};
    joined = true;
    if (world.rank() == 1) return wait_until([&] { return over.load(); });
    const std::jthread second{[&] {
      wait_until([&] { return waits.load(); });
      over = mentions(error_from([&] { std::ignore = world.allreduce(2); }), "one thread at a time");
    }};
    std::ignore = world.allreduce(1);
  });
  require_ending(endings[0], "aborted", {0});
  require_ending(endings[1], "finished");
}

}  // namespace test
