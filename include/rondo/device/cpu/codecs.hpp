// The SIMD kernels of the codecs. They give the same bits on every instruction set, and under any compiler flags.
//
// A block of 256 elements is stored as 32-bit words, each with elements that lie far apart. So packing needs only
// shifts and masks, whatever the width of a vector.
//
//   bfloat16   word j, of 128:  | element j | j + 128 |
//   int8       word j, of 64:   | element j | j + 64 | j + 128 | j + 192 |      and then the scale, a float
//
// An int8 stands for itself times the scale, from -126 to 126. The other three codes are the infinities and NaN, and a
// block that has any of them has a negative scale.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <rondo/core/codec.hpp>
#include <rondo/device/cpu/float_mode.hpp>
#include <rondo/device/cpu/isa.hpp>
#include <span>

namespace rondo::detail::cpu {

// Encodes `values` + `residual` + the `terms`, which are encoded. The residual, unless it is null, gets what was lost.
struct encode_task {
  codec format;
  const std::byte* values;
  std::span<const std::byte* const> terms;
  float* residual;
  std::byte* out;
  std::size_t count;
};

struct decode_task {
  codec format;
  const std::byte* in;
  std::byte* out;
  std::size_t count;
  int divisor;
};

inline constexpr std::uint32_t magnitude_bits = 0x7fffffff, infinity_bits = 0x7f800000;

// The vectors of one instruction set. Masks come from arithmetic and not from comparisons, for the reason in isa.hpp.
template <class Isa>
struct codec_lanes {
  static constexpr std::size_t count = Isa::width / 4;
  using floats = vector_of<float, count>;
  using words = vector_of<std::uint32_t, count>;
  using integers = vector_of<std::int32_t, count>;

  static void load(auto& v, const std::byte* from, std::size_t index) { std::memcpy(&v, from + (4 * index), sizeof v); }
  static void store(const auto& v, std::byte* to, std::size_t index) { std::memcpy(to + (4 * index), &v, sizeof v); }

  // All ones in the lanes whose magnitude, as bits, is above `limit`.
  static void mask_above(words& mask, const words& v, std::uint32_t limit) {
    mask = reinterpret_cast<words>(reinterpret_cast<integers>(limit - (v & magnitude_bits)) >> 31);
  }
};

// Each format encodes one block of floats, and decodes one by calling `use(index, vector)` for each part of it.
struct bfloat16_blocks {
  static constexpr codec format = codec::bfloat16;
  static constexpr std::size_t half = codec_block_elements / 2;

  template <class Isa>
  static void encode(const std::byte* from, std::byte* to) {
    using lanes = codec_lanes<Isa>;
    for (std::size_t i = 0; i < half; i += lanes::count) {
      typename lanes::words low;
      typename lanes::words high;
      lanes::load(low, from, i);
      lanes::load(high, from, i + half);
      round<lanes>(low);
      round<lanes>(high);
      lanes::store((low >> 16) | (high & 0xffff0000), to, i);
    }
  }

  template <class Isa>
  static void decode(const std::byte* from, auto use) {
    using lanes = codec_lanes<Isa>;
    for (std::size_t i = 0; i < half; i += lanes::count) {
      typename lanes::words both;
      lanes::load(both, from, i);
      use(i, reinterpret_cast<typename lanes::floats>(both << 16));
      use(i + half, reinterpret_cast<typename lanes::floats>(both & 0xffff0000));
    }
  }

 private:
  // To nearest even, in the high half. A finite number does not round up to infinity, and a NaN stays one.
  template <class Lanes>
  static void round(typename Lanes::words& v) {
    typename Lanes::words is_largest;
    typename Lanes::words is_nan;
    Lanes::mask_above(is_largest, v, 0x7f7f7fff);
    Lanes::mask_above(is_nan, v, infinity_bits);
    v = (v + ((0x7fff + ((v >> 16) & 1)) & ~is_largest)) | (is_nan & 0x00400000);
  }
};

struct int8_blocks {
  static constexpr codec format = codec::int8;
  static constexpr std::size_t quarter = codec_block_elements / 4;

  template <class Isa>
  static void encode(const std::byte* from, std::byte* to) {
    const std::uint32_t largest = largest_magnitude<Isa>(from);
    if (largest >= infinity_bits) return encode_specials(from, to);
    quantise<Isa>(from, largest, to);
  }

  template <class Isa>
  static void decode(const std::byte* from, auto use) {
    using lanes = codec_lanes<Isa>;
    std::uint32_t scale = 0;
    lanes::load(scale, from, quarter);
    if (scale <= magnitude_bits) return dequantise<Isa>(from, std::bit_cast<float>(scale), use);
    std::array<std::uint32_t, codec_block_elements> block;
    decode_specials(from, scale & magnitude_bits, block);
    for (std::size_t i = 0; i < block.size(); i += lanes::count) {
      typename lanes::floats v;
      std::memcpy(&v, &block[i], sizeof v);
      use(i, v);
    }
  }

