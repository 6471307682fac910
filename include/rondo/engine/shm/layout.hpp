// The layout of a workspace, the memory through which a host's ranks run collectives. It has one area for each rank,
// which its owner writes and all others read. All of it starts as zeros.
//
//   area:  | sleepers, futex | folded | done | ready | slot 0 | slot 1 | ... | slot 7 |
//   slot:  | step, signature, payload ...                                     |
//
// Collectives advance in numbered steps, and step s uses slot s mod 8. A payload of up to 48 bytes shares a cache
// line with the step number, so a tiny call moves one line for each peer. In place of a long payload, a slot may hold
// references to buffers in its owner's shared heap.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <rondo/core/alignment.hpp>

namespace rondo::detail {

struct area_header {
  alignas(no_false_sharing) std::atomic<std::uint32_t> sleepers;  // how many ranks sleep until the owner advances
  std::atomic<std::uint32_t> futex;                               // what they sleep on
  std::atomic<std::uint32_t> revoked;  // the owner failed, so its program may be rewriting buffers that others read
  alignas(no_false_sharing) std::atomic<std::uint64_t> folded;  // the last step whose slice the owner has reduced
  alignas(no_false_sharing) std::atomic<std::uint64_t> done;    // the last step that the owner has finished reading
  alignas(
      no_false_sharing) std::atomic<std::uint64_t> ready;  // the last call that the owner has said it is about to make
};

struct slot_header {
  std::atomic<std::uint64_t> step;  // stored with release once signature and payload are written
  std::uint64_t signature;

  // The rest lies where a tiny payload would.

  // How many bytes of a long payload are written.
  std::atomic<std::uint64_t>& filled() { return *reinterpret_cast<std::atomic<std::uint64_t>*>(this + 1); }

  // In the first step of a long call: how many references there are, and then those. More than four run on into the
  // payload.
  std::uint64_t& reference_count() { return reinterpret_cast<std::uint64_t*>(this + 1)[1]; }
  std::byte* references() { return reinterpret_cast<std::byte*>(&reference_count() + 1); }
};

struct shm_layout {
  static constexpr std::size_t slots = 8;
  static constexpr std::size_t inline_bytes = cache_line - sizeof(slot_header);
  static constexpr std::size_t min_capacity = 32 << 10, max_capacity = 512 << 10;

  // What a communicator's workspaces may take on one host. Beyond some 250 ranks they need more, since a slot must keep
  // room for each rank.
  static constexpr std::size_t budget_bytes = 128 << 20;

  // For a host on which each of so many ranks has an area in so many workspaces.
  static constexpr shm_layout within_budget(std::size_t ranks, std::size_t workspaces) {
    const std::size_t least = std::max(min_capacity, std::bit_ceil(ranks * no_false_sharing));
    shm_layout layout{std::max(max_capacity, least)};
    while (layout.capacity > least && layout.area_bytes() * ranks * workspaces > budget_bytes) layout.capacity /= 2;
    return layout;
  }

  // Not a multiple of a page, or the headers of all slots would share one cache set.
  [[nodiscard]] constexpr std::size_t slot_bytes() const { return no_false_sharing + capacity; }
  [[nodiscard]] constexpr std::size_t area_bytes() const {
    return round_up(sizeof(area_header) + (slots * slot_bytes()), page_size);
  }

  // Writing to lines that a reader still has in its own cache is several times slower than to lines that it has
  // dropped. So a payload of this length or more takes another part of its slot each time that the slot is reused.
  static constexpr std::size_t min_rotated_bytes = 1025;

  // No shorter vector is posted by reference.
  static constexpr std::size_t min_referenced_bytes = 4 << 10;

  // Nor is one that peers only read, in a broadcast or a reduction. That costs a further wait, and its owner must take
  // each line back, which outweighs two local copies until the vector and the slots outgrow the second-level cache.
  static constexpr std::size_t min_fetched_bytes = 256 << 10;

  // Rotated payloads move downward, and short ones leave gaps, since a reader's prefetcher runs on past the end and
  // would otherwise fetch the lines that are written next.
  [[nodiscard]] constexpr std::size_t payload_offset(std::uint64_t step, std::size_t payload) const {
    if (payload < min_rotated_bytes) return payload <= inline_bytes ? sizeof(slot_header) : no_false_sharing;
    const std::size_t stride = std::bit_ceil(payload) * (payload <= page_size ? 2 : 1);
    return no_false_sharing + (((0 - (step / slots)) * stride) & (capacity - 1));
  }

  std::size_t capacity = max_capacity;  // of one slot's payload; a power of two
};

}  // namespace rondo::detail
