// The proxy's side of a `work_fifo`. Work takes effect in the order in which it is listed here, and listing never
// waits.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <rondo/core/alignment.hpp>
#include <rondo/device/gpu/work_fifo.hpp>
#include <span>

namespace rondo::detail::gpu {

class work_queue {
 public:
  // The kernel serves the FIFO with that many blocks.
  work_queue(work_fifo& fifo, unsigned blocks) : fifo_{fifo}, blocks_{blocks} {}

  // Copies that do not depend on each other share an entry, and so run at the same time.
  void copy(const copy_args& what) {
    if (what.bytes == 0 || what.to == what.from) return;
    if (listed_.empty() || !can_join(listed_.back(), what)) add(work_entry::type::copy);
    work_entry& entry = listed_.back();
    entry.copies.at[entry.count++] = what;
  }

  void fold(const fold_args& what) {
    if (what.end != 0) add(work_entry::type::fold).fold = what;
  }

  void barrier(const barrier_args& what) { add(work_entry::type::barrier).barrier = what; }
  void exit() { add(work_entry::type::exit); }

  // For `has_done`: it stands for all that has been listed so far.
  [[nodiscard]] std::uint64_t ticket() const { return posted_ + listed_.size(); }

  // Posts as much as the FIFO has room for, and returns whether that was anything.
  bool flush() {
    const std::size_t before = listed_.size();
    const auto has_room = [&] { return posted_ < work_fifo::depth || has_done(posted_ + 1 - work_fifo::depth); };
    for (; !listed_.empty() && has_room(); listed_.pop_front()) {
      const std::size_t slot = posted_ % work_fifo::depth;
      const std::size_t packs = divide_up(bytes_in_use(listed_.front()), sizeof(pack));
      std::memcpy(&fifo_.entries.at[slot], &listed_.front(), packs * sizeof(pack));
      const std::uint64_t number = ++posted_;
      std::atomic_ref{fifo_.posted.at[slot]}.store((number << work_fifo::length_bits) | packs,
                                                   std::memory_order_release);
    }
    return listed_.size() != before;
  }

  // Any thread may call these four.
  [[nodiscard]] bool has_done(std::uint64_t ticket) const {
    return std::all_of(fifo_.done.at, fifo_.done.at + blocks_,
                       [&](std::uint64_t& done) { return load_flag(done) >= ticket; });
  }
  [[nodiscard]] bool has_done_all_posted() const { return has_done(posted_); }
  [[nodiscard]] std::uint64_t started() const { return load_flag(fifo_.started); }

  // A graph launches its kernel with the same token each time, so the proxy clears it before it lets that kernel exit.
  void clear_token() const { std::atomic_ref{fifo_.started}.store(0, std::memory_order_relaxed); }

 private:
  work_entry& add(work_entry::type kind) {
    work_entry& entry = listed_.emplace_back();
    entry.kind = kind;
    return entry;
  }

  static bool can_join(const work_entry& entry, const copy_args& next) {
    if (entry.kind != work_entry::type::copy || entry.count == work_entry::max_copies) return false;
    return std::ranges::none_of(std::span{entry.copies.at, entry.count}, [&](const copy_args& earlier) {
      const auto overlap = [&](const std::byte* of_earlier, const std::byte* of_next) {
        return std::less{}(of_earlier, of_next + next.bytes) && std::less{}(of_next, of_earlier + earlier.bytes);
      };
      return overlap(earlier.to, next.from) || overlap(earlier.to, next.to) || overlap(earlier.from, next.to);
    });
  }

  static std::size_t bytes_in_use(const work_entry& entry) {
    const auto up_to = [&](const auto* end) {
      return static_cast<std::size_t>(reinterpret_cast<const std::byte*>(end) -
                                      reinterpret_cast<const std::byte*>(&entry));
    };
    switch (entry.kind) {
      case work_entry::type::copy: return up_to(entry.copies.at + entry.count);
      case work_entry::type::fold: return up_to(entry.fold.sources.at + entry.fold.count);
      case work_entry::type::barrier: return up_to(entry.barrier.remote.at + entry.barrier.size);
      default: return up_to(&entry.count);
    }
  }

  work_fifo& fifo_;
  unsigned blocks_;
  std::deque<work_entry> listed_;  // and not yet posted
  std::atomic<std::uint64_t> posted_ = 0;
};

// Set in the token of a kernel that a graph launches. The rest of it is the number of the captured call.
inline constexpr std::uint64_t graph_token_bit = std::uint64_t{1} << 63;

}  // namespace rondo::detail::gpu
