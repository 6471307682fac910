// Durations: the public type, the internal clock, and parsing and printing.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cstdint>
#include <optional>
#include <rondo/util/text.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo {

// Every std::chrono duration converts to this one, `1.5s` included.
using duration = std::chrono::duration<double>;

// This duration, or any longer one, means no limit. It is finite because -ffast-math assumes that every number is.
inline constexpr duration forever{1e9};

namespace detail {

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;
using interval = clock::duration;
using instant = clock::time_point;

inline constexpr interval never = std::chrono::duration_cast<interval>(forever);

inline interval to_interval(duration length) { return std::chrono::ceil<interval>(std::min(length, forever)); }

// Compares the bits, so that NaN is refused even under -ffast-math. As integers, positive doubles lie in (0, infinity].
inline bool is_positive(duration length) {
  return std::bit_cast<std::uint64_t>(length.count()) - 1 < 0x7ff0000000000000;
}

// Consumes a number such as `30` or `1.5` from the front of `input`. Unlike strtod, it does not depend on the locale.
[[gnu::cold]] inline std::optional<double> take_decimal(std::string_view& input) {
  double digits = 0;
  double scale = 1;
  bool past_point = false;
  std::size_t used = 0;
  for (; used < std::min<std::size_t>(input.size(), 30); ++used) {
    const char c = input[used];
    if (c == '.' && !std::exchange(past_point, true)) continue;
    if (c < '0' || c > '9') break;
    digits = (digits * 10) + (c - '0');
    if (past_point) scale *= 10;
  }
  if (used == (past_point ? 1U : 0U)) return std::nullopt;
  input.remove_prefix(used);
  return digits / scale;
}

inline std::optional<double> seconds_in_unit(std::string_view unit) {
  constexpr std::array<std::pair<std::string_view, double>, 6> units{{{"us usec usecs microsecond microseconds", 1e-6},
                                                                      {"ms msec msecs millisecond milliseconds", 1e-3},
                                                                      {"s sec secs second seconds", 1},
                                                                      {"m min mins minute minutes", 60},
                                                                      {"h hr hrs hour hours", 3600},
                                                                      {"d day days", 86400}}};
  for (const auto& [spellings, seconds] : units)
    if (is_one_of(unit, spellings)) return seconds;
  return std::nullopt;
}

// Parses H:MM:SS. Two fields are refused, because they mean minutes and seconds to Slurm, but hours and minutes to LSF.
inline std::optional<duration> parse_clock_time(std::string_view input) {
  const std::vector<std::string_view> fields = split(input, ':');
  if (fields.size() != 3) return std::nullopt;
  const std::optional<int> hours = parse_int(fields[0], 0, 100'000);
  const std::optional<int> minutes = parse_int(fields[1], 0, 59);
  const std::optional<int> seconds = parse_int(fields[2], 0, 59);
  if (!hours || !minutes || !seconds) return std::nullopt;
  return duration{(*hours * 3600) + (*minutes * 60) + *seconds};
}

inline std::string to_string(interval length) {
  if (length >= never) return "never";
  const std::int64_t ms = std::chrono::round<std::chrono::milliseconds>(length).count();
  if (ms < 1000) return text(ms, " ms");
  if (ms >= 120'000) return text(ms / 60'000, " min");
  return ms % 1000 < 100 ? text(ms / 1000, " s") : text(ms / 1000, ".", ms % 1000 / 100, " s");
}

}  // namespace detail

// Reads `30`, `1.5s`, `500ms`, `5m`, `10 sec`, `1h30m`, `1:30:00`, `never` or `inf`, as the RONDO_* variables do.
[[gnu::cold]] inline std::optional<duration> parse_duration(std::string_view input) {
  using namespace detail;
  const std::string normalized = keyword(input);
  if (is_one_of(normalized, "never forever inf infinite infinity unlimited none off")) return forever;
  if (normalized.find(':') != std::string::npos) return parse_clock_time(normalized);
  std::string_view rest = normalized;
  std::optional<duration> total;
  do {
    const std::optional<double> number = take_decimal(rest);
    if (!number) return std::nullopt;
    if (rest.empty() && !total) return duration{*number};
    const std::string_view unit = rest.substr(0, rest.find_first_of("0123456789."));
    const std::optional<double> seconds = seconds_in_unit(trimmed(unit));
    if (!seconds) return std::nullopt;
    total = total.value_or(duration{}) + duration{*number * *seconds};
    rest.remove_prefix(unit.size());
  } while (!rest.empty());
  return total;
}

}  // namespace rondo
