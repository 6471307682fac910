// The kernels that copy: one that packs and unpacks a batch, and the ferry, which copies whatever the host tells it to.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/core/coll_args.hpp>
#include <rondo/device/gpu/host_flags.hpp>

namespace rondo::detail::gpu {

// This block's part of a copy that `parts` blocks share. The stores are aligned.
template <class V>
RONDO_ON_GPU void copy_part(const copy_args& c, unsigned part, unsigned parts) {
  const std::size_t head = head_of(c.to) < c.bytes ? head_of(c.to) : c.bytes;
  const std::size_t me = (std::size_t{part} * V::threads()) + V::thread();
  if (me == 0) write_some<V>(c.to, fill_of(0, head), read_some<V>(c.from, fill_of(0, head)));
  stream_packs<V>(
      head + (me * sizeof(pack)), std::size_t{parts} * V::threads() * sizeof(pack), c.bytes,
      [&](std::size_t at) { return read_some<V>(c.from + at, fill_of(at, c.bytes)); },
      [&](std::size_t at, pack value) { write_some<V>(c.to + at, fill_of(at, c.bytes), value); });
}

// It travels as the kernel's argument, which a graph keeps and which may have 4 KiB.
struct copy_list {
  static constexpr unsigned most = 160;

  array<copy_args, most> copies;
  unsigned count;
};

// Its blocks are a multiple of the copies.
template <class V>
RONDO_KERNEL batch_copy_kernel(RONDO_ARGUMENT copy_list list) {
  copy_part<V>(list.copies.at[V::block() % list.count], V::block() / list.count, V::blocks() / list.count);
}

// In pinned memory. The host writes trip t, which is a list of copies, into place t mod `places`.
struct copy_fifo {
  static constexpr unsigned places = 4, max_blocks = 8;

  struct trip {
    std::uint64_t copies, last;
  };

  alignas(128) std::uint64_t posted;  // how many trips; a release, which the ferry acquires
  array<trip, places> trips;
  alignas(128) array<std::uint64_t, max_blocks> done;  // by each block; releases, which the host acquires
};

struct staging_args {
  copy_fifo* dock;
  const copy_args* copies;  // `room` for each place
  std::size_t room;
  launch_context call;
  std::uint64_t* failed;  // if set, the word that keeps later peer kernels from passing on what never arrived
};

// Makes trips until one is the last.
template <class V>
RONDO_KERNEL staging_kernel(RONDO_ARGUMENT staging_args o) {
  const bool leads = V::thread() == 0;
  std::uint64_t* const done = &o.dock->done.at[V::block()];
  const launch_context& call = o.call;
  if (leads && V::block() == 0 && call.launch_id != 0) V::store_relaxed(&call.host->started, call.launch_id);
  const auto word = [](const auto* at) { return V::template read<std::uint64_t>(static_cast<const void*>(at)); };
  const auto hopeless = [&] { return V::load_relaxed(&call.host->halt) != 0; };

  // The trips that a halted kernel has left undone are not for the next one.
  bool halted = leads && call.launch_id != 0 && hopeless();
  for (std::uint64_t trip = V::load_relaxed(done);;) {
    if (leads && !halted) halted = !spin<V>([&] { return V::load_relaxed(&o.dock->posted) > trip; }, hopeless);
    if (leads && !halted) static_cast<void>(V::load_acquire(&o.dock->posted));
    if (halted && o.failed != nullptr) V::store_relaxed(o.failed, 1);
    if (V::barrier_any(halted)) {
      if (call.on_users_stream) hold_stream<V>(call.host);
      return;
    }
    const std::uint64_t count = word(&o.dock->trips.at[trip % copy_fifo::places].copies);
    const bool last = word(&o.dock->trips.at[trip % copy_fifo::places].last) != 0;
    for (std::uint64_t i = 0; i < count; ++i) {
      const copy_args* const c = o.copies + (trip % copy_fifo::places * o.room) + i;
      copy_part<V>({recast<std::byte*>(word(&c->to)), recast<const std::byte*>(word(&c->from)), word(&c->bytes)},
                   static_cast<unsigned>((V::block() + i) % V::blocks()), V::blocks());
    }
    V::barrier();
    ++trip;
    if (leads) V::store_release(done, trip);
    if (last) return;
  }
}

}  // namespace rondo::detail::gpu
