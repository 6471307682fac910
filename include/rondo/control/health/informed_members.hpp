// The members of a communicator that are known to have heard of its failure. While they collect reports,
// neighbours send each other this set whenever it grows.
//
// A rank forwards a report before it sends the set, and links keep their order. A member that has heard of a failure
// makes only reports with later timestamps. So a rank whose set is complete has the earliest report that there will be.
#pragma once

#include <cstddef>
#include <rondo/wire/codec.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace rondo::detail {

class informed_members {
 public:
  explicit informed_members(int size) : bits_((static_cast<std::size_t>(size) + 7) / 8, '\0') {}

  [[nodiscard]] const std::string& bits() const { return bits_; }
  [[nodiscard]] bool has(int member) const { return (bits_[byte_of(member)] & bit_of(member)) != 0; }

  void add(int member) { set(byte_of(member), bit_of(member)); }

  void merge(std::string_view other) {
    if (other.size() != bits_.size()) wire::reader::malformed();
    for (std::size_t i = 0; i < other.size(); ++i) set(i, other[i]);
  }

  // Whether the set has grown since the last time.
  bool take_change() { return std::exchange(changed_, false); }

 private:
  static std::size_t byte_of(int member) { return static_cast<std::size_t>(member / 8); }
  static char bit_of(int member) { return static_cast<char>(1 << (member % 8)); }

  void set(std::size_t index, char more) {
    const auto merged = static_cast<char>(bits_[index] | more);
    changed_ |= std::exchange(bits_[index], merged) != merged;
  }

  std::string bits_;
  bool changed_ = false;
};

}  // namespace rondo::detail
