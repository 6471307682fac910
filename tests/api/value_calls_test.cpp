// Calls that return their result or size their output, and the elements that have no vector kernel.
#include <complex>
#include <limits>
#include <numeric>

#include "support/ranks.hpp"

namespace test {

TEST_CASE("every call takes single values, also on a const communicator") {
  require_all(run_world(as::threads, 3, {}, [](const rondo::communicator& world) {
    const int r = world.rank();
    const int mine = r + 2;
    expect(world.scan(mine, rondo::prod) == std::array{2, 6, 24}.at(static_cast<std::size_t>(r)));
    expect(world.exscan(mine) == std::array{0, 2, 5}.at(static_cast<std::size_t>(r)));
    expect(world.exscan(mine, rondo::max, -7) == (r == 0 ? -7 : r + 1));
    expect(world.reduce(mine, 1) == (r == 1 ? std::optional{9} : std::nullopt));
    expect(world.allgather(mine) == std::vector{2, 3, 4});
    expect(world.allgather(r == 1) == std::vector{false, true, false});
    expect(world.gather(mine, 2) == (r == 2 ? std::vector{2, 3, 4} : std::vector<int>{}));
    expect(world.scatter(r == 0 ? std::vector{7, 8, 9} : std::vector<int>{}, 0) == 7 + r);
    expect(world.alltoall(std::array{r, 10 + r, 20 + r}) == std::vector{10 * r, (10 * r) + 1, (10 * r) + 2});
    expect(world.allreduce(std::array{1.0, 2.0 * r}) == std::array{3.0, 6.0});
    expect(world.allreduce(std::array{r, 9 - r}, [](auto a, auto b) { return std::min(a, b); }) == std::array{0, 9});

    int out = -1;
    world.allreduce(mine, out);
    expect(out == 9);
    world.async().reduce(mine, out, 0, rondo::min).wait();
    expect(out == (r == 0 ? 2 : 9));
    world.reduce_scatter(std::array{r, 1, 2}, out);
    expect(out == std::array{3, 3, 6}.at(static_cast<std::size_t>(r)));
    world.sendrecv(mine, (r + 1) % 3, out, (r + 2) % 3);
    expect(out == ((r + 2) % 3) + 2);
    world.send(1.5 * r, (r + 1) % 3, 4);
    expect(world.recv<double>((r + 2) % 3, 4) == 1.5 * ((r + 2) % 3));
  }));
}

TEST_CASE("reduce, scan and exscan take one buffer") {
  require_all(run_world(as::threads, 3, {}, [](rondo::communicator& world) {
    const int r = world.rank();
    std::array<std::vector<int>, 3> data;
    data.fill({r + 1, 10});
    world.reduce(data[0], 2, rondo::prod);
    world.scan(data[1]);
    world.async().exscan(data[2]).wait();
    expect(data[0] == (r == 2 ? std::vector{6, 1000} : std::vector{r + 1, 10}));
    expect(data[1] == std::vector{(r + 1) * (r + 2) / 2, 10 * (r + 1)});
    expect(data[2] == (r == 0 ? std::vector{1, 10} : std::vector{r * (r + 1) / 2, 10 * r}));
  }));
}

TEST_CASE("pairs, bool, long double, 128-bit integers and arrays take the built-in operators") {
  const rondo::options path = GENERATE(from_range(every_path()));
  require_all(run_world(as::threads, 5, path, [](rondo::communicator& world) {
    const int r = world.rank();
    const std::pair located{std::array{2.0, 1.0, 3.0, 1.0, 3.0}.at(static_cast<std::size_t>(r)), 10 - r};
    expect(world.allreduce(located, rondo::min) == std::pair{1.0, 7});
    expect(world.allreduce(located, rondo::max) == std::pair{3.0, 6});
    const float maybe_nan = r == 3 ? std::numeric_limits<float>::quiet_NaN() : 1.F;
    expect(world.allreduce(std::pair{maybe_nan, r}, rondo::max).second == 3);

    expect(!world.allreduce(r != 2, rondo::bit_and) && world.allreduce(r == 2, rondo::max));
    expect(world.allreduce(r < 3, rondo::bit_xor) && world.allreduce(true, std::logical_and{}));

    const long double tiny = std::numeric_limits<long double>::epsilon();
    expect(world.allreduce(r == 0 ? 1 : r == 4 ? tiny : 0.L) == 1 + tiny);
    expect(world.allreduce(std::complex<long double>(r, 1), rondo::avg) == std::complex<long double>(2, 1));
    __extension__ using wide = __int128;
    expect(world.allreduce(wide{r + 1} << 100) == wide{15} << 100);

    std::vector<std::array<rondo::bfloat16, 3>> short_floats(3000, {1.F, static_cast<float>(r), r == 0 ? 256.F : 1.F});
    world.allreduce(short_floats, rondo::avg);
    expect(short_floats.back()[0] == 1.F && short_floats.back()[1] == 2.F);
    expect(static_cast<float>(short_floats.back()[2]) == static_cast<float>(rondo::bfloat16{260.F / 5}));
    int grid[2][2]{{r, 1}, {2, -r}};  // NOLINT(*-avoid-c-arrays)
    world.allreduce(grid, rondo::min);
    expect(grid[0][0] == 0 && grid[1][0] == 2 && grid[1][1] == -4);
  }));
}

TEST_CASE("a batch does not fuse reductions of different elements that have one size") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    std::array located{std::pair{-1.0 * world.rank(), world.rank()}};
    std::array wide{-1.0L - world.rank()};
    auto batch = world.batch();
    batch.allreduce(located, rondo::min);
    batch.allreduce(wide, rondo::min);
    batch.run();
    expect(located[0] == std::pair{-1.0, 1} && wide[0] == -2.0L);
  }));
}

