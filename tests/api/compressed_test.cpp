// The compressed allreduce between hosts: its error, its bits, its bytes and its refusals.
#include <cmath>
#include <limits>
#include <random>

#include "support/hosts.hpp"

namespace test {
namespace {

using rondo::codec;

std::vector<float> noise_of(int rank, std::size_t count) {
  std::mt19937 random{static_cast<unsigned>(rank)};
  std::vector<float> values(count);
  for (float& value : values) value = (static_cast<float>(random() % 20'001) / 10'000) - 1;
  return values;
}

std::vector<double> exact_sum(int ranks, std::size_t count) {
  std::vector<double> sum(count);
  for (int rank = 0; rank < ranks; ++rank) std::ranges::transform(sum, noise_of(rank, count), sum.begin(), std::plus{});
  return sum;
}

double worst_error(const auto& result, const std::vector<double>& exact, double factor = 1) {
  double worst = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) worst = std::max(worst, std::abs((factor * result[i]) - exact[i]));
  return worst;
}

void expect_same_everywhere(rondo::communicator& world, const std::vector<float>& mine) {
  std::vector<float> roots = mine;
  world.broadcast(roots, 0);
  expect(roots == mine, "the ranks' results differ");
}

}  // namespace

TEST_CASE("a compressed allreduce is within its bound, and gives all ranks and all modes the same bits", "[hosts]") {
  using list = std::vector<int>;
  const list placement = GENERATE(list{0, 1}, list{0, 1, 2}, list{0, 0, 1, 1}, list{0, 1, 0, 2, 0});
  on_hosts(3, "10.1.0.", [&](const network& hosts) {
    expect_all(run_across(hosts, placement, {}, [](rondo::communicator& world) {
      for (const std::size_t count : {0U, 1U, 257U, 20'000U, 1'200'001U}) {
        const std::vector<float> mine = noise_of(world.rank(), count);
        const std::vector<double> exact = exact_sum(world.size(), count);
        for (const auto& [format, relative] : {std::pair{codec::int8, 1.0 / 250}, {codec::bfloat16, 1.0 / 255}}) {
          std::vector<float> sum(count);
          world.compressed(format).allreduce(mine, sum);
          const double worst = worst_error(sum, exact);
          expect(worst <= 2 * relative * world.size() && (count < 257 || worst > 1e-4),
                 text(std::to_string(worst), " for ", count));
          expect_same_everywhere(world, sum);

          std::vector<float> again = mine;
          world.async().compressed(format).allreduce(again).wait();
          expect(again == sum);
          std::vector<float> mean = again = mine;
          auto batch = world.batch();
          batch.compressed(format).allreduce(again);
          batch.compressed(format).allreduce(mean, rondo::avg);
          batch.run();
          expect(again == sum && worst_error(mean, exact, world.size()) <= worst + 1e-6);
        }
      }
    }));
  });
}

TEST_CASE("with a residual, the error of many compressed calls does not add up", "[hosts]") {
  using list = std::vector<int>;
  const list placement = GENERATE(list{0, 1, 2}, list{0, 0, 1, 1, 2});
  on_hosts(3, "10.1.0.", [&](const network& hosts) {
    expect_all(run_across(hosts, placement, {}, [](rondo::communicator& world) {
      constexpr std::size_t count = 40'001;
      constexpr int calls = 50;
      std::vector<float> residual(count);
      std::vector<double> total(count);
      for (int i = 0; i < calls; ++i) {
        std::vector<float> data = noise_of(world.rank(), count);
        world.compressed(codec::int8, residual).allreduce(data);
        std::ranges::transform(total, data, total.begin(), std::plus{});
      }
      expect(worst_error(total, exact_sum(world.size(), count), 1.0 / calls) * calls <= world.size() / 120.0);
    }));
  });
}

TEST_CASE("infinities and NaN arrive as such, and spoil neither their neighbours nor the residual", "[hosts]") {
  on_hosts(3, "10.1.0.", [](const network& hosts) {
    expect_all(run_across(hosts, {0, 1, 2}, {}, [](rondo::communicator& world) {
      constexpr float infinity = std::numeric_limits<float>::infinity();
      for (const codec format : {codec::int8, codec::bfloat16}) {
        std::vector<float> data(1000, 1);
        std::vector<float> residual(1000);
        if (world.rank() == 1) data[0] = data[500] = infinity;
        if (world.rank() == 2) data[1] = data[500] = -infinity;
        if (world.rank() == 0) data[999] = std::nanf("");
        world.compressed(format, residual).allreduce(data);
        expect(data[0] == infinity && data[1] == -infinity && std::isnan(data[500]) && std::isnan(data[999]));
        expect(std::ranges::count_if(data, [](float x) { return std::abs(x - 3) < 0.03; }) == 996);
        expect(std::ranges::all_of(residual, [](float x) { return std::isfinite(x); }));
      }
    }));
  });
}

TEST_CASE("compression halves or quarters the bytes that a host receives", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    for (const auto& [format, share] : {std::pair{codec::none, 1.0}, {codec::bfloat16, 0.5}, {codec::int8, 0.254}}) {
      const std::uint64_t before = hosts.bytes_received(1, "wire");
      expect_all(run_across(hosts, {0, 0, 1, 1}, {}, [how = format](rondo::communicator& world) {
        std::vector<float> data(4 << 20);
        world.compressed(how).allreduce(data);
      }));
      const double received = static_cast<double>(hosts.bytes_received(1, "wire") - before) / (16 << 20);
      expect(received > 0.99 * share && received < 1.1 * share, text(std::to_string(received), " of the vector"));
    }
  });
}

TEST_CASE("on one host a compressed call is exact, and its arguments are checked all the same") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    std::vector<float> data = noise_of(world.rank(), 1000);
    std::vector<float> residual(999);
    std::vector<double> wide(1000);
    const auto refused = [](std::string_view words, auto call) { expect(mentions(error_from(call), words), words); };
    refused("takes float32", [&] { world.compressed(codec::int8).allreduce(wide); });
    refused("takes sum or avg", [&] { world.compressed(codec::int8).allreduce(data, rondo::max); });
    refused("the residual has 999", [&] { world.compressed(codec::int8, residual).allreduce(data); });
    refused("a buffer of its own", [&] { world.compressed(codec::int8, data).allreduce(data); });
    world.compressed(codec::int8).allreduce(data);
    expect(worst_error(data, exact_sum(2, 1000)) < 1e-6);
  }));
}

TEST_CASE("ranks that ask for different codecs get a mismatch that names them") {
  const auto endings = run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    std::vector<float> data(1000);
    world.compressed(world.rank() == 0 ? codec::int8 : codec::bfloat16).allreduce(data);
  });
  CHECK(endings[0].how == "mismatch");
  CHECK_THAT(endings[0].message, says("int8") && says("bfloat16"));
}

}  // namespace test
