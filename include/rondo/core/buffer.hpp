// What may be passed as a buffer.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <rondo/core/element.hpp>
#include <rondo/core/fingerprint.hpp>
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

// The spans of rondo::dynamic.
template <class T>
concept dynamic_buffer = std::derived_from<std::remove_cvref_t<T>, buffer_view>;

template <class T>
inline constexpr bool is_read_only = false;

template <class T>
concept any_buffer = buffer<T> || dynamic_buffer<T>;

template <class T>
concept not_a_range = !std::ranges::range<T> && !dynamic_buffer<T>;

template <class T>
concept count_list = std::ranges::input_range<T> && std::integral<std::ranges::range_value_t<T>>;

template <class T>
constexpr void require_movable_bytes() {
  static_assert(std::is_trivially_copyable_v<T>, "rondo: elements must be trivially copyable");
  static_assert(!std::is_pointer_v<T> && !std::ranges::enable_view<T>,
                "rondo: a pointer or view means nothing on another rank; pass std::span{pointer, count}");
}

template <class Input, bool Deferred>
constexpr void require_input() {
  if constexpr (buffer<Input>) {
    static_assert(!Deferred || std::ranges::borrowed_range<Input>,
                  "rondo: a buffer of an async, batched or planned call cannot be an owning temporary");
    require_movable_bytes<std::ranges::range_value_t<Input>>();
  }
}

template <class Output>
constexpr void require_output() {
  if constexpr (buffer<Output>) {
    static_assert(!std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<Output>>>,
                  "rondo: an output buffer cannot be const");
    static_assert(std::ranges::borrowed_range<Output>, "rondo: an output buffer cannot be an owning temporary");
    require_movable_bytes<std::ranges::range_value_t<Output>>();
  } else {
    static_assert(!is_read_only<std::remove_cvref_t<Output>>, "rondo: an output buffer cannot be const");
  }
}

template <class Input, class Output>
constexpr void require_same_elements() {
  if constexpr (buffer<Input> && buffer<Output>)
    static_assert(std::same_as<std::ranges::range_value_t<Input>, std::ranges::range_value_t<Output>>,
                  "rondo: input and output must have the same element type");
}

template <any_buffer Buffer>
buffer_view view_of(Buffer&& data) {
  if constexpr (buffer<Buffer>) {
    using element = std::ranges::range_value_t<Buffer>;
    buffer_view typed{std::ranges::data(data), static_cast<std::uint64_t>(std::ranges::size(data)),
                      datatype_of<element>, sizeof(element)};
    if constexpr (datatype_of<element> == datatype::opaque) typed.layout = layout_of<element>;
    return typed;
  } else {
    return data;
  }
}

}  // namespace detail
}  // namespace rondo
