// Moving 16 bytes at a time, and fewer at the ends of a buffer or where it is not aligned.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/device/gpu/vendor.hpp>

namespace rondo::detail::gpu {

// An array that kernels can use with no extra flag to the compiler.
template <class T, std::size_t N>
struct array {
  T at[N];  // NOLINT(modernize-avoid-c-arrays)
};

template <class To, class From>
RONDO_ON_GPU To recast(const From& from) {
  return __builtin_bit_cast(To, from);
}

RONDO_ON_GPU std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

// How many bytes lie before the first aligned pack.
RONDO_ON_GPU std::size_t head_of(const void* pointer) { return (0 - address_of(pointer)) % sizeof(pack); }

// How many of `bytes` the pack at `offset` holds.
RONDO_ON_GPU unsigned fill_of(std::size_t offset, std::size_t bytes) {
  return static_cast<unsigned>(offset >= bytes ? 0 : bytes - offset < sizeof(pack) ? bytes - offset : sizeof(pack));
}

// These two shift a pack along, since an index that is not constant would put it in memory.
template <class V, class Unit>
RONDO_ON_GPU pack read_units(const std::byte* from, unsigned bytes) {
  constexpr unsigned bits = 8 * sizeof(Unit);
  pack all{};
  RONDO_ROLLED
  for (unsigned left = bytes; left != 0; left -= unsigned{sizeof(Unit)})
    all = {(all.low << bits) | V::template read<Unit>(from + left - sizeof(Unit)),
           (all.high << bits) | (all.low >> (64 - bits))};
  return all;
}

template <class V, class Unit>
RONDO_ON_GPU void write_units(std::byte* to, unsigned bytes, pack all) {
  constexpr unsigned bits = 8 * sizeof(Unit);
  RONDO_ROLLED
  for (unsigned done = 0; done != bytes; done += unsigned{sizeof(Unit)}) {
    V::write(to + done, static_cast<Unit>(all.low));
    all = {(all.low >> bits) | (all.high << (64 - bits)), all.high >> bits};
  }
}

// Up to a pack's bytes from any address. The rest are zero.
template <class V>
RONDO_ON_GPU pack read_some(const std::byte* from, unsigned bytes) {
  if (bytes == sizeof(pack) && head_of(from) == 0) return V::template read<pack>(from);
  return (address_of(from) | bytes) % 4 == 0 ? read_units<V, std::uint32_t>(from, bytes)
                                             : read_units<V, std::uint8_t>(from, bytes);
}

template <class V>
RONDO_ON_GPU void write_some(std::byte* to, unsigned bytes, pack all) {
  if (bytes == sizeof(pack) && head_of(to) == 0) return V::write(to, all);
  (address_of(to) | bytes) % 4 == 0 ? write_units<V, std::uint32_t>(to, bytes, all)
                                    : write_units<V, std::uint8_t>(to, bytes, all);
}

// put(i, get(i)) for i = first, first + stride, ... below `end`. A thread issues several loads before it needs one.
template <class V, class Index, class Get, class Put>
RONDO_ON_GPU void stream_packs(Index first, Index stride, Index end, Get get, Put put) {
  constexpr unsigned in_flight = 4;
  RONDO_ROLLED
  for (Index i = first; i < end; i += in_flight * stride) {
    array<pack, in_flight> held{};
    RONDO_UNROLLED
    for (unsigned k = 0; k < in_flight; ++k)
      if (i + (k * stride) < end) held.at[k] = get(i + (k * stride));
    V::await_loads();
    RONDO_UNROLLED
    for (unsigned k = 0; k < in_flight; ++k)
      if (i + (k * stride) < end) put(i + (k * stride), held.at[k]);
  }
}

}  // namespace rondo::detail::gpu
