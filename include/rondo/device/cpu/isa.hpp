// The SIMD instruction sets (SSE2 or generic, NEON, AVX2, AVX-512), and the choice among them at run time.
//
// Each kernel is written once, on the compilers' generic vectors, and inlined into a `run` function that has the set's
// target attribute. A set defines only the operations that need a register constraint or must be safe from the user's
// flags:
//
//   optimization_barrier  hides a value from the optimiser, so that -ffast-math cannot reassociate or fuse across it
//   divide                is a true division, never a multiplication by the reciprocal
//   store_nontemporal     stores past the caches, on x86
//   minimum, maximum      GCC picks a comparison's mask type for the target where it is written, not where it is
//   inlined
//
// Vectors are passed by reference, since their calling convention depends on the target.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <rondo/core/float16.hpp>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace rondo::detail::cpu {

template <class Lane, std::size_t Lanes>
struct vector_type {
  using type [[gnu::vector_size(sizeof(Lane) * Lanes)]] = Lane;
};

template <class Lane, std::size_t Lanes>
using vector_of = typename vector_type<Lane, Lanes>::type;

struct portable {
  static constexpr std::size_t width = 16;

  static void optimization_barrier(auto& v) {
#if defined(__x86_64__)
    asm("" : "+x"(v));
#elif defined(__aarch64__)
    asm("" : "+w"(v));
#else
    asm("" : "+m"(v));
#endif
  }

#if defined(__x86_64__)
  static void store_nontemporal(vector_of<std::uint64_t, 2>& to, const vector_of<std::uint64_t, 2>& v) {
    asm("movntdq {%1, %0|%0, %1}" : "=m"(to) : "x"(v));
  }
  static void divide(vector_of<float, 4>& a, const vector_of<float, 4>& b) {
    asm("divps {%1, %0|%0, %1}" : "+x"(a) : "x"(b));
  }
  static void divide(vector_of<double, 2>& a, const vector_of<double, 2>& b) {
    asm("divpd {%1, %0|%0, %1}" : "+x"(a) : "x"(b));
  }
#elif defined(__aarch64__)
  static void divide(vector_of<float, 4>& a, const vector_of<float, 4>& b) {
    asm("fdiv %0.4s, %0.4s, %1.4s" : "+w"(a) : "w"(b));
  }
  static void divide(vector_of<double, 2>& a, const vector_of<double, 2>& b) {
    asm("fdiv %0.2d, %0.2d, %1.2d" : "+w"(a) : "w"(b));
  }
#else
  static void divide(auto& a, const auto& b) {
    for (std::size_t i = 0; i < sizeof a / sizeof a[0]; ++i) {
      const volatile auto divisor = b[i];
      a[i] /= divisor;
    }
  }
#endif

  static void minimum(auto& a, const auto& b) { a = a < b ? a : b; }
  static void maximum(auto& a, const auto& b) { a = a > b ? a : b; }

  static void widen_half(vector_of<std::uint32_t, 4>& wide, const vector_of<std::uint16_t, 4>& narrow) {
    for (int i = 0; i < 4; ++i) wide[i] = half_format::widen(narrow[i]);
  }
  static void narrow_half(vector_of<std::uint16_t, 4>& narrow, const vector_of<std::uint32_t, 4>& wide) {
    for (int i = 0; i < 4; ++i) narrow[i] = static_cast<std::uint16_t>(half_format::narrow(wide[i]));
  }

  template <class Kernel, class... Arguments>
  [[gnu::flatten, gnu::noinline]] static std::size_t run(Arguments... arguments) {
    return Kernel::template run<portable>(arguments...);
  }
};

#if defined(__x86_64__)

