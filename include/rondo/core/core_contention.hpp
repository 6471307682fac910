// Ranks that compete for the cores of one machine, counted by their CPU affinity masks.
#pragma once

#include <algorithm>
#include <bit>
#include <string>
#include <string_view>

namespace rondo::detail {

inline bool masks_overlap(std::string_view one, std::string_view other) {
  for (std::size_t i = 0; i < std::min(one.size(), other.size()); ++i)
    if ((one[i] & other[i]) != 0) return true;
  return false;
}

class core_contention {
 public:
  void add_rank(std::string_view mask) {
    ++ranks_;
    shared_.resize(std::max(shared_.size(), mask.size()));
    for (std::size_t i = 0; i < mask.size(); ++i) shared_[i] = static_cast<char>(shared_[i] | mask[i]);
  }

  [[nodiscard]] int ranks() const { return ranks_; }

  // Those that the ranks have between them.
  [[nodiscard]] int cores() const {
    int count = 0;
    for (const char bits : shared_) count += std::popcount(static_cast<unsigned char>(bits));
    return count;
  }

  [[nodiscard]] bool oversubscribed() const { return ranks() > cores(); }

 private:
  int ranks_ = 0;
  std::string shared_;
};

}  // namespace rondo::detail
