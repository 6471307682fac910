// The memory that a host's ranks share: one pane for each, which its owner writes and all others read.
//
//   pane:  | doorbell | folded | done | slot 0 | slot 1 | ... | slot 7 |
//   slot:  | step, signature, payload ...                              |
//
// Collectives advance in numbered steps, and step s uses slot s mod 8. A payload of up to 48 bytes shares a cache
// line with the flag, so a tiny call moves one line for each peer. All of it starts as zeros.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>

namespace rondo::detail {

inline constexpr std::size_t cache_line = 64;
inline constexpr std::size_t page_size = 4096;

// Two lines, because x86 prefetches lines in aligned pairs and some Arm cores have lines this long.
inline constexpr std::size_t no_false_sharing = 128;

constexpr std::size_t divide_up(std::size_t n, std::size_t unit) { return (n + unit - 1) / unit; }
constexpr std::size_t round_up(std::size_t n, std::size_t unit) { return divide_up(n, unit) * unit; }

struct pane_header {
  alignas(no_false_sharing) std::atomic<std::uint32_t> sleepers;  // ranks that sleep until the owner advances
  std::atomic<std::uint32_t> bell;                                // the futex that they sleep on
  std::atomic<std::uint32_t> withdrawn;  // the owner failed, so its user may be rewriting buffers that others read
  alignas(no_false_sharing) std::atomic<std::uint64_t> folded;  // the last step whose slice the owner has reduced
  alignas(no_false_sharing) std::atomic<std::uint64_t> done;    // the last step that the owner has finished reading
};

struct slot_header {
  std::atomic<std::uint64_t> step;  // stored with release once signature and payload are written
  std::uint64_t signature;

  // How many bytes of a long payload are written. It lies where a tiny payload would.
  std::atomic<std::uint64_t>& filled() { return *reinterpret_cast<std::atomic<std::uint64_t>*>(this + 1); }
};

struct shm_layout {
  static constexpr std::size_t slots = 8;
  static constexpr std::size_t inline_bytes = cache_line - sizeof(slot_header);

  explicit constexpr shm_layout(int ranks)
      : slot_bytes{no_false_sharing + capacity},  // no multiple of a page, or all flags would share a cache set
        pane_bytes{round_up(sizeof(pane_header) + (slots * slot_bytes), page_size)},
        bytes{static_cast<std::size_t>(ranks) * pane_bytes} {}

  // Writing to lines that a reader still has in its own cache is several times slower than to lines that it has
  // dropped. So payloads from this length take another part of their slot on each lap. They move downward, and short
  // ones leave gaps, since a reader's prefetcher runs on past the end and would fetch the next lap's lines.
  static constexpr std::size_t wandering_bytes = 1025;

  [[nodiscard]] constexpr std::size_t place_in_slot(std::uint64_t step, std::size_t payload) const {
    if (payload < wandering_bytes) return payload <= inline_bytes ? sizeof(slot_header) : no_false_sharing;
    const std::size_t stride = std::bit_ceil(payload) * (payload <= page_size ? 2 : 1);
    return no_false_sharing + (((0 - (step / slots)) * stride) & (std::bit_floor(capacity) - 1));
  }

  std::size_t capacity = 512 << 10;  // of one slot's payload
  std::size_t slot_bytes, pane_bytes, bytes;
};

}  // namespace rondo::detail