 private:
  static constexpr float largest_code = 126;
  static constexpr std::byte plus_infinity{0x7f}, not_a_number{0x80}, minus_infinity{0x81};

  static std::size_t byte_of(std::size_t element) { return (4 * (element % quarter)) + (element / quarter); }

  template <class Isa>
  static std::uint32_t largest_magnitude(const std::byte* from) {
    using lanes = codec_lanes<Isa>;
    typename lanes::integers largest{};
    for (std::size_t i = 0; i < codec_block_elements; i += lanes::count) {
      typename lanes::integers v;
      lanes::load(v, from, i);
      v &= static_cast<std::int32_t>(magnitude_bits);
      Isa::maximum(largest, v);
    }
    std::int32_t result = 0;
    for (std::size_t lane = 0; lane < lanes::count; ++lane) result = std::max<std::int32_t>(result, largest[lane]);
    return static_cast<std::uint32_t>(result);
  }

  static float quotient(float dividend, float divisor) {
    vector_of<float, 4> v{dividend, dividend, dividend, dividend};
    portable::divide(v, vector_of<float, 4>{divisor, divisor, divisor, divisor});
    return v[0];
  }

  // The scale is rounded down, so that no code overflows, and is a normal number, so that its reciprocal is finite.
  // Adding 1.5 * 2^23 rounds a float to an integer, and leaves that in its low bits.
  template <class Isa>
  static void quantise(const std::byte* from, std::uint32_t largest, std::byte* to) {
    using lanes = codec_lanes<Isa>;
    const auto nearest = std::bit_cast<std::uint32_t>(quotient(std::bit_cast<float>(largest), largest_code));
    const std::uint32_t scale = std::max<std::uint32_t>(nearest, 0x00800001) - 1;
    const float reciprocal = quotient(1, std::bit_cast<float>(scale));
    for (std::size_t i = 0; i < quarter; i += lanes::count) {
      typename lanes::words packed{};
#ifndef __NVCC__  // which warns of this pragma
#pragma GCC unroll 4
#endif
      for (unsigned part = 0; part < 4; ++part) {
        typename lanes::floats v;
        lanes::load(v, from, i + (part * quarter));
        v *= reciprocal;
        Isa::optimization_barrier(v);
        packed |= (reinterpret_cast<typename lanes::words>(v + 0x1.8p23F) & 0xff) << (8 * part);
      }
      lanes::store(packed, to, i);
    }
    lanes::store(scale, to, quarter);
  }

  template <class Isa>
  static void dequantise(const std::byte* from, float scale, auto use) {
    using lanes = codec_lanes<Isa>;
    for (std::size_t i = 0; i < quarter; i += lanes::count) {
      typename lanes::words packed;
      lanes::load(packed, from, i);
#ifndef __NVCC__  // which warns of this pragma
#pragma GCC unroll 4
#endif
      for (unsigned part = 0; part < 4; ++part) {
        const auto codes = reinterpret_cast<typename lanes::integers>(packed << (24 - (8 * part))) >> 24;
        auto v = __builtin_convertvector(codes, typename lanes::floats) * scale;
        Isa::optimization_barrier(v);
        use(i + (part * quarter), v);
      }
    }
  }

  // The finite elements are quantised as if the others were zero.
  [[gnu::cold, gnu::noinline]] static void encode_specials(const std::byte* from, std::byte* to) {
    std::array<std::uint32_t, codec_block_elements> given;
    std::memcpy(given.data(), from, sizeof given);
    auto finite = given;
    for (std::uint32_t& bits : finite) bits = (bits & magnitude_bits) < infinity_bits ? bits : 0;
    const auto* const bytes = reinterpret_cast<const std::byte*>(finite.data());
    quantise<portable>(bytes, largest_magnitude<portable>(bytes), to);
    for (std::size_t i = 0; i < given.size(); ++i) {
      if ((given[i] & magnitude_bits) > infinity_bits) to[byte_of(i)] = not_a_number;
      if (given[i] == infinity_bits) to[byte_of(i)] = plus_infinity;
      if (given[i] == (infinity_bits | ~magnitude_bits)) to[byte_of(i)] = minus_infinity;
    }
    to[codec_block_elements + 3] |= std::byte{0x80};
  }

