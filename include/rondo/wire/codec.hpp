// The encoding of start-up and control messages. Numbers are LEB128 varints, and strings are prefixed by their length.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <rondo/core/error.hpp>
#include <rondo/core/placement.hpp>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace rondo::detail::wire {

static_assert(std::endian::native == std::endian::little, "rondo: elements and frames travel as little-endian bytes");

// One argument of `pack`.
class field {
 public:
  field(std::string_view bytes) : bytes_{bytes}, number_{bytes.size()} {}
  field(const std::string& bytes) : field{std::string_view{bytes}} {}
  field(const char* bytes) : field{std::string_view{bytes}} {}
  template <class Number>
    requires std::integral<Number> || std::is_enum_v<Number>
  field(Number number) : number_{static_cast<std::uint64_t>(number)} {}

  void append_to(std::string& out) const {
    std::uint64_t rest = number_;
    for (; rest >= 0x80; rest >>= 7) out += static_cast<char>(rest | 0x80);
    out += static_cast<char>(rest);
    out += bytes_;
  }

 private:
  std::string_view bytes_;
  std::uint64_t number_;
};

[[gnu::cold, gnu::noinline]] inline std::string packed(std::initializer_list<field> fields) {
  std::string out;
  for (const field& f : fields) f.append_to(out);
  return out;
}

std::string pack(const auto&... fields) { return packed({fields...}); }

template <class Item>
std::string pack_list(const std::vector<Item>& items) {
  std::string out = pack(items.size());
  for (const Item& item : items) out += pack(item);
  return out;
}

// Decodes untrusted input: it checks every length and range, and throws if one is wrong. The bytes must outlive it.
class reader {
 public:
  explicit reader(std::string_view bytes) : rest_{bytes} {}

  [[gnu::cold, gnu::noinline]] std::uint64_t number(std::uint64_t most = std::numeric_limits<std::uint64_t>::max()) {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto digit = static_cast<std::uint8_t>(take(1).front());
      value |= std::uint64_t{digit & 0x7fU} << shift;
      if (digit < 0x80 && value <= most) return value;
      if (digit < 0x80) break;
    }
    malformed();
  }

  // Reads a number below `size`.
  int index(int size = max_ranks + 1) {
    if (size <= 0) malformed();
    return static_cast<int>(number(static_cast<std::uint64_t>(size) - 1));
  }

  template <class Enum>
  Enum choice(Enum last) {
    return static_cast<Enum>(number(static_cast<std::uint64_t>(last)));
  }

  // Reads the number of items that follow. Each takes at least a byte, which bounds what a caller allocates for them.
  std::size_t count() { return number(rest_.size()); }

  std::string_view view() { return take(count()); }
  [[gnu::cold, gnu::noinline]] std::string bytes() { return std::string{view()}; }

  std::vector<std::string> strings() {
    std::vector<std::string> all(count());
    for (std::string& one : all) one = bytes();
    return all;
  }

  std::vector<int> ranks(int size = max_ranks) {
    std::vector<int> all(count());
    for (int& one : all) one = index(size);
    return all;
  }

  [[noreturn, gnu::cold]] static void malformed() { fail(errc::transport, "a peer sent a malformed message"); }

 private:
  std::string_view take(std::size_t bytes) {
    if (bytes > rest_.size()) malformed();
    const std::string_view first = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return first;
  }

  std::string_view rest_;
};

inline std::string pack_error(const error& problem) {
  return pack(static_cast<int>(problem.code()) - 1, problem.message()) + pack_list(problem.ranks());
}

inline error read_error(reader& in, int size = max_ranks) {
  const auto code = static_cast<errc>(in.index(static_cast<int>(errc::device)) + 1);
  const std::string_view message = in.view();
  return {code, message, in.ranks(size)};
}

}  // namespace rondo::detail::wire
