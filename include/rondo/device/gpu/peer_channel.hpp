// A block's handle on the windows of its host's GPUs: the steps from which the peer collectives are made.
//
// Block b of a rank works with block b of the others, in channel b, and never waits for another block of its own. Ranks
// write into each other's windows and read only their own, so no load crosses a link.
//
//   window:   | failed | channel 0 | channel 1 | ...
//   channel:  | step, busy | flags | wires | cells |      of the last three, one for each sender and parity of the step
//
// In a step, every rank writes its cells in its peers' windows, flags them, and waits for all flags. A peer flags step
// s+1 only after it has read step s, so step s+2 may overwrite that with no further word. The step is counted in the
// window, because a graph replays a kernel with the same arguments. All of it starts as zeros.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/device/gpu/host_flags.hpp>

namespace rondo::detail::gpu {

struct channel_header {
  alignas(128) std::uint64_t step;
  std::uint64_t busy;
  alignas(128) array<array<std::uint64_t, max_peers>, 2> flags;
};

struct peer_buffer_layout {
  static constexpr std::size_t header_bytes = 128;
  static constexpr std::size_t ll_payload_bytes = 4096;  // it takes twice that, with the flags

  std::size_t slot_bytes;  // a power of two
  std::size_t channel_bytes;
};

// What every peer kernel is told.
struct device_comm {
  array<std::byte*, max_peers> windows;
  peer_buffer_layout shape;
  launch_context call;
  std::uint64_t signature;
  std::size_t longest;  // of the stretches that the call moves, on any rank
  unsigned chunk_bits;  // a step moves 2^chunk_bits packs of each
  unsigned rank, size;
  int divisor;  // or zero
};

template <class V>
class channel {
 public:
  RONDO_ON_GPU explicit channel(const device_comm& c) : c_{c}, step_{V::load_relaxed(&header(c.rank)->step)} {}

  // Each of these returns the same on all threads of the block, and after false they all leave.
  RONDO_ON_GPU bool open() {
    V::keep_subnormals();
    if (V::thread() == 0) {
      if (V::block() == 0 && c_.call.launch_id != 0) V::store_relaxed(&c_.call.host->started, c_.call.launch_id);
      const bool failed_before = V::load_relaxed(failed()) != 0;
      if (V::exchange(&header(c_.rank)->busy, 1) != 0 && !failed_before) fail_locally(kernel_error::overlap);
      lost_ |= failed_before;
    }
    return agree();
  }

  // The acquires of `await_flags` reach the block's other threads through this.
  [[nodiscard]] RONDO_ON_GPU bool agree() const { return !V::barrier_any(lost_); }

  // The release lets the host take the call for finished, without asking the vendor.
  RONDO_ON_GPU void close() const {
    V::barrier();
    if (V::thread() != 0) return;
    V::store_relaxed(&header(c_.rank)->step, step_);
    V::store_relaxed(&header(c_.rank)->busy, 0);
    if (c_.call.launch_id != 0) V::store_release(&c_.call.host->succeeded.at[V::block()], c_.call.launch_id);
  }

  RONDO_ON_GPU void begin_step() { ++step_; }

  // The release covers what the whole block did before its last barrier. A flag holds the call's signature, and enough
  // of the step to tell it from the one before last.
  RONDO_ON_GPU void post_flags() const {
    RONDO_ROLLED
    for (unsigned peer = first_peer(); peer < c_.size; peer += V::threads())
      V::store_release(flag(peer, c_.rank), stamp());
  }

  // An acquire invalidates caches on AMD, so the polling is relaxed and one acquire follows.
  RONDO_ON_GPU void await_flags() {
    RONDO_ROLLED
    for (unsigned peer = first_peer(); peer < c_.size && !lost_; peer += V::threads()) {
      bool told = false;
      const auto arrived = [&] { return ((V::load_relaxed(flag(c_.rank, peer)) ^ step_) & 0xff) == 0; };
      const auto tell_host = [&] {
        told = c_.call.launch_id == 0 && V::block() == 0;
        if (told) V::store_relaxed(&c_.call.host->awaited.at[peer], step_);
      };
      if (wait(arrived, tell_host) && V::load_acquire(flag(c_.rank, peer)) != stamp())
        fail_locally(kernel_error::mismatch | peer);
      if (told) V::store_relaxed(&c_.call.host->awaited.at[peer], 0);
    }
  }

  // `meanwhile` runs now and then in a long wait.
  template <class Ready, class Meanwhile>
  RONDO_ON_GPU bool wait(Ready ready, Meanwhile meanwhile) {
    const auto hopeless = [&] {
      meanwhile();
      return V::load_relaxed(failed()) != 0 || V::load_relaxed(&c_.call.host->halt) != 0;
    };
    if (!lost_ && !spin<V>(ready, hopeless)) fail_locally(0);
    return !lost_;
  }

  // In `owner`'s window, for the present step.
  [[nodiscard]] RONDO_ON_GPU std::uint64_t* wire(unsigned owner, unsigned sender) const {
    return reinterpret_cast<std::uint64_t*>(header(owner) + 1) +
           (place(sender) * peer_buffer_layout::ll_payload_bytes / 4);
  }
  [[nodiscard]] RONDO_ON_GPU pack* cell(unsigned owner, unsigned sender) const {
    std::byte* const cells =
        reinterpret_cast<std::byte*>(header(owner) + 1) + (4 * peer_buffer_layout::ll_payload_bytes * c_.size);
    return reinterpret_cast<pack*>(cells + (place(sender) * c_.shape.slot_bytes));
  }

 private:
  // The last threads see to the flags, since a small call gives them no data that a fence would hold up.
  RONDO_ON_GPU static unsigned first_peer() { return V::threads() - 1 - V::thread(); }

  [[nodiscard]] RONDO_ON_GPU channel_header* header(unsigned owner) const {
    return reinterpret_cast<channel_header*>(c_.windows.at[owner] + peer_buffer_layout::header_bytes +
                                             (V::block() * c_.shape.channel_bytes));
  }
  [[nodiscard]] RONDO_ON_GPU std::uint64_t* flag(unsigned owner, unsigned sender) const {
    return &header(owner)->flags.at[step_ % 2].at[sender];
  }
  [[nodiscard]] RONDO_ON_GPU std::uint64_t* failed() const {
    return reinterpret_cast<std::uint64_t*>(c_.windows.at[c_.rank]);
  }
  [[nodiscard]] RONDO_ON_GPU std::size_t place(unsigned sender) const { return (step_ % 2 * c_.size) + sender; }
  [[nodiscard]] RONDO_ON_GPU std::uint64_t stamp() const { return (c_.signature << 8) | (step_ & 0xff); }

  // It ends this rank's other waits, and all its later kernels.
  RONDO_ON_GPU void fail_locally(std::uint64_t why) {
    if (why != 0)
      V::store_relaxed(&c_.call.host->error_word, why | (c_.call.launch_id == 0 ? kernel_error::in_graph : 0));
    V::store_relaxed(failed(), 1);
    lost_ = true;
  }

  const device_comm& c_;
  std::uint64_t step_;
  bool lost_ = false;
};

}  // namespace rondo::detail::gpu
