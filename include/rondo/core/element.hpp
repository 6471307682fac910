// The element types that the built-in operators know.
#pragma once

#include <array>
#include <bit>
#include <complex>
#include <concepts>
#include <cstdint>
#include <rondo/core/float8.hpp>
#include <string_view>
#include <tuple>
#include <type_traits>

namespace rondo {

// `type` is the element that T is reduced as. Specialise this for another spelling with the same representation:
//   template <> struct rondo::element_traits<my_half> { using type = rondo::float16; };
template <class T>
struct element_traits {
  using type = T;
};

namespace detail {

// In the order of `datatype`.
using element_types = std::tuple<std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t, std::uint16_t,
                                 std::uint32_t, std::uint64_t, float16, bfloat16, float, double, std::complex<float>,
                                 std::complex<double>, float8_e4m3, float8_e5m2>;

// clang-format off
enum class datatype : std::uint8_t {
  int8, int16, int32, int64, uint8, uint16, uint32, uint64,
  float16, bfloat16, float32, float64, complex64, complex128, float8_e4m3, float8_e5m2,
  opaque  // known only by its size
};

inline constexpr std::array<std::string_view, 17> datatype_names{
  "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
  "float16", "bfloat16", "float32", "float64", "complex64", "complex128", "float8_e4m3", "float8_e5m2",
  "opaque"};
// clang-format on

template <std::size_t Bytes, bool Signed>
using integer_of = std::tuple_element_t<std::size_t{std::countr_zero(Bytes)} + (Signed ? 0 : 4), element_types>;

}  // namespace detail

template <std::integral T>
  requires(sizeof(T) <= 8 && !std::same_as<T, bool>)
struct element_traits<T> {
  using type = detail::integer_of<sizeof(T), std::is_signed_v<T>>;
};

#if defined(__FLT16_MANT_DIG__) && (defined(__clang__) || defined(__x86_64__) || __GNUC__ >= 13)
template <>
struct element_traits<_Float16> {
  using type = float16;
};
#endif

namespace detail {

template <class T>
using element_of = typename element_traits<std::remove_cv_t<T>>::type;

template <class Element, class... Known>
constexpr datatype find_datatype(std::tuple<Known...>* /*list*/) {
  std::uint8_t index = 0;
  std::ignore = ((std::same_as<Element, Known> || (++index, false)) || ...);
  return static_cast<datatype>(index);
}

template <class T>
inline constexpr datatype datatype_of = find_datatype<element_of<T>>(static_cast<element_types*>(nullptr));

constexpr bool is_integer(datatype type) { return type <= datatype::uint64; }
constexpr bool is_complex(datatype type) { return type == datatype::complex64 || type == datatype::complex128; }

}  // namespace detail
}  // namespace rondo
