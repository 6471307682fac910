// Conversions of float16 and bfloat16, against the oracle.
#include <bit>
#include <rondo/core/float16.hpp>

#include "support/catch.hpp"
#include "support/oracle.hpp"

namespace test {
namespace {

template <class Bits>
bool same_number(oracle::type type, Bits a, Bits b) {
  return !oracle::first_difference(type, std::as_bytes(std::span{&a, 1}), std::as_bytes(std::span{&b, 1}));
}

// Counts wrong conversions. It widens every value, and narrows the floats on and around each midpoint between
// neighbours.
template <class Short>
int conversion_errors(oracle::type type) {
  int errors = 0;
  for (std::uint32_t i = 0; i <= 0xffff; ++i) {
    const auto bits = static_cast<std::uint16_t>(i);
    const std::uint32_t wide = oracle::widen(type, bits);
    const float widened = std::bit_cast<Short>(bits);
    if (!same_number(oracle::type::f32, std::bit_cast<std::uint32_t>(widened), wide)) ++errors;
    const std::uint32_t midpoint = wide + ((oracle::widen(type, static_cast<std::uint16_t>(i + 1)) - wide) / 2);
    for (const std::uint32_t near :
         {wide, midpoint - 1, midpoint, midpoint + 1, i << 16, (i << 16) + 1, (i << 16) + 0xf000}) {
      const Short narrowed{std::bit_cast<float>(near)};
      if (!same_number(type, std::bit_cast<std::uint16_t>(narrowed), oracle::narrow(type, near))) ++errors;
    }
  }
  return errors;
}

}  // namespace

TEST_CASE("the 16-bit floats widen exactly and round to nearest even") {
  CHECK(std::bit_cast<std::uint16_t>(rondo::float16{65519.0F}) == 0x7bff);
  CHECK(std::bit_cast<std::uint16_t>(rondo::float16{65520.0F}) == 0x7c00);
  CHECK(std::bit_cast<std::uint16_t>(rondo::bfloat16{257.0F}) == 0x4380);
  CHECK(conversion_errors<rondo::float16>(oracle::type::f16) == 0);
  CHECK(conversion_errors<rondo::bfloat16>(oracle::type::bf16) == 0);
}

}  // namespace test
