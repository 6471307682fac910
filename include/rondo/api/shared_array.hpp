// The buffer that a communicator's `allocate` returns.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

namespace rondo {
namespace detail {
struct array_access;
}  // namespace detail

// An owning contiguous range that starts as zeros. Destroying it is local, also after its communicator is gone.
template <class T>
class shared_array {
 public:
  using value_type = T;

  shared_array() = default;
  shared_array(shared_array&& other) noexcept
      : memory_{std::move(other.memory_)}, size_{std::exchange(other.size_, 0)} {}
  shared_array& operator=(shared_array other) noexcept {
    std::swap(memory_, other.memory_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~shared_array() = default;

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] T* data() noexcept { return reinterpret_cast<T*>(memory_.get()); }
  [[nodiscard]] const T* data() const noexcept { return reinterpret_cast<const T*>(memory_.get()); }
  [[nodiscard]] T* begin() noexcept { return data(); }
  [[nodiscard]] const T* begin() const noexcept { return data(); }
  [[nodiscard]] T* end() noexcept { return data() + size_; }
  [[nodiscard]] const T* end() const noexcept { return data() + size_; }
  T& operator[](std::size_t index) noexcept { return data()[index]; }
  const T& operator[](std::size_t index) const noexcept { return data()[index]; }

 private:
  friend detail::array_access;

  shared_array(std::shared_ptr<std::byte> memory, std::size_t size) : memory_{std::move(memory)}, size_{size} {}

  std::shared_ptr<std::byte> memory_;
  std::size_t size_ = 0;
};

struct detail::array_access {
  template <class T>
  static shared_array<T> make(std::shared_ptr<std::byte> memory, std::size_t size) {
    return {std::move(memory), size};
  }
};

}  // namespace rondo