TEST_CASE("outputs take the length of what arrives", "[all_transports]") {
  require_all(
      run_world(as::threads, 3, {.transport = GENERATE(from_range(transports()))}, [](rondo::communicator& world) {
        using sizes = std::vector<std::size_t>;
        const int r = world.rank();
        const std::string mine = std::array{"ab", "", "cde"}.at(static_cast<std::size_t>(r));
        std::string all = "left over from before";
        std::vector<int> counts;
        world.allgatherv(mine, all, rondo::resize_to_fit{counts});
        expect(counts == std::vector{2, 0, 3} && all == "abcde");
        all = mine;
        world.allgatherv(all, all);
        expect(all == "abcde" && world.allgatherv(mine).size() == 5);

        all = std::string{"x"};
        world.gatherv(mine, all, rondo::resize_to_fit{counts}, 1);
        expect(counts.size() == (r == 1 ? 3 : 0) && all == (r == 1 ? "abcde" : "x"));
        expect(world.gatherv(mine, 0).size() == (r == 0 ? 5 : 0));
        world.scatterv(all, rondo::resize_to_fit{all}, r == 1 ? sizes{2, 0, 3} : sizes{}, 1);
        expect(all == mine);
        world.broadcast(rondo::resize_to_fit{all}, 2);
        expect(all == "cde");

        const std::vector<int> sent(3 * static_cast<std::size_t>(r), r);
        std::vector<int> arrived;
        world.alltoallv(sent, std::array{r, r, r}, arrived, rondo::resize_to_fit{counts});
        expect(counts == std::vector{0, 1, 2} && arrived == std::vector{1, 2, 2});
        expect(world.alltoallv(sent, std::array{r, r, r}) == arrived);

        rondo::received got;
        if (r != 0) world.send(std::vector(r == 1 ? 0 : 2'000'000, r), 0, r);
        if (r != 0) return;
        world.recv(rondo::resize_to_fit{arrived}, got, 2, rondo::any_tag);
        expect(arrived == std::vector(2'000'000, 2) && got.tag == 2 && got.count == arrived.size());
        expect(world.recv<std::vector<int>>(rondo::any_rank, 1).empty());
      }));
}

TEST_CASE("bad counts are refused before a receiver allocates for them") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    const std::vector<int> data(4);
    const auto refusal = [&](const std::vector<long>& counts) {
      return error_from([&] { std::ignore = world.alltoallv(data, counts); });
    };
    expect(mentions(refusal({1, -1}), "negative") && mentions(refusal({1}), "1 counts for 2 ranks"));
    expect(mentions(refusal({1, 1L << 50}), "exceeds the input's 4 elements") && world.allreduce(1) == 2);
  }));
}

TEST_CASE("a broadcast into too short a container says how to resize it") {
  const auto endings = run_world(as::threads, 2, {.log = "off"}, [](rondo::communicator& world) {
    std::string words = world.rank() == 0 ? "the root's" : "";
    world.broadcast(words, 0);
    await_failure(world);
  });
  CHECK_THAT(endings[1].message, says("rondo::resize_to_fit(data)"));
}

}  // namespace test
