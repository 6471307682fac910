// Results that other libraries get wrong, with values that can be checked by eye.
#include <bit>
#include <cfenv>
#include <numeric>

#include "support/oracle.hpp"
#include "support/ranks.hpp"

namespace test {
namespace {

void on_every_path(int size, const std::function<void(rondo::communicator&)>& body) {
  for (const rondo::options& path : every_path()) {
    INFO(name_of(path));
    require_all(run_world(as::threads, size, path, body));
  }
}

std::uint32_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }

// A string of up to 38 characters, to spell out the order in which an operator was applied.
struct formula {
  explicit formula(std::string_view words) { words.copy(letters.data(), letters.size() - 1); }
  std::array<char, 39> letters{};
};

struct their_half {
  std::uint16_t bits;
};

}  // namespace
}  // namespace test

template <>
struct rondo::element_traits<test::their_half> {
  using type = rondo::float16;
};

namespace test {

TEST_CASE("bfloat16 is rounded once, so 256 + 1 + 1 is 258 wherever the 256 is", "[all_transports]") {
  on_every_path(3, [](rondo::communicator& world) {
    for (int large = 0; large < 3; ++large) {
      std::vector<rondo::bfloat16> values(100, world.rank() == large ? 256.0F : 1.0F);
      world.allreduce(values);
      expect(std::count(values.begin(), values.end(), 258.0F) == 100);
    }
  });
}

TEST_CASE("the float16 average of 60000 does not overflow on the way", "[all_transports]") {
  on_every_path(4, [](rondo::communicator& world) {
    expect(world.allreduce(rondo::float16{60000}, rondo::avg) == 60000);
    expect(world.allreduce(their_half{0x7b53}, rondo::avg).bits == 0x7b53);
  });
}

TEST_CASE("min and max give NaN from any rank in the vector body and in the tail", "[all_transports]") {
  on_every_path(4, [](rondo::communicator& world) {
    for (const std::uint32_t nan : {0x7fc00000U, 0xffc00000U, 0x7f800001U, 0xffffffffU})
      for (int culprit = 0; culprit < 4; ++culprit) {
        std::vector<float> in(131, static_cast<float>(world.rank() + 1));
        if (world.rank() == culprit)
          for (float* place : {&in[5], &in[130]}) std::memcpy(place, &nan, sizeof nan);
        std::vector<float> least(in.size());
        std::vector<float> most(in.size());
        world.allreduce(in, least, rondo::min);
        world.allreduce(in, most, rondo::max);
        for (const float result : {least[5], least[130], most[5], most[130]})
          expect((bits_of(result) << 1) > 0xff000000);
        expect(least[6] == 1 && most[6] == 4);
      }
  });
}

TEST_CASE("min and max rank minus zero below plus zero", "[all_transports]") {
  on_every_path(2, [](rondo::communicator& world) {
    for (int negative = 0; negative < 2; ++negative) {
      const std::uint32_t bits = world.rank() == negative ? 0x80000000 : 0;
      std::array<float, 1> zero{};
      std::array<float, 1> result{};
      std::memcpy(zero.data(), &bits, sizeof bits);
      world.allreduce(zero, result, rondo::min);
      expect(std::bit_cast<std::uint32_t>(result) == 0x80000000);
      world.allreduce(zero, result, rondo::max);
      expect(std::bit_cast<std::uint32_t>(result) == 0);
    }
  });
}

TEST_CASE("a vector reduced whole and in pieces has the same bits", "[all_transports]") {
  on_every_path(6, [](rondo::communicator& world) {
    constexpr std::size_t count = 50'000;
    const oracle::bytes raw =
        oracle::random_elements(oracle::type::f32, count, static_cast<std::uint64_t>(world.rank()));
    std::vector<float> whole(count);
    std::memcpy(whole.data(), raw.data(), raw.size());
    std::vector<float> pieces = whole;
    world.allreduce(whole);
    for (std::size_t first = 0, length = 1; first < count; first += length, length *= 3)
      world.allreduce(std::span{pieces}.subspan(first, std::min(length, count - first)));
    expect(!oracle::first_difference(oracle::type::f32, std::as_bytes(std::span{whole}),
                                     std::as_bytes(std::span{pieces})));
  });
}

TEST_CASE("a caller's rounding mode changes no result and is left as it was") {
  require_all(run_world(as::threads, 2, {}, [](rondo::communicator& world) {
    std::fesetround(FE_UPWARD);
    expect(bits_of(world.allreduce(world.rank() == 0 ? 1.0F : 0x1p-30F)) == bits_of(1));
    const volatile float tiny = 0x1p-30F;
    expect(bits_of(1 + tiny) == bits_of(1) + 1);
  }));
}

TEST_CASE("a user's operator is applied in the canonical order with lower ranks on the left", "[all_transports]") {
  const auto [size, expected] =
      GENERATE(std::pair{1, "0"}, std::pair{3, "((01)2)"}, std::pair{6, "(((01)(23))(45))"},
               std::pair{7, "(((01)(23))((45)6))"}, std::pair{9, "((((01)(23))((45)(67)))8)"});
  on_every_path(size, [order = std::string{expected}](rondo::communicator& world) {
    std::vector<formula> values(3000, formula{std::to_string(world.rank())});
    world.allreduce(values, [](const formula& a, const formula& b) {
      return formula{text("(", a.letters.data(), b.letters.data(), ")")};
    });
    for (const formula& f : values) expect(f.letters.data() == order, f.letters.data());
  });
}

}  // namespace test
