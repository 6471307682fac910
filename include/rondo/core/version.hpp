// The version of the library, and that of the protocol between its ranks.
#pragma once

#include <cstdint>
#include <string_view>

namespace rondo {

inline constexpr std::string_view version = "0.1.0";

// Covers data frames, control messages, schedules and the layout of shared memory. All ranks of a job must have the
// same.
inline constexpr std::uint32_t wire_version = 10;

}  // namespace rondo
