// Turns the C interface's element types and buffers into those of rondo::dynamic.
#pragma once

#include <algorithm>
#include <cstdint>
#include <rondo/api.hpp>

#include "call.hpp"

namespace rondo_c {

namespace dynamic = rondo::dynamic;

static_assert(RONDO_COMPLEX128 == static_cast<int>(dynamic::type::complex128) &&
              RONDO_FLOAT8_E5M2 - 1 == static_cast<int>(dynamic::type::float8_e5m2) &&
              RONDO_BIT_XOR == static_cast<int>(dynamic::op::bit_xor) &&
              RONDO_CODEC_INT8 == static_cast<int>(rondo::codec::int8));

// An invalid type or operator stays invalid, for the library to reject. That way the failed call still takes its
// sequence number, and this rank stays in step with the others.
template <class Enum>
Enum narrow(std::int32_t value) {
  return static_cast<Enum>(std::min(static_cast<std::uint32_t>(value), 255U));
}

inline dynamic::span span_of(const buffer& given) {
  void* const data = const_cast<void*>(given.data);
  if (given.type == RONDO_BYTE) return {data, given.count, given.element_size};
  const bool is_float8 = given.type == RONDO_FLOAT8_E4M3 || given.type == RONDO_FLOAT8_E5M2;  // which follow RONDO_BYTE
  return {data, given.count, narrow<dynamic::type>(is_float8 ? given.type - 1 : given.type)};
}

}  // namespace rondo_c
