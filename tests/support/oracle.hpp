// What every reduction must give, worked out one element at a time. It shares no code with the library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace oracle {

enum class type : std::uint8_t { i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64, c64, c128, e4m3, e5m2 };
enum class op : std::uint8_t { sum, prod, min, max, avg, bit_and, bit_or, bit_xor };

using bytes = std::vector<std::byte>;

std::size_t size_of(type t);

// Floats are spread so that any change of order shows, with NaNs, infinities, zeros and subnormals among them.
bytes random_elements(type t, std::size_t count, std::uint64_t seed);

bytes reduce(type t, op o, const std::vector<bytes>& inputs);

// The index of the first element whose bits differ. All NaNs count as one.
std::optional<std::size_t> first_difference(type t, std::span<const std::byte> a, std::span<const std::byte> b);

// For the 8- and 16-bit floats, on bits. A NaN gives some NaN.
std::uint32_t widen(type t, std::uint16_t bits);
std::uint16_t narrow(type t, std::uint32_t bits);

}  // namespace oracle
