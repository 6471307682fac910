// The kernel of every call that needs the host for its messages. It stays on its stream for the whole call, and does
// all of the call's folds and copies, so the proxy needs no launch and touches no data. work_fifo.hpp has their memory.
//
// The entries of a FIFO run in order: its blocks share each one, and none begins an entry before all have ended the
// last.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/device/gpu/copy_kernels.hpp>
#include <rondo/device/gpu/fold_kernels.hpp>
#include <rondo/device/gpu/kernel_waiter.hpp>
#include <rondo/device/gpu/work_fifo.hpp>

namespace rondo::detail::gpu {

// A block's copy of its present entry, in shared memory.
struct fetched_entry {
  work_entry entry;
  unsigned packs;
};

template <class V>
class worker : public kernel_waiter<V> {
 public:
  RONDO_ON_GPU explicit worker(const work_args& args)
      : kernel_waiter<V>{args.launch},
        part{V::block() % args.blocks_each},
        parts{args.blocks_each},
        args_{args},
        fifo_{args.fifos + (V::block() / parts)},
        blocks_{args.blocks + (V::block() / parts)},
        next_{V::load_relaxed(&blocks_->done.at[part])} {}

  // After a halt, the FIFO may hold entries of an earlier call. The release of the token lets the network read what
  // earlier kernels have written to the user's buffers.
  RONDO_ON_GPU void start() {
    if (V::thread() != 0) return;
    this->claim(&blocks_->busy.at[part]);
    if (V::load_relaxed(&args_.launch.host->halt) != 0) this->give_up(0);
    if (!this->has_failed() && V::block() == 0) V::store_release(&fifo_->started, args_.token);
  }

  // Waits for the next entry and for the end of the last, and returns `all_ok`.
  RONDO_ON_GPU bool fetch(fetched_entry& into) {
    const std::size_t slot = next_ % work_fifo::depth;
    const std::uint64_t* const posted = &fifo_->posted.at[slot];
    const auto is_posted = [&] { return V::load_relaxed(posted) >> work_fifo::length_bits > next_; };
    if (V::thread() == 0 && this->wait(is_posted, [] {}))
      into.packs = static_cast<unsigned>(V::load_acquire(posted) % (1U << work_fifo::length_bits));
    RONDO_ROLLED
    for (unsigned other = V::threads() - 1 - V::thread(); other < parts; other += V::threads()) {
      const std::uint64_t* const done = &blocks_->done.at[other];
      if (this->wait([&] { return V::load_relaxed(done) >= next_; }, [] {})) static_cast<void>(V::load_acquire(done));
    }
    if (!this->all_ok()) return false;

    const auto* const from = reinterpret_cast<const pack*>(&fifo_->entries.at[slot]);
    RONDO_ROLLED
    for (unsigned i = V::thread(); i < into.packs; i += V::threads()) {
      const auto value = V::template read<pack>(from + i);
      __builtin_memcpy(reinterpret_cast<std::byte*>(&into.entry) + (i * sizeof value), &value, sizeof value);
    }
    V::barrier();
    return true;
  }

  // Each block starts at a different copy of the list, so that all links of a mesh are busy at once. A short copy fits
  // into its first part, so the parts are rotated too: otherwise one block would make all the short copies.
  RONDO_ON_GPU void copy(const work_entry& entry) const {
    RONDO_ROLLED
    for (unsigned turn = 0; turn < entry.count; ++turn) {
      const unsigned i = (part + turn) % entry.count;
      const copy_args each = entry.copies.at[i];
      copy_part<V>(each, (part + i) % parts, parts);
    }
  }

  // Only the FIFO's first block signals and waits. That is enough, because all blocks have ended the entry before, and
  // none begins the next until this one has ended.
  RONDO_ON_GPU void meet_peers(const barrier_args& barrier) {
    if (part != 0) return;
    RONDO_ROLLED
    for (unsigned peer = V::thread(); peer < barrier.size; peer += V::threads())
      V::store_release(barrier.remote.at[peer], barrier.value);
    RONDO_ROLLED
    for (unsigned peer = V::thread(); peer < barrier.size; peer += V::threads())
      this->await_flag(barrier.arrivals + peer, barrier.value, peer, barrier.call);
    if (!barrier.withdraws || this->all_ok()) return;
    RONDO_ROLLED
    for (unsigned peer = V::thread(); peer < barrier.size; peer += V::threads())
      V::store_relaxed(barrier.remote.at[peer], barrier.value - 2);
  }

  // Tells the other blocks and the proxy that this block has ended its entry, and returns `all_ok`.
  RONDO_ON_GPU bool finish(bool exits) {
    if (!this->all_ok()) return false;
    ++next_;
    if (V::thread() != 0) return true;
    if (exits) V::store_relaxed(&blocks_->busy.at[part], 0);
    V::store_release(&blocks_->done.at[part], next_);
    V::store_release(&fifo_->done.at[part], next_);
    return true;
  }

  const unsigned part, parts;  // this block's number among those of its FIFO

 private:
  const work_args& args_;
  work_fifo* fifo_;
  work_blocks* blocks_;
  std::uint64_t next_;
};

template <class V, class Rule>
RONDO_KERNEL work_kernel(RONDO_ARGUMENT work_args args) {
  auto& fetched = V::template shared<fetched_entry>();
  const work_entry& entry = fetched.entry;
  worker<V> block{args};
  block.start();
  RONDO_ROLLED
  while (block.fetch(fetched)) {
    const work_entry::type kind = entry.kind;
    if (kind == work_entry::type::copy) block.copy(entry);
    if (kind == work_entry::type::fold) fold_part<V, Rule>(entry.fold, block.part, block.parts);
    if (kind == work_entry::type::barrier) block.meet_peers(entry.barrier);
    if (!block.finish(kind == work_entry::type::exit)) break;
    if (kind == work_entry::type::exit) return;
  }
  block.leave_failed();
}

}  // namespace rondo::detail::gpu
