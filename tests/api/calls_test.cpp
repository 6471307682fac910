// The typed forms of the collectives: their buffers, what they refuse, and what ranks must agree on.
#include <numeric>

#include "support/ranks.hpp"

namespace test {

using ints = std::vector<int>;

TEST_CASE("a buffer that only the root has may be empty elsewhere", "[all_transports]") {
  require_all(
      run_world(as::threads, 3, {.transport = GENERATE(from_range(transports()))}, [](rondo::communicator& world) {
        const bool root = world.rank() == 1;
        ints mine{world.rank() + 1};
        ints total(root ? 1 : 0);
        ints all(root ? 3 : 0);
        world.reduce(mine, total, 1, rondo::prod);
        world.gather(mine, all, 1);
        expect(!root || (total == ints{6} && all == ints{1, 2, 3}));
        std::ranges::reverse(all);
        world.scatter(all, mine, 1);
        expect(mine[0] == 3 - world.rank());

        ints share(static_cast<std::size_t>(world.rank()));
        world.scatterv(all, share, std::array{0, 1, 2}, 1);
        expect(share == std::vector<ints>{{}, {3}, {2, 1}}[share.size()]);
      }));
}

TEST_CASE("a user's operator keeps the lower ranks on the left in every reduction", "[all_transports]") {
  const rondo::options path = GENERATE(from_range(every_path()));
  require_all(run_world(as::threads, 5, path, [](rondo::communicator& world) {
    using word = std::array<char, 8>;
    const auto join = [](word a, const word& b) {
      std::string_view{b.data()}.copy(&a.at(std::string_view{a.data()}.size()), b.size());
      return a;
    };
    const auto me = static_cast<std::size_t>(world.rank());
    const std::vector<word> letters(5, {static_cast<char>('a' + me)});
    const std::span one{letters.data(), 1};
    std::array<word, 1> out{{{'-'}}};
    const auto result = [&] { return std::string_view{out[0].data()}; };
    world.exscan(one, out, join);
    expect(result() == (me == 0 ? "-" : std::string_view{"abcde"}.substr(0, me)));
    world.async().scan(one, out, join).wait();
    expect(result() == std::string_view{"abcde"}.substr(0, me + 1));
    world.reduce(one, out, 3, join);
    expect(me != 3 || result() == "abcde");
    world.reduce_scatter(letters, out, join);
    expect(result() == "abcde");
  }));
}

TEST_CASE("lengths, counts and overlaps that do not fit are refused, and the communicator stays usable") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    ints data(12, 1);
    const std::span all{data};
    const auto refused = [&](std::string_view why, const std::function<void()>& call) {
      const rondo::error problem = error_from(call);
      expect(problem.code() == errc::invalid_argument && mentions(problem, why) && mentions(problem, "calls_test.cpp:"),
             problem.what());
    };
    refused("the output has 5 elements but must have 4", [&] { world.allgather(all.first(2), all.last(5)); });
    refused("the input has 5 elements but must have 4", [&] { world.reduce_scatter(all.first(5), all.last(2)); });
    refused("do not divide among 2 ranks", [&] { world.alltoall(all.first(3), all.last(3)); });
    refused("overlap in part", [&] { world.allgather(all.subspan(1, 2), all.first(4)); });
    refused("overlap in part", [&] { world.scan(all.subspan(1, 4), all.first(4)); });
    refused("the root must be", [&] { world.gather(all.first(1), all.last(2), 2); });
    refused("there are 3 counts for 2 ranks", [&] { world.allgatherv(all.first(1), all.last(3), ints{1, 1, 1}); });
    refused("the count for rank 1 is negative", [&] { world.allgatherv(all.first(1), all.last(2), ints{1, -1}); });
    refused("negative or too large", [&] { world.allgatherv(all, all, std::vector<std::size_t>(2, 1ULL << 62)); });
    refused("sends itself 1 elements but expects 2",
            [&] { world.alltoallv(all.first(2), ints{1, 1}, all.last(4), ints{2, 2}); });
    refused("the root must be", [&] { std::ignore = world.async().broadcast(data, 2); });
    refused("a positive time", [&] { world.within(0s).barrier(); });
    refused("a positive time", [&] { std::ignore = world.within(-1s).async().barrier(); });
    if (world.rank() == 0) refused("a positive time", [&] { world.within(0s).send(data, 1); });  // it takes no number
    refused("rondo::no_color", [&] { std::ignore = world.split(-1); });
    expect(data == ints(12, 1) && world.allreduce(1) == 2);
  }));
}

TEST_CASE("ranks that pass different counts get a mismatch and no result", "[all_transports]") {
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  const auto gathered = run_world(as::threads, 3, path, [](rondo::communicator& world) {
    ints all(6);
    world.allgatherv(ints(world.rank() == 0 ? 2 : 3 - (world.rank() == 1 ? 1 : 2)), all,
                     world.rank() == 2 ? ints{2, 3, 1} : ints{2, 2, 2});
  });
  for (const ending& e : gathered)
    CHECK_THAT(e.message, says("disagree on call 1") && says("allgatherv of 6 int32 in shares"));

  // Long enough that the segments that both expect are alike, or one end has a short message where the other has a long
  // one.
  using lengths = std::pair<std::size_t, std::size_t>;
  const lengths both = GENERATE(lengths{2, 1}, lengths{1 << 20, 1 << 19}, lengths{1, 50'000}, lengths{50'000, 1});
  const std::size_t sent = both.first;
  const auto exchanged = run_world(as::threads, 3, path, [&](rondo::communicator& world) {
    const std::vector<std::size_t> counts{1, world.rank() == 2 ? sent : 1, 1};
    const std::vector<std::size_t> expected{1, 1, world.rank() == 1 ? both.second : 1};
    ints out(2 + expected[2]);
    world.alltoallv(ints(2 + counts[1]), counts, out, expected);
    expect(world.rank() != 1, "that the receiver does not return");
    world.barrier();
  });
  require_all(exchanged, "mismatch", {1, 2});
  CHECK_THAT(exchanged[0].message, says(text("sends ", 4 * sent, " bytes")) && says(text("expects ", 4 * both.second)));
}

TEST_CASE("within gives one call its own timeout, shorter or longer", "[all_transports]") {
  // The job's timeout bounds start-up too, so it has to leave time for that on a busy machine.
  const rondo::options path{.transport = GENERATE(from_range(transports())), .timeout = 1s, .log = "off"};
  const auto endings = run_world(as::threads, 2, path, [](rondo::communicator& world) {
    if (world.rank() == 1) std::this_thread::sleep_for(1800ms);
    expect(world.within(rondo::forever).allreduce(1) == 2);
    world.rank() == 1 ? await_failure(world) : world.barrier();
  });
  require_all(endings, "timeout", {1});
  CHECK_THAT(endings[0].message, says("holds up call 2") && says("the timeout that the program sets"));

  const bool later = GENERATE(false, true);
  const auto hurried = run_world(as::threads, 2, {.log = "off"}, [&](rondo::communicator& world) {
    if (world.rank() == 1) await_failure(world);
    if (later) {
      world.within(100ms).async().barrier().wait();
    } else {
      world.within(100ms).barrier();
    }
  });
  require_all(hurried, "timeout", {1});
  CHECK_THAT(hurried[0].message, says("raise the timeout that the program sets"));
}

}  // namespace test
