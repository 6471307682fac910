// Types and operators as values. The conformance suite makes all its calls this way.
#include "support/combinations.hpp"
#include "support/ranks.hpp"

namespace test {

TEST_CASE("a typed call and a dynamic one are the same call, for every type and operator") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    for (const combination& c : combinations()) {
      const std::vector inputs{oracle::random_elements(c.type, 70, 1), oracle::random_elements(c.type, 70, 2)};
      oracle::bytes data = inputs[static_cast<std::size_t>(world.rank())];
      world.rank() == 0 ? c.allreduce(world, data.data(), data.data(), 70)
                        : world.allreduce(rondo::dynamic::span{data.data(), 70, c.element}, c.operation);
      expect(!oracle::first_difference(c.type, data, oracle::reduce(c.type, c.op, inputs)), c.name);
      expect(rondo::dynamic::size_of(c.element) == oracle::size_of(c.type));
    }
    std::array<char, 6> words{'a', 'b', 'c', 'd', 'e', static_cast<char>('0' + world.rank())};
    world.broadcast(rondo::dynamic::span{words.data(), 2, 3}, 1);
    expect(words[5] == '1' && world.allreduce(world.rank(), rondo::dynamic::op::max) == 1);
  }));
}

TEST_CASE("a dynamic buffer that only the root needs may have any type elsewhere") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    using rondo::dynamic::span;
    std::array all{0, 0};
    std::array mine{world.rank() + 1};
    const auto at_root = [&](std::size_t count) {
      return world.rank() == 0 ? span{all.data(), count, rondo::dynamic::type::int32} : span{nullptr, 0, 1};
    };
    world.gather(mine, at_root(2), 0);
    world.reduce(mine, at_root(1), 0);
    world.scatterv(at_root(2), mine, std::array{1, 1}, 0);
    expect(mine[0] == 3 - world.rank());
  }));
}

TEST_CASE("what would not compile in a typed call is refused in a dynamic one") {
  using namespace rondo::dynamic;
  rondo::communicator world;
  std::array<double, 4> data{};
  const auto complaint = [&](type in, type out, op how) {
    return std::string{
        error_from([&] { world.allreduce(const_span{data.data(), 1, in}, span{&data[2], 1, out}, how); }).what()};
  };
  CHECK_THAT(complaint(type::int32, type::int32, op::avg), says("allreduce avg of 1 int32") && says("not defined"));
  CHECK_THAT(complaint(type::float32, type::float32, op::bit_or), says("not defined"));
  CHECK_THAT(complaint(type::complex64, type::complex64, op::min), says("not defined"));
  CHECK_THAT(complaint(type::int8, type::int8, std::bit_cast<op>('z')), says("not defined"));
  CHECK_THAT(complaint(type::int32, type::float32, op::sum), says("the same element type"));
  CHECK_THAT(error_from([&] { world.broadcast(span{data.data(), 1, std::bit_cast<type>('z')}, 0); }).what(),
             says("type is unknown"));
}

// Joining digits shows the order of the operands.
TEST_CASE("an operator on whole arrays keeps the ranks' order, for elements of any size") {
  const rondo::options path = GENERATE(from_range(every_path()));
  require_all(run_world(as::threads, 5, path, [](rondo::communicator& world) {
    const auto join = [](void* context, const void* left, void* right, std::uint64_t count) {
      for (std::size_t i = 0; i < count * *static_cast<std::size_t*>(context); ++i) {
        int& result = static_cast<int*>(right)[i];
        result = std::stoi(std::to_string(static_cast<const int*>(left)[i]) + std::to_string(result));
      }
    };
    for (std::size_t ints_each : {1U, 3U, 2500U}) {
      std::vector data(7500, world.rank() + 1);
      const rondo::dynamic::span elements{data.data(), data.size() / ints_each, ints_each * sizeof(int)};
      world.async().allreduce(elements, rondo::dynamic::user_op{join, &ints_each, ints_each * sizeof(int)}).wait();
      expect(data == std::vector(7500, 12345));
      const rondo::dynamic::user_op of_shorts{join, nullptr, 2};
      expect(mentions(error_from([&] { world.allreduce(elements, of_shorts); }), "takes elements of 2 bytes"));
    }
  }));
}

}  // namespace test
