// Lengths of time, as users write and read them.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdint>
#include <optional>
#include <rondo/core/text.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace rondo {

// Every std::chrono duration converts to this one, `1.5s` included.
using duration = std::chrono::duration<double>;

// This or more means no limit. It is finite, because -ffast-math assumes that every number is.
inline constexpr duration forever{1e9};

namespace detail {

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;
using interval = clock::duration;
using instant = clock::time_point;

inline constexpr interval never = std::chrono::duration_cast<interval>(forever);

inline interval to_interval(duration length) { return std::chrono::ceil<interval>(std::min(length, forever)); }

// As bits, positive doubles lie in (0, infinity]. This refuses NaN even under -ffast-math.
inline bool is_positive(duration length) {
  return std::bit_cast<std::uint64_t>(length.count()) - 1 < 0x7ff0000000000000;
}

// Reads `30`, `1.5s`, `500ms`, `10min`, `2h` or `never`, the same in every locale.
[[gnu::cold]] inline std::optional<duration> parse_duration(std::string_view words) {
  const std::string word = keyword(words);
  if (word == "never" || word == "forever") return forever;
  double digits = 0;
  double scale = 1;
  bool past_point = false;
  std::size_t used = 0;
  for (; used < std::min<std::size_t>(word.size(), 30); ++used) {
    const char c = word[used];
    if (c == '.' && !std::exchange(past_point, true)) continue;
    if (c < '0' || c > '9') break;
    digits = (digits * 10) + (c - '0');
    if (past_point) scale *= 10;
  }
  if (used == (past_point ? 1U : 0U)) return std::nullopt;
  constexpr std::array<std::pair<std::string_view, double>, 5> units{
      {{"", 1}, {"s", 1}, {"ms", 1e-3}, {"min", 60}, {"h", 3600}}};
  for (const auto& [unit, seconds] : units)
    if (trimmed(std::string_view{word}.substr(used)) == unit) return duration{digits / scale * seconds};
  return std::nullopt;
}

[[gnu::cold]] inline std::string spell(interval length) {
  if (length >= never) return "never";
  const std::int64_t ms = std::chrono::round<std::chrono::milliseconds>(length).count();
  if (ms < 1000) return text(ms, " ms");
  if (ms >= 120'000) return text(ms / 60'000, " min");
  return ms % 1000 < 100 ? text(ms / 1000, " s") : text(ms / 1000, ".", ms % 1000 / 100, " s");
}

}  // namespace detail
}  // namespace rondo
