// The kinds of value that the benchmarks' flags take. A bad one throws std::invalid_argument, which names the flag.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <rondo/core/duration.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "../examples/cli/command_line.hpp"

namespace bench {

using cli::argument;
using rondo::detail::keyword;

// In bytes. K, KB and KiB all mean 1024, and likewise M and G.
inline std::uint64_t parse_size(const argument& arg, double least) {
  double bytes = 0;
  const auto [end, status] =
      std::from_chars(arg.value.data(), arg.value.data() + arg.value.size(), bytes, std::chars_format::fixed);
  const std::string suffix = keyword(end);
  constexpr std::array<std::string_view, 4> prefixes{"", "k", "m", "g"};
  const auto* const prefix = std::ranges::find_if(prefixes, [&](std::string_view p) {
    return suffix == p || suffix == std::string{p} + "b" || (!p.empty() && suffix == std::string{p} + "ib");
  });
  for (const auto* p = prefixes.begin(); p != prefix; ++p) bytes *= 1024;
  const bool in_range = bytes >= least && bytes <= 0x1p40;
  if (status != std::errc{} || prefix == prefixes.end() || !in_range)
    arg.reject(std::string{least > 0 ? "a positive" : "a"} + " size such as 8, 64K or 1G, up to 1024G");
  return static_cast<std::uint64_t>(bytes);
}

// A positive number with an optional unit. The result is in the first of `units`, which is also the default. Each unit
// comes with the factor that converts it to the first.
inline double parse_quantity(const argument& arg, std::initializer_list<std::pair<std::string_view, double>> units) {
  double amount = 0;
  const auto [end, status] = std::from_chars(arg.value.data(), arg.value.data() + arg.value.size(), amount);
  const std::string name = keyword(end);
  const auto* const unit =
      name.empty() ? units.begin() : std::ranges::find_if(units, [&](const auto& u) { return u.first == name; });
  if (unit != units.end()) amount *= unit->second;
  const bool in_range = amount >= 0.001 && amount <= 1e6;
  if (status != std::errc{} || unit == units.end() || !in_range)
    arg.reject("a number from 0.001 to 1000000, in " + std::string{units.begin()->first});
  return amount;
}

inline rondo::duration parse_time(const argument& arg) {
  const std::optional<rondo::duration> length = rondo::parse_duration(arg.value);
  if (!length) arg.reject("a time such as 30, 1.5s, 10min or never");
  return *length;
}

inline bool parse_bool(const argument& arg) {
  const std::string word = keyword(arg.value);
  if (word == "on" || word == "yes" || word == "true") return true;
  if (word == "off" || word == "no" || word == "false") return false;
  return arg.number(0, 1) != 0;
}

}  // namespace bench