// An attribute cannot depend on a template parameter.
#define RONDO_X86_ISA(name, bytes, features)                                                                \
  struct name {                                                                                             \
    static constexpr std::size_t width = bytes;                                                             \
    using halves = vector_of<std::uint16_t, width / 4>;                                                     \
    using words = vector_of<std::uint32_t, width / 4>;                                                      \
    [[gnu::target(features)]] static void optimization_barrier(auto& v) { asm("" : "+v"(v)); }              \
    [[gnu::target(features)]] static void divide(auto& a, const auto& b) {                                  \
      if constexpr (sizeof a[0] == 4) asm("vdivps {%1, %0, %0|%0, %0, %1}" : "+v"(a) : "v"(b));             \
      if constexpr (sizeof a[0] == 8) asm("vdivpd {%1, %0, %0|%0, %0, %1}" : "+v"(a) : "v"(b));             \
    }                                                                                                       \
    [[gnu::target(features)]] static void store_nontemporal(auto& to, const auto& v) {                      \
      asm("vmovntdq {%1, %0|%0, %1}" : "=m"(to) : "v"(v));                                                  \
    }                                                                                                       \
    [[gnu::target(features)]] static void minimum(auto& a, const auto& b) { a = a < b ? a : b; }            \
    [[gnu::target(features)]] static void maximum(auto& a, const auto& b) { a = a > b ? a : b; }            \
    [[gnu::target(features)]] static void widen_half(words& wide, const halves& narrow) {                   \
      asm("vcvtph2ps {%1, %0|%0, %1}" : "=v"(wide) : "v"(narrow));                                          \
    }                                                                                                       \
    [[gnu::target(features)]] static void narrow_half(halves& narrow, const words& wide) {                  \
      asm("vcvtps2ph {$0, %1, %0|%0, %1, 0}" : "=v"(narrow) : "v"(wide));                                   \
    }                                                                                                       \
    template <class Kernel, class... Arguments>                                                             \
    [[gnu::target(features), gnu::flatten, gnu::noinline]] static std::size_t run(Arguments... arguments) { \
      return Kernel::template run<name>(arguments...);                                                      \
    }                                                                                                       \
  }

RONDO_X86_ISA(avx2, 32, "avx2,f16c");
RONDO_X86_ISA(avx512, 64, "avx512f,avx512bw,avx512dq,avx512vl,f16c");
#undef RONDO_X86_ISA

#elif defined(__aarch64__)

struct neon : portable {
  static void widen_half(vector_of<std::uint32_t, 4>& wide, const vector_of<std::uint16_t, 4>& narrow) {
    asm("fcvtl %0.4s, %1.4h" : "=w"(wide) : "w"(narrow));
  }
  static void narrow_half(vector_of<std::uint16_t, 4>& narrow, const vector_of<std::uint32_t, 4>& wide) {
    asm("fcvtn %0.4h, %1.4s" : "=w"(narrow) : "w"(wide));
  }

  template <class Kernel, class... Arguments>
  [[gnu::flatten, gnu::noinline]] static std::size_t run(Arguments... arguments) {
    return Kernel::template run<neon>(arguments...);
  }
};

#endif

enum class isa : std::uint8_t { portable, neon, avx2, avx512 };

#if defined(__x86_64__)
// The result of CPUID, or zeros for a leaf that the processor lacks. The compilers' own feature tests do not compile
// when the target is a GPU.
struct cpuid {
  explicit cpuid(unsigned leaf) { __get_cpuid_count(leaf, 0, &a, &b, &c, &d); }

  unsigned a = 0, b = 0, c = 0, d = 0;
};
#endif

[[gnu::cold]] inline bool supports(isa set) {
#if defined(__x86_64__)
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  if (!has(cpuid{1}.c, bit_OSXSAVE | bit_AVX | bit_F16C)) return set == isa::portable;
  unsigned saved_registers = 0;  // NOLINT(misc-const-correctness): the assembly says which the system saves
  asm volatile("xgetbv" : "=a"(saved_registers) : "c"(0) : "edx");
  if (set == isa::avx2) return has(saved_registers, 0x06) && has(cpuid{7}.b, bit_AVX2);
  if (set == isa::avx512)
    return has(saved_registers, 0xe6) && has(cpuid{7}.b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
#elif defined(__aarch64__)
  if (set == isa::neon) return true;
#endif
  return set == isa::portable;
}

[[gnu::cold, gnu::noinline]] inline isa detect_isa() noexcept {
  for (const isa set : {isa::avx512, isa::avx2, isa::neon})
    if (supports(set)) return set;
  return isa::portable;
}

inline isa best_isa() {
  static const isa best = detect_isa();
  return best;
}

// Calls `Kernel::run`, compiled for the instruction set `set`.
template <class Kernel, class... Arguments>
std::size_t run_on([[maybe_unused]] isa set, Arguments... arguments) {
#if defined(__x86_64__)
  if (set == isa::avx512) return avx512::run<Kernel>(arguments...);
  if (set == isa::avx2) return avx2::run<Kernel>(arguments...);
#elif defined(__aarch64__)
  if (set == isa::neon) return neon::run<Kernel>(arguments...);
#endif
  return portable::run<Kernel>(arguments...);
}

}  // namespace rondo::detail::cpu
