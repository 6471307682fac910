// Copying within a kernel, and the kernel that makes a list of copies.
#pragma once

#include <cstddef>
#include <rondo/device/gpu/kernel_args.hpp>
#include <rondo/device/gpu/vector_loads.hpp>

namespace rondo::detail::gpu {

// This block's part of a copy that `parts` blocks share. A short first piece makes all other stores aligned.
template <class V>
RONDO_ON_GPU void copy_part(const copy_args& copy, unsigned part, unsigned parts) {
  const std::size_t head = head_of(copy.to) < copy.bytes ? head_of(copy.to) : copy.bytes;
  const std::size_t me = (std::size_t{part} * V::threads()) + V::thread();
  if (me == 0) write_some<V>(copy.to, bytes_in_pack(0, head), read_some<V>(copy.from, bytes_in_pack(0, head)));
  const std::size_t stride = std::size_t{parts} * V::threads() * sizeof(pack);
  const bool source_aligned = head_of(copy.from + head) == 0;
  const std::size_t aligned_end = source_aligned ? copy.bytes - ((copy.bytes - head) % sizeof(pack)) : head;
  move_packs<V>(
      head + (me * sizeof(pack)), stride, aligned_end,
      [&](std::size_t at) { return V::template read<pack>(copy.from + at); },
      [&](std::size_t at, pack value) { V::write(copy.to + at, value); });
  move_packs<V>(
      aligned_end + (me * sizeof(pack)), stride, copy.bytes,
      [&](std::size_t at) { return read_some<V>(copy.from + at, bytes_in_pack(at, copy.bytes)); },
      [&](std::size_t at, pack value) { write_some<V>(copy.to + at, bytes_in_pack(at, copy.bytes), value); });
}

// Copies the buffers of a batch into the fusion buffer, or out of it. Each copy gets the same number of blocks.
template <class V>
RONDO_KERNEL batch_copy_kernel(RONDO_ARGUMENT batch_copy_args args) {
  copy_part<V>(args.copies.at[V::block() % args.count], V::block() / args.count, V::blocks() / args.count);
}

}  // namespace rondo::detail::gpu
