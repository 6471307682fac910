// The mistakes with buffers that fail to compile. Each gives one error, whose line says what to write.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <iterator>
#include <ranges>
#include <rondo/core/buffer.hpp>
#include <type_traits>

namespace rondo::detail {

// clang-format off
enum class misuse : std::uint8_t {
  none, address, not_bytes, expression, bit_vector, not_contiguous, misplaced_resize, not_resizable,
  const_output, temporary_output, temporary_input, host_only, mixed_elements, mixed_orders, must_block, root_first,
  no_first_value, unknown_shape, host_compression,
};
// clang-format on

// `Types` are those at fault, for the compiler to show.
template <misuse Found, class... Types>
constexpr void refuse_misuse() {
  using enum misuse;
  static_assert(Found != address,
                "rondo: a pointer or view means nothing on another rank; pass std::span{pointer, count}");
  static_assert(
      Found != not_bytes,
      "rondo: elements must be trivially copyable; use a plain struct, or join strings and containers into one");
  static_assert(Found != expression, "rondo: an Eigen expression has no memory; assign it to a dense matrix first");
  static_assert(Found != bit_vector, "rondo: std::vector<bool> holds no array of bool; use std::vector<std::uint8_t>");
  static_assert(Found != not_contiguous,
                "rondo: a buffer must be contiguous; copy it into a std::vector, or pass rondo::strided");
  static_assert(Found != misplaced_resize,
                "rondo: resize_to_fit is for a blocking broadcast, recv or scatterv; elsewhere pass the container");
  static_assert(Found != not_resizable, "rondo: resize_to_fit takes a contiguous container that has resize(length)");
  static_assert(Found != const_output, "rondo: an output buffer cannot be const");
  static_assert(Found != temporary_output,
                "rondo: an output buffer cannot be an owning temporary; put it in a variable first");
  static_assert(Found != temporary_input,
                "rondo: a buffer of an async, batched or planned call cannot be an owning temporary; put it in a "
                "variable first");
  static_assert(Found != host_only,
                "rondo: this form is for host memory; on a GPU, pass spans of its memory and all the counts");
  static_assert(Found != mixed_elements, "rondo: input and output must have the same element type");
  static_assert(Found != mixed_orders, "rondo: input and output must be both row-major or both column-major");
  static_assert(Found != must_block,
                "rondo: a call that returns a value must block; after async, on, batch or plan, pass buffers of the "
                "right length, such as std::span{&x, 1}, and all the counts");
  static_assert(Found != root_first, "rondo: the root comes before the operator, as in reduce(in, out, root, op)");
  static_assert(Found != no_first_value,
                "rondo: with this operator, say what rank 0 gets: exscan(value, op, on_rank_0)");
  static_assert(Found != unknown_shape,
                "rondo: a message has no shape; make the output first, and call recv(output, from)");
  static_assert(Found != host_compression, "rondo: only calls on host memory can be compressed");
}

// The first of these that is a mistake.
constexpr misuse first_misuse(std::same_as<misuse> auto... found) {
  for (const misuse each : {found...})
    if (each != misuse::none) return each;
  return misuse::none;
}

constexpr misuse misuse_if(bool holds, misuse which) { return holds ? which : misuse::none; }

template <class T>
concept is_address = std::is_pointer_v<T> || std::ranges::enable_view<T> || std::input_iterator<T> ||
                     !std::same_as<std::unwrap_reference_t<T>, T>;

template <class T>
constexpr misuse misuse_of_element() {
  if constexpr (is_pair<T>) {
    return first_misuse(misuse_of_element<typename T::first_type>(), misuse_of_element<typename T::second_type>());
  } else {
    return first_misuse(misuse_if(is_address<T>, misuse::address), misuse_if(!copies_as_bytes<T>(), misuse::not_bytes));
  }
}

template <class Arg>
constexpr misuse misuse_of_buffer() {
  using type = std::remove_cvref_t<Arg>;
  if constexpr (dynamic_buffer<Arg>) {
    return misuse::none;
  } else if constexpr (typed_buffer<Arg>) {
    return misuse_of_element<element_in<Arg>>();
  } else if constexpr (is_resize_to_fit<type>) {
    return misuse::misplaced_resize;
  } else if constexpr (matrix_expression<type>) {
    return misuse::expression;
  } else {
    return requires(type& bits) { bits.flip(); } ? misuse::bit_vector : misuse::not_contiguous;
  }
}

// Whether its elements end with the call's statement.
template <class Arg>
concept owning_temporary =
    !std::is_lvalue_reference_v<Arg> && !dynamic_buffer<Arg> &&
    (strided_buffer<Arg> ? owning_matrix<std::remove_cvref_t<Arg>> : !std::ranges::borrowed_range<Arg>);

// `Deferred` says that the call returns before it has run.
template <class Arg, bool Deferred>
constexpr misuse misuse_of_input() {
  return first_misuse(misuse_of_buffer<Arg>(), misuse_if(Deferred && owning_temporary<Arg>, misuse::temporary_input));
}

template <class Arg>
constexpr misuse misuse_of_output() {
  constexpr bool is_const = std::is_const_v<qualified_element<Arg>> || is_read_only<std::remove_cvref_t<Arg>>;
  return first_misuse(misuse_of_buffer<Arg>(), misuse_if(is_const, misuse::const_output),
                      misuse_if(owning_temporary<Arg>, misuse::temporary_output));
}

// A matrix travels in its storage order, so this would transpose it.
template <class In, class Out>
concept mixed_storage_orders = dense_matrix<In> && dense_matrix<Out> && In::IsVectorAtCompileTime == 0 &&
                               Out::IsVectorAtCompileTime == 0 && (In::IsRowMajor == 0) != (Out::IsRowMajor == 0);

template <class In, class Out>
constexpr misuse misuse_of_orders() {
  return misuse_if(mixed_storage_orders<std::remove_cvref_t<In>, std::remove_cvref_t<Out>>, misuse::mixed_orders);
}

template <class In, class Out>
constexpr misuse misuse_of_pair() {
  const bool differ = typed_buffer<In> && typed_buffer<Out> && !std::same_as<element_in<In>, element_in<Out>>;
  return first_misuse(misuse_if(differ, misuse::mixed_elements), misuse_of_orders<In, Out>());
}

template <class T>
constexpr void require_movable_bytes() {
  refuse_misuse<misuse_of_element<T>(), T>();
}

template <class Out>
constexpr void require_output() {
  refuse_misuse<misuse_of_output<Out>(), Out>();
}

template <class In, class Out>
constexpr void require_same_elements() {
  refuse_misuse<misuse_of_pair<In, Out>(), In, Out>();
}

}  // namespace rondo::detail
