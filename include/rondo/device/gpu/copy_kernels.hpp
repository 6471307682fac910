// The kernels that copy: one for a list that is known at launch, and one for copies that the host posts while it runs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/device/gpu/signal_kernels.hpp>
#include <rondo/device/gpu/vector_loads.hpp>

namespace rondo::detail::gpu {

// This block's part of a copy that `parts` blocks share. A short first piece makes all other stores aligned.
template <class V>
RONDO_ON_GPU void copy_part(const copy_args& copy, unsigned part, unsigned parts) {
  const std::size_t head = head_of(copy.to) < copy.bytes ? head_of(copy.to) : copy.bytes;
  const std::size_t me = (std::size_t{part} * V::threads()) + V::thread();
  if (me == 0) write_some<V>(copy.to, bytes_in_pack(0, head), read_some<V>(copy.from, bytes_in_pack(0, head)));
  move_packs<V>(
      head + (me * sizeof(pack)), std::size_t{parts} * V::threads() * sizeof(pack), copy.bytes,
      [&](std::size_t at) { return read_some<V>(copy.from + at, bytes_in_pack(at, copy.bytes)); },
      [&](std::size_t at, pack value) { write_some<V>(copy.to + at, bytes_in_pack(at, copy.bytes), value); });
}

// Copies the buffers of a batch into the fusion buffer, or out of it. Each copy gets the same number of blocks.
template <class V>
RONDO_KERNEL batch_copy_kernel(RONDO_ARGUMENT batch_copy_args args) {
  copy_part<V>(args.copies.at[V::block() % args.count], V::block() / args.count, V::blocks() / args.count);
}

// Moves data between the GPU and pinned host memory. It runs the entries of the FIFO as the host posts them, until one
// is marked as the last.
template <class V>
RONDO_KERNEL staging_kernel(RONDO_ARGUMENT staging_args args) {
  const bool leader = V::thread() == 0;
  std::uint64_t* const done = &args.fifo->done.at[V::block()];
  const launch_context& launch = args.launch;
  if (leader && V::block() == 0 && launch.launch_id != 0) V::store_relaxed(&launch.host->started, launch.launch_id);
  const auto word = [](const auto* at) { return V::template read<std::uint64_t>(static_cast<const void*>(at)); };
  const auto must_halt = [&] { return V::load_relaxed(&launch.host->halt) != 0; };

  // Look for a halt before the first entry: one that is already posted may belong to an earlier kernel that was halted.
  bool halted = leader && launch.launch_id != 0 && must_halt();
  for (std::uint64_t next = V::load_relaxed(done);;) {
    if (leader && !halted) halted = !spin<V>([&] { return V::load_relaxed(&args.fifo->posted) > next; }, must_halt);
    if (leader && !halted) static_cast<void>(V::load_acquire(&args.fifo->posted));
    if (halted && args.failed != nullptr) V::store_relaxed(args.failed, 1);
    if (V::barrier_any(halted)) {
      if (launch.on_user_stream) hold_stream<V>(launch.host);
      return;
    }
    const std::uint64_t count = word(&args.fifo->entries.at[next % copy_fifo::depth].copies);
    const bool last = word(&args.fifo->entries.at[next % copy_fifo::depth].last) != 0;
    for (std::uint64_t i = 0; i < count; ++i) {
      const copy_args* const c = args.copies + (next % copy_fifo::depth * args.max_copies) + i;
      copy_part<V>({bit_cast<std::byte*>(word(&c->to)), bit_cast<const std::byte*>(word(&c->from)), word(&c->bytes)},
                   static_cast<unsigned>((V::block() + i) % V::blocks()), V::blocks());
    }
    V::barrier();
    ++next;
    if (leader) V::store_release(done, next);
    if (last) return;
  }
}

}  // namespace rondo::detail::gpu
