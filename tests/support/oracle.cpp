#include "oracle.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <type_traits>

namespace oracle {
namespace {

// Linking with -ffast-math flushes subnormals in the whole process.
class strict_mode {
 public:
  strict_mode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  strict_mode(const strict_mode&) = delete;
  strict_mode& operator=(const strict_mode&) = delete;
  ~strict_mode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

struct layout {
  std::size_t bytes;         // of one real number
  int fraction_bits;         // 0 for integers
  bool has_infinity = true;  // or else only the last magnitude is no number, and it also stands for what is too large

  [[nodiscard]] int exponent_bits() const { return static_cast<int>(bytes * 8) - 1 - fraction_bits; }
  [[nodiscard]] int bias() const { return (1 << (exponent_bits() - 1)) - 1; }
  [[nodiscard]] std::uint64_t sign() const { return std::uint64_t{1} << ((bytes * 8) - 1); }
  [[nodiscard]] std::uint64_t unit() const { return std::uint64_t{1} << fraction_bits; }
  [[nodiscard]] std::uint64_t infinity() const { return sign() - (has_infinity ? unit() : 1); }
  [[nodiscard]] std::uint64_t least_nan() const { return infinity() + (has_infinity ? 1 : 0); }
  [[nodiscard]] bool is_nan(std::uint64_t bits) const { return fraction_bits != 0 && (bits & ~sign()) >= least_nan(); }
};

layout layout_of(type t) {
  static constexpr std::array<layout, 16> all{{{1, 0},
                                               {2, 0},
                                               {4, 0},
                                               {8, 0},
                                               {1, 0},
                                               {2, 0},
                                               {4, 0},
                                               {8, 0},
                                               {2, 10},
                                               {2, 7},
                                               {4, 23},
                                               {8, 52},
                                               {4, 23},
                                               {8, 52},
                                               {1, 3, false},
                                               {1, 2}}};
  return all.at(static_cast<std::size_t>(t));
}

// Builtins, because the linker may keep a -ffast-math copy of an inline function such as std::isnan.
double short_to_double(layout f, std::uint64_t bits) {
  const std::uint64_t magnitude = bits & ~f.sign();
  const auto exponent = static_cast<int>(magnitude / f.unit());
  const auto digits = static_cast<double>((magnitude % f.unit()) + (exponent == 0 ? 0 : f.unit()));
  double value = __builtin_ldexp(digits, std::max(exponent, 1) - f.bias() - f.fraction_bits);
  if (magnitude >= f.infinity()) value = f.is_nan(bits) ? __builtin_nan("") : __builtin_inf();
  return (bits & f.sign()) != 0 ? -value : value;
}

std::uint64_t double_to_short(layout f, double value) {
  const std::uint64_t sign = __builtin_signbit(value) != 0 ? f.sign() : 0;
  if (__builtin_isnan(value) != 0) return f.least_nan();
  if (__builtin_isinf(value) != 0) return sign | f.infinity();
  const int exponent = std::max(value == 0 ? -f.bias() : __builtin_ilogb(value), 1 - f.bias());
  const auto digits = static_cast<std::uint64_t>(
      __builtin_nearbyint(__builtin_ldexp(__builtin_fabs(value), f.fraction_bits - exponent)));
  return sign | std::min(f.infinity(), (static_cast<std::uint64_t>(exponent + f.bias() - 1) * f.unit()) + digits);
}

template <class Real>
struct pair {
  Real re, im;
};

template <class Integer>
  requires std::is_integral_v<Integer>
Integer apply(op o, Integer a, Integer b) {
  const auto x = static_cast<std::uint64_t>(+a);
  const auto y = static_cast<std::uint64_t>(+b);
  switch (o) {
    case op::min: return std::min(a, b);
    case op::max: return std::max(a, b);
    case op::prod: return static_cast<Integer>(x * y);
    case op::bit_and: return static_cast<Integer>(x & y);
    case op::bit_or: return static_cast<Integer>(x | y);
    case op::bit_xor: return static_cast<Integer>(x ^ y);
    default: return static_cast<Integer>(x + y);
  }
}

template <class Real>
  requires std::is_floating_point_v<Real>
Real apply(op o, Real a, Real b) {
  if (o == op::prod) return a * b;
  if (o == op::sum || o == op::avg || __builtin_isunordered(a, b)) return a + b;
  const bool a_is_lower = a == b ? __builtin_signbit(a) != 0 : a < b;
  return a_is_lower == (o == op::min) ? a : b;
}

template <class Real>
pair<Real> apply(op o, pair<Real> a, pair<Real> b) {
  if (o != op::prod) return {a.re + b.re, a.im + b.im};
  // Through memory, because GCC 12 fuses this pattern even under -ffp-contract=off.
  const volatile Real ac = a.re * b.re;
  const volatile Real bd = a.im * b.im;
  const volatile Real ad = a.re * b.im;
  const volatile Real bc = a.im * b.re;
  return {ac - bd, ad + bc};
}

template <class T>
T divided(T value, std::size_t by) {
  if constexpr (std::is_class_v<T>) {
    return {divided(value.re, by), divided(value.im, by)};
  } else {
    return static_cast<T>(value / static_cast<T>(by));
  }
}

// Pairing neighbours level by level, with an odd one carried up, is the canonical order said another way.
template <class T>
T fold(op o, std::vector<T>& level) {
  const std::size_t ranks = level.size();
  for (std::size_t n = ranks; n > 1; n = (n + 1) / 2)
    for (std::size_t i = 0; i < n; i += 2) level[i / 2] = i + 1 < n ? apply(o, level[i], level[i + 1]) : level[i];
  return o == op::avg ? divided(level[0], ranks) : level[0];
}

template <class Stored, class Working = Stored>
bytes reduce_as(type t, op o, const std::vector<bytes>& inputs) {
  bytes out(inputs[0].size());
  std::vector<Working> values(inputs.size());
  for (std::size_t at = 0; at < out.size(); at += sizeof(Stored)) {
    Stored stored{};
    for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
      std::memcpy(&stored, &inputs[rank][at], sizeof stored);
      if constexpr (std::is_same_v<Stored, Working>) {
        values[rank] = stored;
      } else {
        values[rank] = static_cast<float>(short_to_double(layout_of(t), stored));
      }
    }
    if constexpr (std::is_same_v<Stored, Working>) {
      stored = fold(o, values);
    } else {
      stored = static_cast<Stored>(double_to_short(layout_of(t), fold(o, values)));
    }
    std::memcpy(&out[at], &stored, sizeof stored);
  }
  return out;
}

// SplitMix64. The standard library's generators would take a third of the conformance suite's time.
struct generator {
  std::uint64_t operator()() {
    std::uint64_t bits = state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  std::uint64_t state;
};

std::uint64_t random_float(layout f, generator& random, bool tiny) {
  const std::uint64_t bits = random();
  const std::uint64_t choice = random();
  const std::uint64_t sign = bits & f.sign();
  const std::uint64_t fraction = bits & (f.unit() - 1);
  if (choice % 64 == 0) {
    const std::array<std::uint64_t, 6> special{
        0, 0, f.infinity(), f.infinity() | fraction | 1, f.infinity() - 1, random() % f.infinity()};
    return sign | special.at(random() % special.size());
  }
  if (tiny) return sign | (choice / 64 % 2 == 0 ? 0 : bits & ((2 * f.unit()) - 1));
  return sign | ((static_cast<std::uint64_t>(f.bias()) - 4 + (choice / 64 % 8)) * f.unit()) | fraction;
}

}  // namespace

std::size_t size_of(type t) { return layout_of(t).bytes * (t == type::c64 || t == type::c128 ? 2 : 1); }

bytes random_elements(type t, std::size_t count, std::uint64_t seed) {
  const layout f = layout_of(t);
  generator random{seed};
  bytes out(count * size_of(t));
  const std::size_t parts = size_of(t) / f.bytes;
  for (std::size_t at = 0, part = 0; at < out.size(); at += f.bytes, ++part) {
    // Zeros and subnormals only matter where every rank has one.
    const std::uint64_t bits =
        f.fraction_bits == 0 ? random() : random_float(f, random, (part >> (parts - 1)) % 7 == 3);
    std::memcpy(&out[at], &bits, f.bytes);
  }
  return out;
}

bytes reduce(type t, op o, const std::vector<bytes>& inputs) {
  const strict_mode mode;
  constexpr std::array reducers{
      reduce_as<std::int8_t>,          reduce_as<std::int16_t>,  reduce_as<std::int32_t>,
      reduce_as<std::int64_t>,         reduce_as<std::uint8_t>,  reduce_as<std::uint16_t>,
      reduce_as<std::uint32_t>,        reduce_as<std::uint64_t>, reduce_as<std::uint16_t, float>,
      reduce_as<std::uint16_t, float>, reduce_as<float>,         reduce_as<double>,
      reduce_as<pair<float>>,          reduce_as<pair<double>>,  reduce_as<std::uint8_t, float>,
      reduce_as<std::uint8_t, float>};
  return reducers.at(static_cast<std::size_t>(t))(t, o, inputs);
}

std::optional<std::size_t> first_difference(type t, std::span<const std::byte> a, std::span<const std::byte> b) {
  if (a.size() != b.size()) return 0;
  if (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0) return std::nullopt;
  const layout f = layout_of(t);
  const auto differ = [&](std::size_t at) {
    std::uint64_t x = 0;
    std::uint64_t y = 0;
    std::memcpy(&x, &a[at], f.bytes);
    std::memcpy(&y, &b[at], f.bytes);
    return x != y && !(f.is_nan(x) && f.is_nan(y));
  };
  constexpr std::size_t stretch = 64;
  for (std::size_t first = 0; first < a.size(); first += stretch) {
    if (a.size() - first >= stretch && std::memcmp(&a[first], &b[first], stretch) == 0) continue;
    for (std::size_t at = first; at < std::min(first + stretch, a.size()); at += f.bytes)
      if (differ(at)) return at / size_of(t);
  }
  return std::nullopt;
}

std::uint32_t widen(type t, std::uint16_t bits) {
  const strict_mode mode;
  const volatile auto value = static_cast<float>(short_to_double(layout_of(t), bits));
  return std::bit_cast<std::uint32_t>(float{value});
}

std::uint16_t narrow(type t, std::uint32_t bits) {
  const strict_mode mode;
  const volatile auto value = std::bit_cast<float>(bits);
  return static_cast<std::uint16_t>(double_to_short(layout_of(t), value));
}

}  // namespace oracle
