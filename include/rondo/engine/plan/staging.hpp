// Running a collective on buffers that the host cannot touch, a slice at a time, through a ring in host memory.
//
//   the mover     in 0 | in 1 | out 0, in 2 | out 1, in 3 | out 2 | out 3
//   the engines        | run 0 | run 1      | run 2       | run 3 |
//
// A slice is the same call on some elements of the vector, or of every share, so it has the same bits. All ranks must
// cut alike. So where any rank has a GPU, the others stage too, with plain copies, unless one slice is enough.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <rondo/core/alignment.hpp>
#include <rondo/core/coll_args.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/engine/wait/wait_context.hpp>
#include <rondo/os/memory.hpp>
#include <span>
#include <vector>

namespace rondo::detail {

// Copies between a rank's buffers and a ring of its own, in order.
class copy_engine {
 public:
  static constexpr std::size_t slots = 2;

  // Of a slot's input, and as much again of its output.
  static constexpr std::size_t slot_bytes(int ranks) {
    return static_cast<std::size_t>(std::max(std::clamp(ranks, 64, 1024) * (64 << 10), ranks * 64));
  }
  static constexpr std::size_t ring_bytes(int ranks) { return 2 * slots * slot_bytes(ranks); }

  // At most two copies for each rank. Returns what to `await`.
  virtual std::uint64_t start(std::span<const copy_args> copies) = 0;
  virtual void await(std::uint64_t trip) = 0;
  virtual std::byte* ring() = 0;

 protected:
  ~copy_engine() = default;
};

class staging final : copy_engine {
 public:
  using engine = std::function<void(const coll_args&)>;

  explicit staging(const wait_context& waiter)
      : waiter_{waiter}, ranks_{static_cast<std::size_t>(waiter.comm.size)}, slot_{slot_bytes(waiter.comm.size)} {}

  // `far` is null for buffers in host memory.
  [[gnu::noinline]] void run(const coll_args& task, copy_engine* far, const engine& whole) {
    const auto [longest, length] = measure(task, whole);
    if (far == nullptr && (longest <= length || task.element_size > widest)) return whole(task);

    copy_engine& m = far != nullptr ? *far : *this;
    const std::size_t slices = std::max<std::size_t>(divide_up(longest, length), 1);
    const bool unchanged = (task.kind == collective::broadcast && task.in != nullptr) ||
                           (task.kind == collective::exscan && waiter_.comm.rank == 0);
    const auto slot = [&](std::size_t slice) { return m.ring() + (slice % slots * 2 * slot_); };
    std::array<std::uint64_t, slots> trips{};
    for (std::size_t next = 0; next < slices + slots; ++next) {
      copies_.clear();
      m.await(trips[next % slots]);
      if (const std::size_t slice = next - slots; next >= slots) {
        coll_args part = shape(task, slice * length, length);
        part.in = task.in != nullptr ? slot(slice) : nullptr;
        part.out = task.out == nullptr ? nullptr : slot(slice) + (unchanged ? 0 : slot_);
        whole(part);
        if (!unchanged) list_copies(task, false, slice * length, length, part.out);
      }
      if (next < slices) list_copies(task, true, next * length, length, slot(next));
      trips[next % slots] = m.start(copies_);
    }
    for (const std::uint64_t trip : trips) m.await(trip);
  }

  // The same slices, for an engine that reaches the buffers where they lie. `each` gets one and its first element.
  void run_unstaged(const coll_args& task, const engine& whole, auto each) {
    const auto [longest, length] = measure(task, whole);
    for (std::size_t first = 0; first == 0 || first < longest; first += length) each(shape(task, first, length), first);
  }

 private:
  static constexpr std::size_t widest = 16;  // of a GPU's elements

  // The elements of the longest share, and of a slice of it.
  [[nodiscard]] std::pair<std::size_t, std::size_t> measure(const coll_args& task, const engine& whole) const {
    const std::size_t rows = traits_of(task.kind).has_shares() ? ranks_ : 1;
    const std::size_t longest = task.pairwise() ? compare_shares(task, whole) : task.count;
    const std::size_t bytes = std::clamp(longest * task.element_size * rows / 4, slot_ / 8, slot_);
    return {longest, std::max<std::size_t>(bytes / rows / widest, 1) * widest / task.element_size};
  }

  // A slice's lengths, with the whole call's buffers.
  coll_args shape(const coll_args& task, std::size_t first, std::size_t length) {
    coll_args part = task;
    part.count = chunk{nullptr, task.count}.part(first, length, 0).count;
    if (task.in_starts != nullptr) part.in_starts = part.out_starts = cut(task.in_starts, first, length, in_starts_);
    if (task.pairwise()) part.out_starts = cut(task.out_starts, first, length, out_starts_);
    return part;
  }

  // In alltoallv only its two ranks know a share's length. Returns the longest of all.
  [[nodiscard]] std::size_t compare_shares(const coll_args& task, const engine& whole) const {
    std::vector<std::size_t> words(4 * ranks_, task.count);
    for (std::size_t peer = 0; peer < ranks_; ++peer) words[2 * peer] = task.input(static_cast<int>(peer)).count;
    std::size_t* const heard = &words[2 * ranks_];
    whole({.kind = collective::alltoall,
           .in = reinterpret_cast<const std::byte*>(words.data()),
           .out = reinterpret_cast<std::byte*>(heard),
           .count = 2 * sizeof(std::size_t)});
    std::size_t longest = 0;
    for (std::size_t peer = 0; peer < ranks_; ++peer) {
      if (const std::size_t expected = task.output(static_cast<int>(peer)).count; heard[2 * peer] != expected)
        waiter_.throw_count_mismatch(static_cast<int>(peer), heard[2 * peer], expected);
      longest = std::max(longest, heard[(2 * peer) + 1]);
    }
    return longest;
  }

  const std::size_t* cut(const std::size_t* starts, std::size_t first, std::size_t length,
                         std::vector<std::size_t>& room) const {
    room.assign(ranks_ + 1, 0);
    for (std::size_t r = 0; r < ranks_; ++r)
      room[r + 1] = room[r] + chunk{nullptr, starts[r + 1] - starts[r]}.part(first, length, 0).count;
    return room.data();
  }

  // A slice's shares lie packed in the slot.
  void list_copies(const coll_args& task, bool inward, std::size_t first, std::size_t length, std::byte* packed) {
    const bool holds_all = inward ? traits_of(task.kind).all_in : traits_of(task.kind).all_out;
    const int me = waiter_.comm.rank;
    for (int r = holds_all ? 0 : me; r < (holds_all ? waiter_.comm.size : me + 1); ++r) {
      const chunk p = (inward ? task.input(r) : task.output(r)).part(first, length, task.element_size);
      const std::size_t bytes = p.data != nullptr ? p.count * task.element_size : 0;
      if (bytes != 0) copies_.push_back({inward ? packed : p.data, inward ? p.data : packed, bytes});
      packed += bytes;
    }
  }

  std::uint64_t start(std::span<const copy_args> copies) override {
    for (const copy_args& c : copies) cpu::copy(c.to, c.from, c.bytes);
    return 0;
  }
  void await(std::uint64_t /*trip*/) override {}
  std::byte* ring() override { return (ring_ ? ring_ : ring_ = os::map_private(2 * slots * slot_)).get(); }

  const wait_context& waiter_;
  std::size_t ranks_, slot_;
  os::mapping ring_;
  std::vector<copy_args> copies_;
  std::vector<std::size_t> in_starts_, out_starts_;
};

}  // namespace rondo::detail
