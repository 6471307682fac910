// Fingerprints catch operators and structs that differ between ranks, and accept those that differ only in name.

#include "support/ranks.hpp"

namespace test {
namespace {

struct loss_and_rank {
  float loss;
  int rank;
};

struct rank_and_loss {
  int rank;
  float loss;
};

struct nested_loss_and_rank {
  std::array<float, 1> loss;
  struct {
    unsigned rank;
  } owner;
};

using rank_call = std::function<void(rondo::communicator&)>;

std::vector<ending> run_pair(const std::string& transport, const rank_call& first, const rank_call& second) {
  return run_world(as::threads, 2, {.transport = transport}, [&](rondo::communicator& world) {
    (world.rank() == 0 ? first : second)(world);
    world.close();
  });
}

template <class T, class Op>
rank_call reduces(T value, Op op) {
  return [=](rondo::communicator& world) { std::ignore = world.allreduce(value, op); };
}

template <class T>
void broadcasts(rondo::communicator& world) {
  std::ignore = world.broadcast(T{}, 0);
}

template <class T>
void swaps(rondo::communicator& world) {
  std::array<T, 1> data{};
  world.sendrecv(data, 1 - world.rank(), data, 1 - world.rank());
}

double add_doubles(double a, double b) { return a + b; }

}  // namespace

TEST_CASE("the standard functors are the built-in operators") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    const auto mixed = [&](auto value, auto builtin, auto functor) {
      return world.rank() == 0 ? world.allreduce(value, builtin) : world.allreduce(value, functor);
    };
    const int mine = world.rank() == 0 ? 6 : 3;
    expect(mixed(mine, rondo::sum, std::plus<>{}) == 9);
    expect(mixed(mine, rondo::prod, std::multiplies<int>{}) == 18);  // NOLINT(modernize-use-transparent-functors)
    expect(mixed(mine, rondo::min, std::ranges::min) == 3 && mixed(mine, rondo::max, std::ranges::max) == 6);
    expect(mixed(mine, rondo::bit_and, std::bit_and<>{}) == 2 && mixed(mine, rondo::bit_or, std::bit_or<>{}) == 7);
    expect(mixed(mine, rondo::bit_xor, std::bit_xor<>{}) == 5);
    expect(world.allreduce(1.5L, std::plus<>{}) == 3);
  }));
  const std::array<rondo::bfloat16, 3> values{rondo::bfloat16{256.F}, rondo::bfloat16{1.F}, rondo::bfloat16{1.F}};
  CHECK(static_cast<float>(rondo::fold(values, std::plus<>{})) == 258);
}

TEST_CASE("callables with other results, and structs with other members, are a mismatch") {
  const std::string transport = GENERATE("shm", "tcp");
  const auto add = [](auto a, auto b) { return a + b; };
  const auto least = [](loss_and_rank a, loss_and_rank b) { return b.loss < a.loss ? b : a; };
  const auto greatest = [](loss_and_rank a, loss_and_rank b) { return b.loss > a.loss ? b : a; };
  const std::vector<std::tuple<rank_call, rank_call, std::string>> pairs{
      {reduces(3.0, std::plus<>{}), reduces(3.0, std::multiplies<>{}), "allreduce prod"},
      {reduces(3.0, add), reduces(3.0, [](double a, double b) { return a * b; }), "operators give other results"},
      {reduces(3.0, add_doubles), reduces(std::int64_t{3}, add), "other members"},
      {reduces(true, std::logical_and<>{}), reduces(true, std::logical_or<>{}), "operators give other results"},
      {reduces(loss_and_rank{}, least), reduces(loss_and_rank{}, greatest), "operators give other results"},
      {broadcasts<loss_and_rank>, broadcasts<rank_and_loss>, "other members"},
      {swaps<loss_and_rank>, swaps<rank_and_loss>, "other members"}};
  for (const auto& [first, second, words] : pairs) {
    const auto endings = run_pair(transport, first, second);
    require_all(endings, "mismatch", {0, 1});
    CHECK_THAT(endings[1].message, says(words));
  }
}

TEST_CASE("one operator or layout under two names, and what cannot be seen into, are no mismatch") {
  const std::string transport = GENERATE("shm", "tcp");
  const auto add = [](double a, double b) { return a + b; };
  const auto untyped = [](rondo::communicator& world) {
    std::array<std::byte, sizeof(loss_and_rank)> bytes{};
    world.broadcast(rondo::dynamic::span{bytes.data(), 1, bytes.size()}, 0);
  };
  const std::vector<std::pair<rank_call, rank_call>> pairs{
      {reduces(3.0, add), reduces(3.0, [](auto a, auto b) { return b + a; })},
      {reduces(3.0, add), reduces(3.0, add_doubles)},
      {broadcasts<loss_and_rank>, broadcasts<nested_loss_and_rank>},
      {broadcasts<loss_and_rank>, untyped},
      {swaps<loss_and_rank>, swaps<std::array<char, sizeof(loss_and_rank)>>}};
  for (const auto& [first, second] : pairs) {
    require_all(run_pair(transport, first, second));
    require_all(run_pair(transport, second, first));
  }
}

}  // namespace test
