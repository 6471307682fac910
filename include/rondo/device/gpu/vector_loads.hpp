// How kernels load and store: a pack of 16 bytes at a time, and less at the ends of a buffer or where it is not
// aligned.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/device/gpu/vendor.hpp>

namespace rondo::detail::gpu {

template <class To, class From>
RONDO_ON_GPU To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

RONDO_ON_GPU std::uintptr_t address_of(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

// How many bytes lie before the first aligned pack.
RONDO_ON_GPU std::size_t head_of(const void* pointer) { return (0 - address_of(pointer)) % sizeof(pack); }

// How many bytes of a buffer of `bytes` lie in the pack at `offset`.
RONDO_ON_GPU unsigned bytes_in_pack(std::size_t offset, std::size_t bytes) {
  return static_cast<unsigned>(offset >= bytes ? 0 : bytes - offset < sizeof(pack) ? bytes - offset : sizeof(pack));
}

// These two shift the pack by one unit at a time. Indexing it with a variable would move it from registers to memory.
template <class V, class Unit>
RONDO_ON_GPU pack read_units(const std::byte* from, unsigned bytes) {
  constexpr unsigned bits = 8 * sizeof(Unit);
  pack value{};
  RONDO_ROLLED
  for (unsigned left = bytes; left != 0; left -= unsigned{sizeof(Unit)})
    value = {(value.low << bits) | V::template read<Unit>(from + left - sizeof(Unit)),
             (value.high << bits) | (value.low >> (64 - bits))};
  return value;
}

template <class V, class Unit>
RONDO_ON_GPU void write_units(std::byte* to, unsigned bytes, pack value) {
  constexpr unsigned bits = 8 * sizeof(Unit);
  RONDO_ROLLED
  for (unsigned done = 0; done != bytes; done += unsigned{sizeof(Unit)}) {
    V::write(to + done, static_cast<Unit>(value.low));
    value = {(value.low >> bits) | (value.high << (64 - bits)), value.high >> bits};
  }
}

// Reads up to 16 bytes from any address. The rest of the pack is zero.
template <class V>
RONDO_ON_GPU pack read_some(const std::byte* from, unsigned bytes) {
  if (bytes == sizeof(pack) && head_of(from) == 0) return V::template read<pack>(from);
  return (address_of(from) | bytes) % 4 == 0 ? read_units<V, std::uint32_t>(from, bytes)
                                             : read_units<V, std::uint8_t>(from, bytes);
}

template <class V>
RONDO_ON_GPU void write_some(std::byte* to, unsigned bytes, pack value) {
  if (bytes == sizeof(pack) && head_of(to) == 0) return V::write(to, value);
  if ((address_of(to) | bytes) % 4 == 0) {
    write_units<V, std::uint32_t>(to, bytes, value);
  } else {
    write_units<V, std::uint8_t>(to, bytes, value);
  }
}

// Runs put(i, get(i)) for i = first, first + stride, ... below `end`. To hide latency, a thread issues several loads
// before it uses the first.
template <class V, class Index, class Get, class Put>
RONDO_ON_GPU void move_packs(Index first, Index stride, Index end, Get get, Put put) {
  constexpr unsigned in_flight = 4;
  RONDO_ROLLED
  for (Index i = first; i < end; i += in_flight * stride) {
    array<pack, in_flight> loaded{};
    RONDO_UNROLLED
    for (unsigned k = 0; k < in_flight; ++k)
      if (i + (k * stride) < end) loaded.at[k] = get(i + (k * stride));
    V::await_loads();
    RONDO_UNROLLED
    for (unsigned k = 0; k < in_flight; ++k)
      if (i + (k * stride) < end) put(i + (k * stride), loaded.at[k]);
  }
}

}  // namespace rondo::detail::gpu
