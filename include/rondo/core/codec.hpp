// The formats to which an allreduce of floats can be compressed between hosts.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <rondo/core/alignment.hpp>
#include <string_view>

namespace rondo {

// `bfloat16` halves the bytes. `int8` quarters them, with one scale for each block. `none` is the exact call.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"  // GCC takes the enumerator to hide the type rondo::bfloat16
enum class codec : std::uint8_t { none, bfloat16, int8 };
#pragma GCC diagnostic pop

namespace detail {

// A codec takes this many consecutive elements at a time, and pads the last block.
inline constexpr std::size_t codec_block_elements = 256;

constexpr std::size_t encoded_bytes(codec format, std::size_t count) {
  const std::size_t block = format == codec::int8 ? codec_block_elements + sizeof(float) : 2 * codec_block_elements;
  return divide_up(count, codec_block_elements) * block;
}

constexpr std::string_view name_of(codec format) {
  return std::array{"none", "bfloat16", "int8"}.at(static_cast<std::size_t>(format));
}

}  // namespace detail
}  // namespace rondo
