// An accumulator without its types: the buffers that hold its subtrees, and the folds that add a part to them.
//
// It works like a binary counter. A new part is folded with the last subtree for as long as the two are siblings:
//
//   (0 1 2 3) (4 5) 6   + 7   ->   (0 1 2 3 4 5 6 7)
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <rondo/core/arg_error.hpp>
#include <rondo/core/call_header.hpp>
#include <rondo/core/error.hpp>
#include <rondo/schedule/part_tree.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class part_stack {
 public:
  [[nodiscard]] const held_parts& held() const { return held_; }

  // The GPU that holds the subtrees, or nothing for host memory.
  [[nodiscard]] std::optional<int> gpu() const { return gpu_; }

  // The first subtree's buffer, with the length and the type of the parts. There must be one.
  [[nodiscard]] buffer_view shape() const { return {held_.subtrees[0].get(), count_, type_, element_size_}; }

  void reset(std::uint64_t first, std::uint64_t total) {
    if (total == 0 || total > max_accumulated_parts)
      fail(errc::invalid_argument, "an accumulator takes a total of 1 to ", max_accumulated_parts, " parts, not ",
           static_cast<std::int64_t>(total));
    if (first > total)
      fail(errc::invalid_argument, "an accumulator's first part is ", static_cast<std::int64_t>(first),
           ", but must be from 0 to its total of ", total);
    while (!trees_.empty()) release_last();
    held_.range = {first, 0};
    held_.total = total;
  }

  // Throws unless `part` may come next. `add` needs that.
  void check(buffer_view part, const reducer& sum) const {
    if (const arg_error found = find_arg_error(part)) refuse(explain(found));
    if (sum.kernel == nullptr) refuse("its elements are not numbers");
    if (held_.range.end() >= held_.total) refuse(text("there are only ", held_.total, " in all, numbered from 0"));
    if (!trees_.empty() && (part.count != count_ || part.type != type_))
      refuse(text("it has ", part.count, " ", to_string(part.type, part.element_size), ", but earlier parts have ",
                  count_, " ", to_string(type_, element_size_)));
    if (const arg_error found = find_arg_error({part.data, part.count, part.type, sum.partial_size}))
      refuse(explain(found));
  }

  // `allocate(bytes)` gives memory where the part lies, and `fold(task)` runs the sum's kernel there.
  void add(buffer_view part, std::size_t partial_size, std::optional<int> gpu, auto allocate, auto fold) {
    if (!trees_.empty() && gpu != gpu_) refuse(text("it is ", place(gpu), ", but earlier parts are ", place(gpu_)));
    const std::size_t bytes = std::max<std::size_t>(part.count * partial_size, 1);
    if (bytes != buffer_bytes_ || gpu != gpu_) spare_.clear();
    buffer_bytes_ = bytes;
    gpu_ = gpu;
    count_ = part.count;
    type_ = part.type;
    element_size_ = part.element_size;
    if (!gpu) leave_shared_buffers(allocate);

    const subtree leaf{static_cast<int>(held_.range.end()), 1};
    const auto total = static_cast<int>(held_.total);
    if (!trees_.empty() && are_siblings(trees_.back(), leaf, total)) {
      fold_into(trees_.size() - 1, {part.bytes()}, leaf, fold);
    } else {
      push(leaf, allocate);
      const operand source{part.bytes()};
      fold(fold_task{.sources = {&source, 1}, .out = held_.subtrees.back().get(), .count = count_, .partial = true});
    }
    while (trees_.size() > 1 && are_siblings(trees_[trees_.size() - 2], trees_.back(), total)) {
      fold_into(trees_.size() - 2, {held_.subtrees.back().get(), true}, trees_.back(), fold);
      release_last();
    }
    ++held_.range.count;
  }

 private:
  static std::string place(std::optional<int> gpu) { return gpu ? text("on GPU ", *gpu) : "in host memory"; }

  [[noreturn]] void refuse(const std::string& reason) const {
    fail(errc::invalid_argument, "an accumulator refused part ", held_.range.end(), ": ", reason);
  }

  // An async call or a batch shares the buffers that it has yet to read. On a GPU, the stream orders such reads.
  void leave_shared_buffers(auto allocate) {
    const auto is_shared = [](const std::shared_ptr<std::byte>& buffer) { return buffer.use_count() > 1; };
    std::erase_if(spare_, is_shared);
    for (std::shared_ptr<std::byte>& buffer : held_.subtrees) {
      if (!is_shared(buffer)) continue;
      std::shared_ptr<std::byte> copy = allocate(buffer_bytes_);
      std::copy_n(buffer.get(), buffer_bytes_, copy.get());
      buffer = std::move(copy);
    }
  }

  // All that can run out of memory comes first, so that the accumulator is then unchanged.
  void push(subtree leaf, auto allocate) {
    trees_.reserve(trees_.size() + 1);
    held_.subtrees.reserve(trees_.size() + 1);
    spare_.reserve(trees_.size() + 1);
    if (spare_.empty()) spare_.push_back(allocate(buffer_bytes_));
    held_.subtrees.push_back(std::move(spare_.back()));
    spare_.pop_back();
    trees_.push_back(leaf);
  }

  void fold_into(std::size_t index, operand right, subtree right_tree, auto fold) {
    std::byte* const left = held_.subtrees[index].get();
    const std::array sources{operand{left, true}, right};
    fold(fold_task{.sources = sources, .out = left, .count = count_, .partial = true});
    trees_[index] = parent_of(trees_[index], right_tree);
  }

  void release_last() {
    spare_.push_back(std::move(held_.subtrees.back()));
    held_.subtrees.pop_back();
    trees_.pop_back();
  }

  held_parts held_;
  std::vector<subtree> trees_;                     // what each of `held_.subtrees` stands for
  std::vector<std::shared_ptr<std::byte>> spare_;  // kept so that the next step allocates nothing

  // Of the parts, and of every buffer.
  std::uint64_t count_ = 0, element_size_ = 0;
  datatype type_ = datatype::opaque;
  std::size_t buffer_bytes_ = 0;
  std::optional<int> gpu_;
};

}  // namespace rondo::detail
