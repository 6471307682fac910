// String helpers: building error messages, and parsing short values such as those of environment variables.
#pragma once

#include <algorithm>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

// One argument of `text`. Its type is erased so that the concatenation is compiled once, and not for every message.
class text_arg {
 public:
  text_arg(std::string_view input) : string_{input} {}
  text_arg(const std::string& input) : string_{input} {}
  text_arg(const char* input) : string_{input} {}
  template <std::integral Number>
  text_arg(Number number)
      : value_{static_cast<std::uint64_t>(number)},
        kind_{std::signed_integral<Number> ? signed_number : unsigned_number} {}

  void append_to(std::string& out) const {
    if (kind_ == string) out += string_;
    if (kind_ == signed_number) out += std::to_string(static_cast<std::int64_t>(value_));
    if (kind_ == unsigned_number) out += std::to_string(value_);
  }

 private:
  enum kind : std::uint8_t { string, signed_number, unsigned_number };
  std::string_view string_;
  std::uint64_t value_ = 0;
  kind kind_ = string;
};

[[gnu::cold, gnu::noinline]] inline std::string concatenate(std::initializer_list<text_arg> args) {
  std::string out;
  for (const text_arg& arg : args) arg.append_to(out);
  return out;
}

// Concatenates strings and integers.
std::string text(const auto&... args) { return concatenate({args...}); }

inline constexpr std::string_view hex_digits = "0123456789abcdef";

// Quotes a user's text for an error message, on one line and with a bounded length. It cuts the text before a long run
// of hex digits, which may be the secret key of a job id that was damaged or given in the wrong place.
inline std::string in_quotes(std::string_view input) {
  std::size_t limit = 80;
  for (std::size_t at = 0; at < limit && at + 24 <= input.size(); ++at)
    if (input.substr(at, 24).find_first_not_of(hex_digits) == std::string_view::npos) limit = at;
  std::string out = "\"";
  for (const char c : input.substr(0, limit)) out += static_cast<unsigned char>(c) < ' ' ? '?' : c;
  out += input.size() > limit ? "...\"" : "\"";
  return out;
}

// Formats sorted ranks as "rank 3" or "ranks 0-2, 7". A long list is cut short.
inline std::string rank_list(std::span<const int> ranks) {
  constexpr std::size_t limit = 200;
  std::string out = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    if (out.size() > limit) return text(out, " and ", ranks.size() - first, " more");
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    out += text(first == 0 ? "" : ", ", ranks[first]);
    if (last > first) out += text("-", ranks[last]);
  }
  return out;
}

inline std::string_view trimmed(std::string_view input) {
  constexpr std::string_view blank = " \t\r\n";
  const std::size_t first = input.find_first_not_of(blank);
  return first == std::string_view::npos ? "" : input.substr(first, input.find_last_not_of(blank) + 1 - first);
}

// Removes surrounding quotes. A shell would have, but Docker's --env-file and Kubernetes' lists pass them on.
inline std::string_view unquoted(std::string_view input) {
  const bool quoted =
      input.size() >= 2 && input.front() == input.back() && (input.front() == '"' || input.front() == '\'');
  return quoted ? trimmed(input.substr(1, input.size() - 2)) : input;
}

// Normalises a keyword for comparison: trimmed, in lower case, and with '_' for '-'.
inline std::string keyword(std::string_view input) {
  std::string out{trimmed(input)};
  for (char& c : out) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
    if (c == '-') c = '_';
  }
  return out;
}

// The parts are trimmed, and there is always at least one.
inline std::vector<std::string_view> split(std::string_view input, char separator) {
  std::vector<std::string_view> parts;
  for (;;) {
    const std::size_t end = input.find(separator);
    parts.push_back(trimmed(input.substr(0, end)));
    if (end == std::string_view::npos) return parts;
    input.remove_prefix(end + 1);
  }
}

// `spellings` is a list separated by spaces.
inline bool is_one_of(std::string_view word, std::string_view spellings) {
  return std::ranges::count(split(spellings, ' '), word) != 0;
}

// Parses all of `input` as a decimal integer. Returns nothing if it is not one, or lies outside [min, max].
inline std::optional<int> parse_int(std::string_view input, int min, int max) {
  input = trimmed(input);
  int number = 0;
  const char* const first = input.data();
  const auto [end, status] = std::from_chars(first, first + input.size(), number);
  if (status != std::errc{} || end != first + input.size() || number < min || number > max) return std::nullopt;
  return number;
}

inline std::string hex(std::string_view bytes) {
  std::string out;
  for (const char c : bytes) {
    const std::size_t byte = static_cast<unsigned char>(c);
    out += {hex_digits[byte >> 4], hex_digits[byte & 15]};
  }
  return out;
}

// The inverse of `hex`. Returns an empty string unless `digits` is an even number of lower-case hex digits.
inline std::string from_hex(std::string_view digits) {
  if (digits.size() % 2 != 0 || digits.find_first_not_of(hex_digits) != std::string_view::npos) return "";
  std::string out;
  for (std::size_t i = 0; i < digits.size(); i += 2)
    out += static_cast<char>((hex_digits.find(digits[i]) << 4) | hex_digits.find(digits[i + 1]));
  return out;
}

}  // namespace rondo::detail
