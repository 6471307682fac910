// A guard that sets the default floating-point mode during a reduction: round to nearest, subnormals kept, no traps.
// Results must not depend on the process's mode, which merely linking with -ffast-math changes.
#pragma once

#include <cfenv>
#include <cstdint>

namespace rondo::detail::cpu {

#if defined(__x86_64__) || defined(__aarch64__)

class default_float_mode {
 public:
  default_float_mode() {
    if (is_nondefault()) write(default_mode);
  }
  default_float_mode(const default_float_mode&) = delete;
  default_float_mode& operator=(const default_float_mode&) = delete;
  ~default_float_mode() {
    if (is_nondefault()) write(saved_);
  }

 private:
#if defined(__x86_64__)
  using word = std::uint32_t;  // MXCSR, whose low six bits are status and not mode
  static constexpr word default_mode = 0x1f80;
  static constexpr word status_bits = 0x3f;

  static word read() { return __builtin_ia32_stmxcsr(); }
  static void write(word mode) { __builtin_ia32_ldmxcsr(mode); }
#else
  using word = std::uint64_t;  // FPCR
  static constexpr word default_mode = 0;
  static constexpr word status_bits = 0;

  static word read() {
    word mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(word mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif

  [[nodiscard]] bool is_nondefault() const { return (saved_ & ~status_bits) != default_mode; }

  word saved_ = read();
};

#else

class default_float_mode {
 public:
  default_float_mode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  default_float_mode(const default_float_mode&) = delete;
  default_float_mode& operator=(const default_float_mode&) = delete;
  ~default_float_mode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

#endif

}  // namespace rondo::detail::cpu
