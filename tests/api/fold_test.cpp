#include "support/ranks.hpp"

namespace test {

TEST_CASE("fold follows the canonical order and not the order of a loop") {
  // From the left, each 1 would be lost against 2^24. In pairs, two of them survive.
  CHECK(rondo::fold(std::vector{0x1p24F, 1.0F, 1.0F, 1.0F}) == 0x1p24F + 2);
  CHECK(rondo::fold(std::array{10, 3, 2, 1, 4}, std::minus{}) == ((10 - 3) - (2 - 1)) - 4);
  CHECK(rondo::fold(std::array{5.0}, rondo::avg) == 5);
}

TEST_CASE("fold takes buffers and may write over one of them") {
  std::vector<std::vector<double>> inputs{{1, 2}, {3, 4}, {5, 9}};
  rondo::fold(inputs, inputs[1], rondo::avg);
  CHECK(inputs == std::vector<std::vector<double>>{{1, 2}, {3, 5}, {5, 9}});
}

TEST_CASE("a user's operator on large elements needs no more stack for many ranks than for two") {
  struct alignas(256) big {
    std::array<int, 1 << 18> words;
  };
  std::vector<big> values(5);
  for (int i = 0; big & each : values) each.words.back() = 1 << i++;
  std::vector<std::span<const big, 1>> inputs;
  std::vector<int> last_words;
  for (std::size_t rank = 0; rank < 65; ++rank) {
    inputs.emplace_back(&values[rank % values.size()], 1);
    last_words.push_back(inputs.back()[0].words.back());
  }
  std::vector<big> out(1);
  rondo::fold(inputs, out, [](big lower, const big& higher) {
    lower.words.back() -= higher.words.back();
    return lower;
  });
  CHECK(out[0].words.back() == rondo::fold(last_words, std::minus{}));
}

TEST_CASE("fold refuses no inputs and uneven ones, and changes nothing") {
  std::vector<int> out{7, 7};
  CHECK_THROWS_WITH(rondo::fold(std::vector<int>{}), says("at least one value"));
  CHECK_THROWS_WITH(rondo::fold(std::vector<std::span<int>>{}, out), says("inputs, not 0"));
  const std::vector<std::vector<int>> uneven{{1, 2}, {3}};
  CHECK_THROWS_WITH(rondo::fold(uneven, out), says("input 1: the input has 1 elements but the output has 2"));
  CHECK(out == std::vector{7, 7});
}

}  // namespace test
