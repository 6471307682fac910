// A queue whose entries are contiguous. Unlike std::deque, it allocates nothing while it is empty or in steady use.
#pragma once

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail {

template <class T>
class fifo {
 public:
  [[nodiscard]] bool empty() const { return items_.empty(); }
  [[nodiscard]] std::span<T> items() { return std::span{items_}.subspan(first_); }

  void push(T item) { items_.push_back(std::move(item)); }

  // The rest moves up only when it is no longer than what has gone, so an entry costs constant time on average.
  void pop(std::size_t count) {
    first_ += count;
    if (2 * first_ >= items_.size()) compact();
  }

  std::size_t erase_if(auto is_meant) {
    compact();
    return std::erase_if(items_, is_meant);
  }

  void clear() { pop(items().size()); }

 private:
  void compact() {
    items_.erase(items_.begin(), items_.begin() + static_cast<std::ptrdiff_t>(std::exchange(first_, 0)));
  }

  std::vector<T> items_;
  std::size_t first_ = 0;
};

}  // namespace rondo::detail
