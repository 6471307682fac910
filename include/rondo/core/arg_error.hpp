// What can be wrong with a call's arguments.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/core/buffer.hpp>
#include <rondo/core/duration.hpp>
#include <rondo/util/text.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace rondo::detail {

// No error, or a phrase with the two numbers that replace its '#'s. The text is built only when a call is refused, so a
// check that passes costs no more than its comparisons.
struct arg_error {
  const char* phrase = nullptr;
  std::uint64_t first = 0, second = 0;

  explicit operator bool() const { return phrase != nullptr; }
};

[[gnu::cold]] inline std::string explain(arg_error found) {
  std::string out;
  for (const char c : std::string_view{found.phrase})
    out += c == '#' ? text(std::exchange(found.first, found.second)) : std::string{c};
  return out;
}

// `within` turns a time that is not positive into zero, so that the call itself is refused and takes its number.
inline arg_error check_timeout(interval timeout) {
  return {timeout > interval{} ? nullptr : "`within` needs a positive time; for no limit use rondo::forever"};
}

inline constexpr arg_error partial_overlap{
    "input and output overlap in part; pass two separate buffers, or use the call's in-place form"};

[[gnu::always_inline]] inline arg_error find_arg_error(buffer_view data) {
  std::ptrdiff_t bytes = 0;
  if (data.element_size == 0) return {"a buffer's element type is unknown, or its element size is zero"};
  if (__builtin_mul_overflow(data.count, data.element_size, &bytes))
    return {"the size in bytes of # elements overflows", data.count};
  if (bytes != 0 && data.data == nullptr) return {"a buffer of # elements is a null pointer", data.count};
  return {};
}

// The bytes from the start of `in` to the start of `out`. It wraps round if `out` comes first.
inline std::uint64_t distance(buffer_view in, buffer_view out) {
  return reinterpret_cast<std::uintptr_t>(out.data) - reinterpret_cast<std::uintptr_t>(in.data);
}

inline bool overlap(buffer_view a, buffer_view b) {
  return a.count != 0 && b.count != 0 &&
         (distance(a, b) < a.count * a.element_size || distance(b, a) < b.count * b.element_size);
}

// Checks an input and an output that must be equally long, and either separate or the same buffer.
[[gnu::always_inline]] inline arg_error find_arg_error(buffer_view in, buffer_view out) {
  if (in.count != out.count) return {"the input has # elements but the output has #", in.count, out.count};
  if (const arg_error found = find_arg_error(in)) return found;
  if (const arg_error found = find_arg_error(out)) return found;
  return in.data != out.data && overlap(in, out) ? partial_overlap : arg_error{};
}

}  // namespace rondo::detail
