// Copies long payloads into memory that peers have read, such as a rank's slots, either through its cache or with
// streaming stores.
//
// The target's lines still lie in the cache of their last reader. Taking them back is cheap from a core that shares the
// last-level cache, and from another die or socket it can cost ten times what streaming them to memory does. Which case
// holds is measured now and then, since a rank may be unbound, and a hypervisor moves even bound ones. Readers see no
// difference.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <rondo/core/alignment.hpp>
#include <rondo/core/duration.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <tuple>

namespace rondo::detail {

class slot_writer {
 public:
  // Whether the next copy of this length streams or is timed. Its target must not be prefetched then.
  [[nodiscard]] bool may_stream(std::size_t bytes) const {
    return bytes >= min_streamed_bytes && (streams_ || bytes_until_trial_ < bytes);
  }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
    if (bytes < min_streamed_bytes) {
      cpu::copy(to, from, bytes);
    } else {
      copy_long(to, from, bytes);
    }
  }

 private:
  static constexpr std::size_t min_streamed_bytes = 4096;  // a shorter copy is one burst of misses either way
  static constexpr std::size_t bytes_between_trials = 4 << 20;

  [[gnu::noinline]] void copy_long(std::byte* to, const std::byte* from, std::size_t bytes) {
    if (bytes_until_trial_ < bytes) time_both_ways(to, from, std::min(bytes, 8 * page_size));
    bytes_until_trial_ -= std::min(bytes_until_trial_, bytes);
    if (streams_) {
      cpu::copy_nontemporal(to, from, bytes);
    } else {
      cpu::copy(to, from, bytes);
    }
  }

  // One trial may meet an interrupt, or lines that nobody has read, so it takes several in a row to switch. It takes
  // fewer to start streaming than to stop, because streaming in error costs far less than the opposite.
  [[gnu::noinline]] void time_both_ways(std::byte* to, const std::byte* from, std::size_t bytes) {
    const auto time_of = [](auto action) {
      cpu::wait_for_stores();
      const instant start = clock::now();
      action();
      cpu::wait_for_stores();
      return clock::now() - start;
    };
    for (std::size_t at = 0; at < bytes; at += cache_line)
      std::ignore = *static_cast<const volatile std::byte*>(from + at) == std::byte{};
    const interval overhead = time_of([] {});
    // Each way gets lines of its own, since streaming over lines that were just written is slower than it is in use.
    const std::size_t half = bytes / 2;
    const interval cached = time_of([&] { cpu::copy(to, from, half); }) - overhead;
    const interval streamed = time_of([&] { cpu::copy_nontemporal(to + half, from + half, half); }) - overhead;
    // Streaming must win by a margin, which pays for the readers' loads from memory. On Zen 3 the cached copy takes
    // about half of its time within a die, and 1.3 to 3 times as long between dies.
    const bool other_way_won = streams_ ? cached < streamed : 4 * cached > 5 * streamed;
    losses_in_a_row_ = other_way_won ? losses_in_a_row_ + 1 : 0;
    if (losses_in_a_row_ == (streams_ ? 4 : 2)) {
      streams_ = !streams_;
      losses_in_a_row_ = 0;
    }
    bytes_until_trial_ = losses_in_a_row_ != 0 ? bytes_between_trials / 16 : bytes_between_trials;
  }

  std::size_t bytes_until_trial_ = cpu::nontemporal_can_be_faster() ? bytes_between_trials / 16 : SIZE_MAX;
  int losses_in_a_row_ = 0;
  bool streams_ = false;
};

}  // namespace rondo::detail
