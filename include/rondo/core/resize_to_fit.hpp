// Marks a container as an output that takes the length of what arrives.
#pragma once

#include <cstddef>

namespace rondo {

template <class Container>
struct [[nodiscard]] resize_to_fit {
  explicit resize_to_fit(Container& output) : container{output} {}

  Container& container;  // NOLINT(*-avoid-const-or-ref-data-members)
};

namespace detail {

template <class T>
inline constexpr bool is_resize_to_fit = false;
template <class Container>
inline constexpr bool is_resize_to_fit<resize_to_fit<Container>> = true;

}  // namespace detail
}  // namespace rondo