  [[gnu::cold, gnu::noinline]] static void decode_specials(const std::byte* from, std::uint32_t scale,
                                                           std::span<std::uint32_t> to) {
    dequantise<portable>(from, std::bit_cast<float>(scale),
                         [&](std::size_t i, const auto& v) { std::memcpy(&to[i], &v, sizeof v); });
    for (std::size_t i = 0; i < to.size(); ++i) {
      if (from[byte_of(i)] == not_a_number) to[i] = infinity_bits | 0x00400000;
      if (from[byte_of(i)] == plus_infinity) to[i] = infinity_bits;
      if (from[byte_of(i)] == minus_infinity) to[i] = infinity_bits | ~magnitude_bits;
    }
  }
};

// The last block of a vector goes through one of these, padded with zeros.
struct alignas(64) float_block : std::array<std::byte, codec_block_elements * sizeof(float)> {};

template <class Format>
struct encode_loop {
  template <class Isa>
  [[gnu::always_inline]] static std::size_t run(const encode_task* task) {
    for (std::size_t first = 0; first < task->count; first += codec_block_elements) {
      const std::byte* values = task->values + (first * sizeof(float));
      auto* const residual = task->residual != nullptr ? reinterpret_cast<std::byte*>(task->residual + first) : nullptr;
      const std::size_t bytes = std::min(task->count - first, codec_block_elements) * sizeof(float);
      float_block padded_values;
      float_block padded_residual;
      std::byte* whole_residual = residual;
      if (bytes < sizeof(float_block)) {
        padded_values = padded_residual = {};
        values = static_cast<std::byte*>(std::memcpy(padded_values.data(), values, bytes));
        if (residual != nullptr)
          whole_residual = static_cast<std::byte*>(std::memcpy(padded_residual.data(), residual, bytes));
      }
      encode_block<Isa>(*task, values, whole_residual, encoded_bytes(Format::format, first));
      if (whole_residual != residual) std::memcpy(residual, whole_residual, bytes);
    }
    return task->count;
  }

 private:
  template <class Isa>
  static void encode_block(const encode_task& task, const std::byte* values, std::byte* residual, std::size_t offset) {
    using lanes = codec_lanes<Isa>;
    using floats = typename lanes::floats;
    float_block sum;
    const auto add = [&](std::size_t i, const floats& term) {
      floats v;
      lanes::load(v, values, i);
      lanes::store(v + term, sum.data(), i);
    };
    for (std::size_t i = 0; residual != nullptr && i < codec_block_elements; i += lanes::count) {
      floats carried;
      lanes::load(carried, residual, i);
      add(i, carried);
    }
    if (residual != nullptr) values = sum.data();
    for (const std::byte* const term : task.terms) {
      Format::template decode<Isa>(term + offset, add);
      values = sum.data();
    }
    Format::template encode<Isa>(values, task.out + offset);
    if (residual == nullptr) return;

    // An infinity or a NaN leaves no error, or it would spoil all later calls.
    Format::template decode<Isa>(task.out + offset, [&](std::size_t i, const floats& sent) {
      floats v;
      lanes::load(v, values, i);
      typename lanes::words is_special;
      lanes::mask_above(is_special, reinterpret_cast<typename lanes::words>(v), infinity_bits - 1);
      lanes::store(reinterpret_cast<typename lanes::words>(v - sent) & ~is_special, residual, i);
    });
  }
};

template <class Format>
struct decode_loop {
  template <class Isa>
  [[gnu::always_inline]] static std::size_t run(const decode_task* task) {
    using lanes = codec_lanes<Isa>;
    const bool divides = task->divisor != 1;
    const auto divisor = typename lanes::floats{} + static_cast<float>(task->divisor);
    for (std::size_t first = 0; first < task->count; first += codec_block_elements) {
      std::byte* const out = task->out + (first * sizeof(float));
      const std::size_t bytes = std::min(task->count - first, codec_block_elements) * sizeof(float);
      float_block padded;
      std::byte* const whole = bytes < sizeof padded ? padded.data() : out;
      Format::template decode<Isa>(task->in + encoded_bytes(Format::format, first),
                                   [&](std::size_t i, const typename lanes::floats& decoded) {
                                     typename lanes::floats v = decoded;
                                     if (divides) Isa::divide(v, divisor);
                                     lanes::store(v, whole, i);
                                   });
      if (whole != out) std::memcpy(out, whole, bytes);
    }
    return task->count;
  }
};

template <template <class> class Loop>
void run_codec(const auto& task, isa set) {
  const default_float_mode mode;
  if (task.format == codec::int8) {
    run_on<Loop<int8_blocks>>(set, &task);
  } else {
    run_on<Loop<bfloat16_blocks>>(set, &task);
  }
}

inline void encode(const encode_task& task, isa set = best_isa()) { run_codec<encode_loop>(task, set); }
inline void decode(const decode_task& task, isa set = best_isa()) { run_codec<decode_loop>(task, set); }

}  // namespace rondo::detail::cpu
