// Compile-time fingerprints of user-defined element types and reduction operators. Ranks compare them to detect that
// they passed different structs of the same size, or different operators, to one call.
//
// Type names cannot be used, because a correct program may pass a different lambda or struct on each rank. So a struct
// is identified by the kinds of its members, and an operator by its results on a few samples. Either part may be
// unknown, as for a function pointer or a buffer from C, and an unknown part matches anything.
#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <rondo/core/compound_elements.hpp>
#include <type_traits>
#include <utility>

namespace rondo::detail {

struct fingerprint {
  static constexpr int part_bits = 10, bits = 2 * part_bits;
  static constexpr std::uint32_t part_mask = (1U << part_bits) - 1;

  std::uint32_t value = 0;  // the layout in the low bits and the operator above it; a part that is 0 is unknown

  [[nodiscard]] constexpr bool matches(fingerprint other) const {
    const auto agree = [&](std::uint32_t mask) {
      return (value & mask) == 0 || (other.value & mask) == 0 || ((value ^ other.value) & mask) == 0;
    };
    return agree(part_mask) && agree(part_mask << part_bits);
  }

  // Reduces a hash to a part, which is never 0.
  static constexpr std::uint32_t part_of(std::uint64_t digest) {
    return static_cast<std::uint32_t>(digest % part_mask) + 1;
  }
};

constexpr std::uint64_t add_to_digest(std::uint64_t digest, std::uint64_t word) {
  digest = (digest + word + 1) * 0x9e3779b97f4a7c15;
  return digest ^ (digest >> 29);
}

// One-byte members other than bool count as unknown, because they may be raw storage or explicit padding. A long
// double has 16 bytes on both x86-64 and AArch64, in two different formats.
// clang-format off
enum class member_kind : std::uint8_t { unknown, boolean, int16, int32, int64, float32, float64, any, float80, float128 };
// clang-format on

template <class T>
constexpr member_kind kind_of_member() {
  if (std::same_as<T, bool>) return member_kind::boolean;
  if (std::same_as<T, float>) return member_kind::float32;
  if (std::same_as<T, double>) return member_kind::float64;
  if (std::same_as<T, long double>)
    return std::numeric_limits<long double>::digits == 64 ? member_kind::float80 : member_kind::float128;
  if constexpr (std::integral<T> || std::is_enum_v<T>) {
    if (sizeof(T) == 2) return member_kind::int16;
    if (sizeof(T) == 4) return member_kind::int32;
    if (sizeof(T) == 8) return member_kind::int64;
  }
  return member_kind::unknown;
}

// Converts only to a member of this kind, so an aggregate can be initialised from a list of probes only if its members
// match. Brace elision carries the list into nested structs and arrays.
template <member_kind Kind>
struct member_probe {
  template <class Member>
    requires(Kind == member_kind::any || kind_of_member<Member>() == Kind)
  operator Member() const;  // NOLINT(*-explicit-*)
};

template <class T, member_kind... Kinds>
concept starts_with_members = requires { T{member_probe<Kinds>{}...}; };

// The kind of the member that follows those `Seen`. It is unknown unless exactly one kind fits.
template <class T, member_kind... Seen>
constexpr member_kind kind_of_next_member() {
  using enum member_kind;
  const std::array fits{starts_with_members<T, Seen..., boolean>, starts_with_members<T, Seen..., int16>,
                        starts_with_members<T, Seen..., int32>,   starts_with_members<T, Seen..., int64>,
                        starts_with_members<T, Seen..., float32>, starts_with_members<T, Seen..., float64>};
  member_kind found = unknown;
  for (std::size_t i = 0; i < fits.size(); ++i) {
    if (fits[i] && found != unknown) return unknown;
    if (fits[i]) found = static_cast<member_kind>(i + 1);
  }
  return found;
}

constexpr std::uint32_t layout_part(std::initializer_list<member_kind> members) {
  std::uint64_t digest = 0;
  for (const member_kind kind : members) {
    if (kind == member_kind::unknown) return 0;
    digest = add_to_digest(digest, static_cast<std::uint64_t>(kind));
  }
  return members.size() == 0 ? 0 : fingerprint::part_of(digest);
}

template <class T, member_kind... Seen>
constexpr std::uint32_t layout_of_members() {
  constexpr std::size_t max_members = 8;  // later members are ignored, since each costs compile time
  if constexpr (sizeof...(Seen) == max_members || !starts_with_members<T, Seen..., member_kind::any>) {
    return layout_part({Seen...});
  } else if constexpr (constexpr member_kind next = kind_of_next_member<T, Seen...>(); next != member_kind::unknown) {
    return layout_of_members<T, Seen..., next>();
  } else {
    return 0;
  }
}

template <class T>
inline constexpr fingerprint layout_of = [] {
  if constexpr (std::is_aggregate_v<T> && !std::is_union_v<T>) {
    return fingerprint{layout_of_members<T>()};
  } else if constexpr (fixed_array<T>) {
    return fingerprint{layout_of_members<std::array<array_element<T>, array_traits<T>::length>>()};
  } else if constexpr (is_pair<T>) {
    return fingerprint{
        layout_part({kind_of_member<typename T::first_type>(), kind_of_member<typename T::second_type>()})};
  } else {
    return fingerprint{layout_part({kind_of_member<T>()})};
  }
}();

// A sample operand. In a struct, each 32-bit word is an ordinary value whether it is read as an integer or as part of a
// floating-point number.
template <class T>
constexpr T sample_of(unsigned number) {
  if constexpr (std::same_as<T, bool>) {
    return number > 3;
  } else if constexpr (std::is_arithmetic_v<T>) {
    return static_cast<T>(number);
  } else {
    std::array<unsigned char, sizeof(T)> bytes{};
    const std::array<unsigned, 4> word{number, 0, number << 4, 0x3e};
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<unsigned char>(word[i % word.size()]);
    return std::bit_cast<T>(bytes);
  }
}

// This runs only at compile time, so an operator that has side effects or fails on the samples just counts as unknown.
template <class T, class Op>
constexpr std::uint32_t operator_part() {
  const Op op{};
  std::uint64_t digest = 0;
  for (const std::array<unsigned, 2> pair : {std::array{5U, 3U}, std::array{2U, 7U}, std::array{6U, 6U}}) {
    const T left = sample_of<T>(pair[0]);
    const T right = sample_of<T>(pair[1]);
    for (const unsigned char byte :
         std::bit_cast<std::array<unsigned char, sizeof(T)>>(static_cast<T>(op(left, right))))
      digest = add_to_digest(digest, byte);
  }
  return fingerprint::part_of(digest);
}

template <class T, class Op>
concept evaluates_at_compile_time =
    sizeof(T) <= 256 && std::is_trivially_copyable_v<T> && !std::is_array_v<T> && std::is_empty_v<Op> &&
    std::default_initializable<Op> && std::is_invocable_r_v<T, const Op&, const T&, const T&> &&
    requires { typename std::integral_constant<std::uint32_t, operator_part<T, Op>()>; };

// The fingerprint of a reduction of T by the callable Op.
template <class T, class Op>
inline constexpr fingerprint fingerprint_of = [] {
  if constexpr (evaluates_at_compile_time<T, Op>) {
    return fingerprint{layout_of<T>.value | (operator_part<T, Op>() << fingerprint::part_bits)};
  } else {
    return layout_of<T>;
  }
}();

}  // namespace rondo::detail
