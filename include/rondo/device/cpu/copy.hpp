// The CPU's copy kernels, which replace memcpy on the data path.
//
// glibc's memcpy uses `rep movsb` from about 2 KiB. On Zen 3 that runs at a fifth of a vector loop's speed when source
// and target have different offsets in their pages, as user buffers and shared memory do. So rondo makes the choice
// itself.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <rondo/device/cpu/isa.hpp>

namespace rondo::detail::cpu {

// Copies at least one vector's worth of bytes. The stores of the body are aligned. The first and last vectors are
// unaligned, and overlap the body.
struct copy_loop {
  template <class Isa>
  [[gnu::always_inline]] static std::size_t run(std::byte* to, const std::byte* from, std::size_t bytes) {
    constexpr std::size_t width = Isa::width;
    move<Isa>(to, from, 0);
    std::size_t at = width - (reinterpret_cast<std::uintptr_t>(to) % width);
    for (; at + (2 * width) <= bytes; at += 2 * width) {
      move<Isa>(to, from, at);
      move<Isa>(to, from, at + width);
    }
    if (at + width < bytes) move<Isa>(to, from, at);
    move<Isa>(to, from, bytes - width);
    return bytes;
  }

 private:
  template <class Isa>
  [[gnu::always_inline]] static void move(std::byte* to, const std::byte* from, std::size_t at) {
    vector_of<std::uint64_t, Isa::width / 8> v;
    std::memcpy(&v, from + at, sizeof v);
    Isa::optimization_barrier(v);  // keeps the compiler from turning the loop back into memcpy
    std::memcpy(to + at, &v, sizeof v);
  }
};

// From Zen 5 on, `rep movsb` is fast at any offset, and overwrites lines that another core holds in two thirds of the
// time that vector stores take.
inline bool prefers_rep_movsb([[maybe_unused]] std::size_t bytes) {
#if defined(__x86_64__)
  if (bytes < 8192) return false;
  static const bool zen5_or_later = [] {
    const unsigned signature = cpuid{1}.a;
    return cpuid{0}.b == signature_AMD_ebx && ((signature >> 8) & 0xf) + ((signature >> 20) & 0xff) >= 0x1a;
  }();
  return zen5_or_later;
#else
  return false;
#endif
}

[[gnu::noinline]] inline void copy_long(std::byte* to, const std::byte* from, std::size_t bytes) {
#if defined(__x86_64__)
  if (prefers_rep_movsb(bytes)) {
    asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
    return;
  }
#endif
  run_on<copy_loop>(best_isa(), to, from, bytes);
}

// Copies from `Width` to twice as many bytes with two moves, which may overlap.
template <std::size_t Width>
void copy_both_ends(std::byte* to, const std::byte* from, std::size_t bytes) {
  std::memcpy(to, from, Width);
  std::memcpy(to + bytes - Width, from + bytes - Width, Width);
}

inline void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes >= 64) return copy_long(to, from, bytes);
  if (bytes >= 32) return copy_both_ends<32>(to, from, bytes);
  if (bytes >= 16) return copy_both_ends<16>(to, from, bytes);
  if (bytes >= 8) return copy_both_ends<8>(to, from, bytes);
  if (bytes >= 4) return copy_both_ends<4>(to, from, bytes);
  if (bytes >= 2) return copy_both_ends<2>(to, from, bytes);
  if (bytes == 1) *to = *from;
}

#if defined(__x86_64__)
// Where `rep movsb` is used, it is as fast as non-temporal stores and leaves the data in a cache nearer to its reader.
inline bool nontemporal_can_be_faster() { return !prefers_rep_movsb(SIZE_MAX); }

// Copies whole cache lines to an aligned target.
struct nontemporal_loop {
  template <class Isa>
  [[gnu::always_inline]] static std::size_t run(std::byte* to, const std::byte* from, std::size_t bytes) {
    using vector = vector_of<std::uint64_t, Isa::width / 8>;
    for (std::size_t at = 0; at < bytes; at += Isa::width) {
      vector v;
      std::memcpy(&v, from + at, sizeof v);
      Isa::store_nontemporal(*reinterpret_cast<vector*>(to + at), v);
    }
    return bytes;
  }
};

// A copy with non-temporal stores, which neither read the target's lines nor keep them in the cache. It ends with a
// fence, so it is ordered before later stores like any other copy.
[[gnu::noinline]] inline void copy_nontemporal(std::byte* to, const std::byte* from, std::size_t bytes) {
  const std::size_t head = std::min<std::size_t>(-reinterpret_cast<std::uintptr_t>(to) % 64, bytes);
  copy(to, from, head);
  const std::size_t done =
      head + run_on<nontemporal_loop>(best_isa(), to + head, from + head, (bytes - head) / 64 * 64);
  copy(to + done, from + done, bytes - done);
  asm volatile("sfence" : : : "memory");
}

// Waits until all earlier stores have completed, so that a copy can be timed.
inline void wait_for_stores() { asm volatile("mfence" : : : "memory"); }
#else
inline bool nontemporal_can_be_faster() { return false; }
inline void copy_nontemporal(std::byte* to, const std::byte* from, std::size_t bytes) { copy(to, from, bytes); }
inline void wait_for_stores() {}
#endif

// Prefetches a cache line in the exclusive state. On x86, compilers emit prefetchw only under flags that users do not
// pass.
inline void prefetch_for_writing(const std::byte* line) {
#if defined(__x86_64__)
  asm("prefetchw %0" : : "m"(*line));
#else
  __builtin_prefetch(line, 1);
#endif
}

}  // namespace rondo::detail::cpu
