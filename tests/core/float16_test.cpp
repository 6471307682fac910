// Conversions of the 16-bit and 8-bit floats, against the oracle.
#include <bit>
#include <rondo/core/float8.hpp>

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
  using short_bits = std::conditional_t<sizeof(Short) == 1, std::uint8_t, std::uint16_t>;
  int errors = 0;
  for (std::uint32_t i = 0; i <= 0xffff; ++i) {
    const auto bits = static_cast<short_bits>(i);
    const std::uint32_t wide = oracle::widen(type, bits);
    const float widened = std::bit_cast<Short>(bits);
    if (!same_number(oracle::type::f32, std::bit_cast<std::uint32_t>(widened), wide)) ++errors;
    const std::uint32_t midpoint = wide + ((oracle::widen(type, static_cast<short_bits>(i + 1)) - wide) / 2);
    for (const std::uint32_t near :
         {wide, midpoint - 1, midpoint, midpoint + 1, i << 16, (i << 16) + 1, (i << 16) + 0xf000}) {
      const Short narrowed{std::bit_cast<float>(near)};
      if (!same_number(type, std::bit_cast<short_bits>(narrowed), static_cast<short_bits>(oracle::narrow(type, near))))
        ++errors;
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

TEST_CASE("the 8-bit floats widen exactly and round to nearest even") {
  const auto bits_of = [](auto value) { return std::bit_cast<std::uint8_t>(value); };
  CHECK(bits_of(rondo::float8_e4m3{464.0F}) == 0x7e);  // 448
  CHECK(bits_of(rondo::float8_e4m3{465.0F}) == 0x7f);  // NaN
  CHECK(bits_of(rondo::float8_e4m3{-0x1p-9F}) == 0x81);
  CHECK(bits_of(rondo::float8_e5m2{61439.0F}) == 0x7b);  // 57,344
  CHECK(bits_of(rondo::float8_e5m2{61440.0F}) == 0x7c);  // infinity
  CHECK(conversion_errors<rondo::float8_e4m3>(oracle::type::e4m3) == 0);
  CHECK(conversion_errors<rondo::float8_e5m2>(oracle::type::e5m2) == 0);
}

}  // namespace test
