// Buffers whose elements are not one block: strided views, and displaced shares.
#include <numeric>
#include <random>

#include "support/ranks.hpp"

namespace test {

namespace {

std::vector<int> counting_from(int first, std::size_t length) {
  std::vector<int> numbers(length);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

// Shares of seeded lengths, in a seeded order and with gaps. Some lengths need several turns of a shared-memory slot.
struct scattered_shares {
  scattered_shares(std::size_t ranks, std::mt19937& random) : counts(ranks), displacements(ranks) {
    for (std::size_t& count : counts)
      count = std::array<std::size_t, 8>{0, 1, 8, 9, 300, 20'000, 131'072, 300'001}.at(random() % 8);
    std::vector<std::size_t> order(ranks);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    for (const std::size_t rank : order) {
      displacements[rank] = length + (random() % 3);
      length = displacements[rank] + counts[rank];
    }
    length += random() % 2;
  }

  [[nodiscard]] std::vector<int> share_of(std::size_t rank) const {
    return counting_from(static_cast<int>(rank) << 20, counts[rank]);
  }

  [[nodiscard]] std::vector<int> all() const {
    std::vector<int> whole(length, -1);
    for (std::size_t rank = 0; rank < counts.size(); ++rank)
      std::ranges::copy(share_of(rank), whole.data() + displacements[rank]);
    return whole;
  }

  std::vector<std::size_t> counts, displacements;
  std::size_t length = 0;
};

}  // namespace

TEST_CASE("displaced shares land in their places and leave the gaps alone, and only a root needs counts",
          "[all_transports]") {
  const int size = GENERATE(1, 4);
  require_all(
      run_world(as::threads, size, {.transport = GENERATE(from_range(transports()))}, [](rondo::communicator& world) {
        const auto me = static_cast<std::size_t>(world.rank());
        std::mt19937 random{25};  // NOLINT(*-random-generator-seed): the same on all ranks
        for (int round = 0; round < 6; ++round) {
          const scattered_shares shares{static_cast<std::size_t>(world.size()), random};
          const rondo::displaced layout{shares.counts, shares.displacements};
          const int root = round % world.size();
          std::vector<int> mine = shares.share_of(me);
          std::vector<int> all(shares.length, -1);
          if (world.rank() == root) {
            world.gatherv(mine, all, layout, root);
            expect(all == shares.all(), "gatherv");
            world.scatterv(all, mine, layout, root);
          } else {
            world.async().gatherv(mine, std::span<int>{}, {}, root).wait();
            std::ranges::fill(mine, 0);
            world.scatterv(std::span<int>{}, mine, {}, root);
          }
          expect(mine == shares.share_of(me), "scatterv");

          std::ranges::fill(all, -1);
          const std::span own = std::span{all}.subspan(shares.displacements[me], mine.size());
          std::ranges::copy(mine, own.begin());
          world.allgatherv(own, all, layout);
          expect(all == shares.all(), "allgatherv in place");

          std::ranges::fill(all, -1);
          const std::vector<std::size_t> same_length(shares.counts.size(), mine.size());
          const std::vector<int> from_the_start(shares.counts.size());
          world.alltoallv(mine, rondo::displaced{same_length, from_the_start}, all, layout);
          expect(all == shares.all(), "alltoallv");
          world.reduce_scatterv(all, mine, layout, rondo::max);
          expect(mine == shares.share_of(me), "reduce_scatterv");
        }
      }));
}

TEST_CASE("displaced shares may interleave in one array, and are refused outside it or on top of each other") {
  require_all(run_world(as::threads, 2, {.transport = GENERATE("shm", "tcp")}, [](rondo::communicator& world) {
    const int r = world.rank();
    std::array data{10 * r, -1, (10 * r) + 1, -1};
    const auto exchange = [&](std::array<int, 2> sent, std::array<int, 2> received) {
      world.alltoallv(data, rondo::displaced{std::array{1, 1}, sent}, data,
                      rondo::displaced{std::array{1, 1}, received});
    };
    exchange({0, 2}, {3, 1});
    expect(data == std::array{10 * r, 10 + r, (10 * r) + 1, r});
    expect(mentions(error_from([&] { exchange({0, 2}, {1, 1}); }), "ranks 0 and 1 overlap"));
    expect(mentions(error_from([&] { exchange({0, 2}, {2, 0}); }), "overlap"));
    expect(mentions(error_from([&] { exchange({0, 2}, {1, 4}); }), "rank 1 lies outside its buffer of 4"));
    expect(mentions(error_from([&] { exchange({-1, 2}, {1, 3}); }), "rank 0 lies outside"));
    const auto too_few = [&] { world.allgatherv(r, data, rondo::displaced{std::array{1, 1}, std::array{0}}); };
    expect(mentions(error_from(too_few), "1 displacements for 2 counts") && world.allreduce(1) == 2);
  }));
}

TEST_CASE("a rank whose share differs from the root's count is a mismatch") {
  const bool gathers = GENERATE(false, true);
  const auto endings =
      run_world(as::threads, 3, {.transport = GENERATE("shm", "tcp"), .log = "off"}, [&](rondo::communicator& world) {
        std::vector<int> mine(world.rank() == 2 ? 3 : 2);
        std::vector<int> all(6);
        if (gathers) {
          world.gatherv(mine, all, std::array{2, 2, 2}, 0);
        } else {
          world.scatterv(all, mine, std::array{2, 2, 2}, 0);
        }
        expect(world.rank() != (gathers ? 0 : 2), "that the receiver does not return");
        await_failure(world);
      });
  require_all(endings, "mismatch", {0, 2});
  CHECK_THAT(endings[1].message, says(gathers ? "sends 12 bytes" : "expects 12"));
}

TEST_CASE("a grid's columns are exchanged as strided views, in every mode") {
  require_all(run_world(as::threads, 3, {}, [](rondo::communicator& world) {
    constexpr std::size_t rows = 5;
    constexpr std::size_t width = 4;
    const int left = world.rank() == 0 ? rondo::no_rank : world.rank() - 1;
    const int right = world.rank() == 2 ? rondo::no_rank : world.rank() + 1;
    std::vector<int> grid(rows * width);
    const auto column = [&](std::size_t which) { return rondo::strided{&grid[which], rows, width}; };
    const auto check = [&](int step, const std::function<void()>& exchange) {
      std::iota(grid.begin(), grid.end(), (1000 * step) + (100 * world.rank()));
      std::vector<int> expected = grid;
      for (std::size_t row = 0; row < rows; ++row) {
        if (left != rondo::no_rank) expected[row * width] += 2 - 100;
        if (right != rondo::no_rank) expected[(row * width) + 3] += 100 - 2;
      }
      exchange();
      expect(grid == expected, text("step ", step));
    };
    const auto add_to = [&](auto&& calls) {
      calls.sendrecv(column(1), left, column(3), right);
      calls.sendrecv(column(2), right, column(0), left);
    };
    check(0, [&] { add_to(world); });
    auto batch = world.batch();
    add_to(batch);
    rondo::prepared_batch<void> blocking = batch.prepare();
    auto later = world.async().batch();
    add_to(later);
    rondo::prepared_batch<rondo::request> in_background = later.prepare();
    for (int step = 1; step < 3; ++step) check(step, [&] { blocking.run(); });
    for (int step = 3; step < 5; ++step) check(step, [&] { in_background.run().wait(); });
  }));
}

TEST_CASE("collectives and short messages write only their own elements of a strided view") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    const int r = world.rank();
    std::vector<int> box = counting_from(100 * r, 24);
    std::vector<int> expected = box;
    world.allreduce(rondo::strided{&box[1], {2, 12}, {2, 4}, {2, 1}});
    for (const std::size_t at : {1U, 2U, 5U, 6U, 13U, 14U, 17U, 18U}) expected[at] = 100 + (2 * static_cast<int>(at));
    expect(box == expected);

    const rondo::strided backwards{&box[23], 2, -3};
    world.async().exscan(std::span{&r, 1}, rondo::strided{box.data(), 1, 5}).wait();
    world.exscan(std::array{7, 8}, backwards);
    if (r == 1) {
      expected[0] = 0;
      expected[23] = 7;
      expected[20] = 8;
    }
    expect(box == expected);

    rondo::received got;
    world.send(std::array{-5}, r);
    world.recv_up_to(backwards, got, r);
    expected[23] = -5;
    expect(box == expected && got.count == 1);
    expect(mentions(error_from([&] { world.allreduce(rondo::strided{box.data(), -1, 2}); }), "overflows"));
  }));
}

}  // namespace test
