// An allocator whose memory the other ranks of the host read in place.
#pragma once

#include <cstddef>
#include <limits>
#include <new>
#include <rondo/api/entry_points.hpp>
#include <type_traits>

namespace rondo {

// Allocating and freeing are local, need no communicator, and may happen on any thread.
template <class T>
class allocator {
 public:
  using value_type = T;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  allocator() = default;

  template <class Other>
  allocator(const allocator<Other>& other) noexcept : heap_{other.heap_} {}  // NOLINT(*-explicit-*)

  [[nodiscard]] T* allocate(std::size_t count) const {
    if (count > std::numeric_limits<std::size_t>::max() / sizeof(T)) throw std::bad_array_new_length{};
    void* const memory = detail::entry::heap_allocate(*heap_, count * sizeof(T), alignof(T), false);
    if (memory == nullptr) throw std::bad_alloc{};
    return static_cast<T*>(memory);
  }

  void deallocate(T* memory, std::size_t /*count*/) const noexcept { detail::entry::heap_free(*heap_, memory); }

  template <class Other>
  bool operator==(const allocator<Other>& other) const noexcept {
    return heap_ == other.heap_;
  }

 private:
  template <class>
  friend class allocator;

  // A shared library may have its own copy of rondo, and so its own heap, and may pass a container to the program.
  detail::os::shared_heap* heap_ = &detail::entry::own_heap();
};

// The same memory for a binding, as malloc, calloc and free give it. The first two return null if there is none.
// What they cannot share, such as a short block, they take from malloc.
[[nodiscard]] inline void* shared_malloc(std::size_t bytes) noexcept {
  return detail::entry::heap_allocate(detail::entry::own_heap(), bytes, 1, false);
}
[[nodiscard]] inline void* shared_calloc(std::size_t bytes) noexcept {
  return detail::entry::heap_allocate(detail::entry::own_heap(), bytes, 1, true);
}
inline void shared_free(void* memory) noexcept { detail::entry::heap_free(detail::entry::own_heap(), memory); }

// The usable length of that memory, if other ranks can read it in place. It is zero for any other address.
[[nodiscard]] inline std::size_t shared_size(const void* memory) noexcept {
  return detail::entry::heap_block_size(detail::entry::own_heap(), memory);
}

}  // namespace rondo
