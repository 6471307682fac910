// What may be passed as a buffer, and how a call sees it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <rondo/core/compound_elements.hpp>
#include <rondo/core/element.hpp>
#include <rondo/core/fingerprint.hpp>
#include <rondo/core/packed_buffer.hpp>
#include <rondo/core/resize_to_fit.hpp>
#include <type_traits>

namespace rondo {

template <class Range>
concept buffer = std::ranges::contiguous_range<Range> && std::ranges::sized_range<Range>;

namespace detail {

// A buffer whose element type is known only at run time.
struct buffer_view {
  const void* data = nullptr;
  std::uint64_t count = 0;
  datatype type = datatype::opaque;
  std::uint64_t element_size = 0;
  fingerprint layout{};  // describes the members of an element that is no number

  [[nodiscard]] std::byte* bytes() const { return static_cast<std::byte*>(const_cast<void*>(data)); }
};

template <class T>
inline constexpr bool is_read_only = false;

// These concepts take an argument's type as a forwarding reference deduces it.

// The spans of rondo::dynamic.
template <class Arg>
concept dynamic_buffer = std::derived_from<std::remove_cvref_t<Arg>, buffer_view>;

template <class Arg>
concept any_buffer = buffer<Arg> || dynamic_buffer<Arg>;

// Its elements may or may not be adjacent.
template <class Arg>
concept strided_buffer = is_strided<std::remove_cvref_t<Arg>> || dense_matrix<std::remove_cvref_t<Arg>>;

// A number, a struct or an operator. As a buffer, it is one element.
template <class Arg>
concept single_value = !std::ranges::range<Arg> && !dynamic_buffer<Arg> && !strided_buffer<Arg> &&
                       !matrix_expression<std::remove_cvref_t<Arg>> && !is_resize_to_fit<std::remove_cvref_t<Arg>>;

template <class Arg>
concept typed_buffer = buffer<Arg> || strided_buffer<Arg> || single_value<Arg>;

template <class T>
concept count_list = std::ranges::input_range<T> && std::integral<std::ranges::range_value_t<T>>;

// Null for what is no buffer.
template <class Arg>
auto* first_element(Arg& given) {
  if constexpr (is_strided<std::remove_cv_t<Arg>>) {
    return given.first;
  } else if constexpr (strided_buffer<Arg>) {
    return given.data();
  } else if constexpr (buffer<Arg&>) {
    return std::ranges::data(given);
  } else if constexpr (single_value<Arg&>) {
    return std::addressof(given);
  } else {
    return static_cast<std::byte*>(nullptr);
  }
}

template <class Arg>
using qualified_element = std::remove_pointer_t<decltype(first_element(std::declval<Arg&>()))>;

template <class Arg>
using element_in = std::remove_cv_t<qualified_element<Arg>>;

template <class Element>
buffer_view view_of_elements(const Element* first, std::uint64_t count) {
  buffer_view typed{first, count, datatype_of<Element>, sizeof(Element)};
  if constexpr (datatype_of<Element> == datatype::opaque) typed.layout = layout_of<Element>;
  return typed;
}

// A matrix is taken in its own storage order.
template <strided_buffer Arg>
stride_layout strides_of(const Arg& given) {
  if constexpr (is_strided<Arg>) {
    return {given.axes, sizeof(element_in<Arg>)};
  } else {
    const axis outer{given.outerSize(), given.outerStride()};
    return {{outer, {given.innerSize(), given.innerStride()}, {1, 1}}, sizeof(element_in<Arg>)};
  }
}

// Of a strided buffer, it gives the first element and the number of all.
template <class Arg>
buffer_view view_of(Arg&& given) {
  if constexpr (dynamic_buffer<Arg>) {
    return given;
  } else if constexpr (strided_buffer<Arg>) {
    return view_of_elements<element_in<Arg>>(first_element(given), strides_of(given).count);
  } else if constexpr (buffer<Arg>) {
    return view_of_elements<element_in<Arg>>(first_element(given),
                                             static_cast<std::uint64_t>(std::ranges::size(given)));
  } else {
    return view_of_elements<element_in<Arg>>(first_element(given), 1);
  }
}

// A buffer as the engine takes it: contiguous, if need be through a packed copy.
template <class Arg>
struct contiguous_form {
  explicit contiguous_form(Arg& given) : view{view_of(given)} {}
  static constexpr const packed_buffer* packed() { return nullptr; }

  buffer_view view;
};

template <strided_buffer Arg>
struct contiguous_form<Arg> {
  explicit contiguous_form(Arg& given) : view{view_of(given)} {
    const stride_layout layout = strides_of(given);
    if (!layout.needs_packing() || view.data == nullptr) return;
    copy = std::make_shared<packed_buffer>(view.data, layout);
    view.data = copy->data();
  }
  [[nodiscard]] const packed_buffer* packed() const { return copy.get(); }

  buffer_view view;
  std::shared_ptr<const packed_buffer> copy;
};

}  // namespace detail
}  // namespace rondo
