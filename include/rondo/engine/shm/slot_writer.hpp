// How a rank writes long posts: into its cache, or past it.
//
// A slot's lines still lie with their last reader. Taking them back is cheap from a core that shares the last-level
// cache, and from another die or socket it can cost ten times what streaming them to memory does. Which case holds is
// measured, since a rank may be unbound, and a hypervisor moves even bound ones. Readers see no difference.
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
  // Shorter posts are one burst of misses either way.
  static constexpr std::size_t long_post = 2048;

  // Whether a post of this length must go through `copy` to be written well.
  [[nodiscard]] bool insists(std::size_t bytes) const { return bytes >= long_post && (streams_ || credit_ < bytes); }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
    bytes < long_post ? cpu::copy(to, from, bytes) : copy_long(to, from, bytes);
  }

 private:
  static constexpr std::size_t between_trials = 4 << 20;

  [[gnu::noinline]] void copy_long(std::byte* to, const std::byte* from, std::size_t bytes) {
    if (credit_ < bytes) try_both(to, from, std::min(bytes, 2 * page_size));
    credit_ -= std::min(credit_, bytes);
    streams_ ? cpu::copy_nontemporal(to, from, bytes) : cpu::copy(to, from, bytes);
  }

  // One trial may meet an interrupt, or lines that nobody has read, so it takes several in a row to change the way.
  // Streaming in error costs far less than the opposite.
  [[gnu::noinline]] void try_both(std::byte* to, const std::byte* from, std::size_t bytes) {
    const auto time_of = [](auto action) {
      cpu::wait_for_stores();
      const instant start = clock::now();
      action();
      cpu::wait_for_stores();
      return clock::now() - start;
    };
    for (std::size_t at = 0; at < bytes; at += cache_line)
      std::ignore = *static_cast<const volatile std::byte*>(from + at) == std::byte{};
    const interval idle = time_of([] {});
    const interval cached = time_of([&] { cpu::copy(to, from, bytes); }) - idle;
    const interval streamed = time_of([&] { cpu::copy_nontemporal(to, from, bytes); }) - idle;
    // Streaming must pay for the readers' trip to memory too.
    const bool contrary = streams_ ? cached < streamed : 4 * cached > 7 * streamed;
    doubts_ = contrary ? doubts_ + 1 : 0;
    if (doubts_ == (streams_ ? 4 : 2)) streams_ = !streams_, doubts_ = 0;
    credit_ = doubts_ != 0 ? between_trials / 16 : between_trials;
  }

  std::size_t credit_ =
      cpu::nontemporal_can_be_faster() ? between_trials / 16 : SIZE_MAX;  // bytes until the next trial
  int doubts_ = 0;
  bool streams_ = false;
};

}  // namespace rondo::detail
