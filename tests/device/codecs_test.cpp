// The codecs' kernels, on every instruction set. Numbers are compared as bits or as doubles, because these tests are
// also built with -ffast-math.
#include <bit>
#include <cmath>
#include <random>
#include <rondo/device/cpu/codecs.hpp>

#include "support/catch.hpp"
#include "support/oracle.hpp"

namespace test::codecs {
namespace {

using rondo::codec;
using rondo::detail::cpu::isa;
using words = std::vector<std::uint32_t>;

struct round_trip {
  round_trip(codec format, const words& values, isa set = rondo::detail::cpu::best_isa())
      : encoded(rondo::detail::encoded_bytes(format, values.size())), decoded(values.size()), residual(values.size()) {
    rondo::detail::cpu::encode({format,
                                std::as_bytes(std::span{values}).data(),
                                {},
                                reinterpret_cast<float*>(residual.data()),
                                encoded.data(),
                                values.size()},
                               set);
    rondo::detail::cpu::decode(
        {format, encoded.data(), std::as_writable_bytes(std::span{decoded}).data(), values.size(), 1}, set);
  }
  bool operator==(const round_trip&) const = default;

  oracle::bytes encoded;
  words decoded, residual;
};

words awkward_floats(std::size_t count) {
  words values(count);
  std::memcpy(values.data(), oracle::random_elements(oracle::type::f32, count, count).data(), 4 * count);
  return values;
}

bool is_finite(std::uint32_t bits) { return (bits & 0x7fffffff) < 0x7f800000; }
bool is_nan(std::uint32_t bits) { return (bits & 0x7fffffff) > 0x7f800000; }

double value_of(std::uint32_t bits) {
  const auto exponent = static_cast<int>((bits >> 23) & 0xff);
  const double magnitude = std::ldexp((bits & 0x7fffff) + (exponent != 0 ? 0x800000 : 0), std::max(exponent, 1) - 150);
  return bits >> 31 != 0 ? -magnitude : magnitude;
}

}  // namespace

TEST_CASE("every instruction set encodes and decodes to the same bits") {
  const codec format = GENERATE(codec::bfloat16, codec::int8);
  const words values = awkward_floats(GENERATE(1U, 255U, 256U, 5001U));
  for (const isa set : {isa::neon, isa::avx2, isa::avx512})
    CHECK((!supports(set) || round_trip{format, values, set} == round_trip{format, values, isa::portable}));
}

TEST_CASE("bfloat16 rounds to nearest even, but no finite number to infinity") {
  words values = awkward_floats(5001);
  values.insert(values.end(), {0x3f808000, 0x3f818000, 0x7f7fffff, 0xff7f8000, 0x7f800001});
  const round_trip result{codec::bfloat16, values};
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::uint32_t nearest = oracle::widen(oracle::type::bf16, oracle::narrow(oracle::type::bf16, values[i]));
    const std::uint32_t wanted = is_finite(values[i]) && !is_finite(nearest) ? nearest - 0x10000 : nearest;
    REQUIRE((is_nan(values[i]) ? is_nan(result.decoded[i]) : value_of(result.decoded[i]) - value_of(wanted) == 0));
  }
}

TEST_CASE("int8 is within a 251st of its block's largest finite magnitude, and keeps infinities and NaN") {
  const auto exponent = GENERATE(0U, 1U, 60U, 127U, 251U);
  std::mt19937 random{exponent};
  words values(3000);
  for (std::uint32_t& bits : values)
    bits = static_cast<std::uint32_t>((random() & 0x807fffff) | ((exponent + (random() % 4)) << 23));
  values[300] = 0x7f800000;
  values[301] = 0xff800000;
  values[2999] = 0x7fc00000;
  const round_trip result{codec::int8, values};
  for (std::size_t i = 0; i < values.size(); ++i) {
    double largest = 0x1p-119;  // a scale is a normal number
    for (std::size_t j = i / 256 * 256; j < std::min((i / 256 * 256) + 256, values.size()); ++j)
      if (is_finite(values[j])) largest = std::max(largest, std::abs(value_of(values[j])));
    if (!is_finite(values[i])) {
      REQUIRE((result.decoded[i] == values[i] && result.residual[i] == 0));
      continue;
    }
    const double error = value_of(values[i]) - value_of(result.decoded[i]);
    REQUIRE((is_finite(result.decoded[i]) && std::abs(error) <= largest / 251));
    REQUIRE(std::abs(error - value_of(result.residual[i])) <= largest * 0x1p-24);
  }
}

}  // namespace test::codecs
