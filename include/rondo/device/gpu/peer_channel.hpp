// One thread block's channel to the other GPUs of its island: the primitives from which the peer kernels are made.
// kernel_args.hpp has a picture of the memory.
//
// Block b of a rank works with block b of the other ranks, in channel b, and never waits for another block of its own
// rank. A rank writes into its peers' channels and reads only its own, so no load crosses a link.
//
// In one step, every rank writes its slot in each peer's channel, sets its flag there, and waits for all peers' flags.
// Steps alternate between two sets of slots. A peer flags step s+1 only after it has read step s, so step s+2 may
// overwrite that set with no acknowledgement. The step counter is kept on the GPU, because a graph replays a kernel
// with the same arguments.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/device/gpu/kernel_waiter.hpp>

namespace rondo::detail::gpu {

template <class V>
class channel : public kernel_waiter<V> {
 public:
  RONDO_ON_GPU explicit channel(const device_comm& comm)
      : kernel_waiter<V>{comm.launch},
        comm_{comm},
        step_{V::load_relaxed(&header(comm.rank)->step)},
        ll_step_{V::load_relaxed(&header(comm.rank)->ll_step)} {}

  // Returns `all_ok`, as the other functions that return a bool do.
  RONDO_ON_GPU bool open() {
    V::keep_subnormals();
    if (V::thread() == 0) {
      const launch_context& launch = comm_.launch;
      if (V::block() == 0 && launch.launch_id != 0) V::store_relaxed(&launch.host->started, launch.launch_id);
      this->claim(&header(comm_.rank)->busy);
    }
    return this->all_ok();
  }

  // The release lets the host take the call for finished without asking the runtime.
  RONDO_ON_GPU void close(bool succeeded) const {
    if (!succeeded) return this->leave_failed();
    V::barrier();
    if (V::thread() != 0) return;
    V::store_relaxed(&header(comm_.rank)->step, step_);
    V::store_relaxed(&header(comm_.rank)->ll_step, ll_step_);
    V::store_relaxed(&header(comm_.rank)->busy, 0);
    const launch_context& launch = comm_.launch;
    if (launch.launch_id != 0) V::store_release(&launch.host->succeeded.at[V::block()], launch.launch_id);
  }

  // Calls `round` with the offset of each of this channel's chunks, until it returns false. It does so at least once,
  // so that even an empty call compares signatures.
  template <class Round>
  [[nodiscard]] RONDO_ON_GPU bool for_each_chunk(Round round) const {
    RONDO_ROLLED
    for (std::size_t first = V::block() * chunk_bytes(); round(first);) {
      first += V::blocks() * chunk_bytes();
      if (first >= comm_.longest) return true;
    }
    return false;
  }
  [[nodiscard]] RONDO_ON_GPU std::size_t chunk_bytes() const { return sizeof(pack) << comm_.chunk_bits; }
  [[nodiscard]] RONDO_ON_GPU bool is_first_chunk(std::size_t first) const {
    return first == V::block() * chunk_bytes();
  }

  // Each block and each rank visits the peers from a different one, so that all links of a mesh are busy at once.
  [[nodiscard]] RONDO_ON_GPU unsigned peer_in_turn(unsigned turn) const {
    return first_in_turn_ + turn < comm_.size ? first_in_turn_ + turn : first_in_turn_ + turn - comm_.size;
  }

  RONDO_ON_GPU void begin_step() { ++step_; }
  RONDO_ON_GPU void begin_ll_step() { ++ll_step_; }

  // Ends a step. What the block has written is then visible to the peers' blocks of the same number, and what they
  // have written is visible to it.
  RONDO_ON_GPU bool exchange() {
    V::barrier();
    const std::uint64_t value = (comm_.signature << peer_flag::step_bits) | (step_ & peer_flag::step_mask);
    RONDO_ROLLED
    for (unsigned peer = first_peer(); peer < comm_.size; peer += V::threads())
      V::store_release(flag(peer, comm_.rank), value);
    RONDO_ROLLED
    for (unsigned peer = first_peer(); peer < comm_.size; peer += V::threads())
      this->await_flag(flag(comm_.rank, peer), value, peer, V::block() == 0 ? step_ + ll_step_ : 0);
    return this->all_ok();
  }

  // A step that uses no slot.
  RONDO_ON_GPU bool next_exchange() {
    begin_step();
    return exchange();
  }

  // After an `exchange` that has failed. Peers that have not yet seen this rank's flag then never pass it.
  RONDO_ON_GPU void withdraw_flags() const {
    RONDO_ROLLED
    for (unsigned peer = first_peer(); peer < comm_.size; peer += V::threads())
      V::store_relaxed(flag(peer, comm_.rank), step_ - 2);
  }

  template <class Arrived>
  RONDO_ON_GPU void await_ll_words(unsigned peer, Arrived arrived) {
    this->wait_for_peer(peer, V::block() == 0 ? step_ + ll_step_ : 0, arrived);
  }

  // Where `sender` writes in the channel of `owner`, in the present step.
  [[nodiscard]] RONDO_ON_GPU std::uint64_t* ll_lines(unsigned owner, unsigned sender) const {
    return reinterpret_cast<std::uint64_t*>(header(owner) + 1) +
           (index_of(ll_step_, sender) * channel_layout::ll_payload_bytes / 4);
  }
  [[nodiscard]] RONDO_ON_GPU pack* slot(unsigned owner, unsigned sender) const {
    std::byte* const slots =
        reinterpret_cast<std::byte*>(header(owner) + 1) + (4 * channel_layout::ll_payload_bytes * comm_.size);
    return reinterpret_cast<pack*>(slots + (index_of(step_, sender) * comm_.layout.slot_bytes));
  }

 private:
  // The block's last threads handle the flags, since in a small call they have no data that a fence would wait for.
  RONDO_ON_GPU static unsigned first_peer() { return V::threads() - 1 - V::thread(); }

  [[nodiscard]] RONDO_ON_GPU channel_header* header(unsigned owner) const {
    return reinterpret_cast<channel_header*>(comm_.channels.at[owner] + (V::block() * comm_.layout.channel_bytes));
  }
  [[nodiscard]] RONDO_ON_GPU std::uint64_t* flag(unsigned owner, unsigned sender) const {
    return &header(owner)->flags.at[step_ % 2].at[sender];
  }
  [[nodiscard]] RONDO_ON_GPU std::size_t index_of(std::uint64_t step, unsigned sender) const {
    return (step % 2 * comm_.size) + sender;
  }

  const device_comm& comm_;
  std::uint64_t step_, ll_step_;
  unsigned first_in_turn_ = (comm_.rank + 1 + V::block()) % comm_.size;
};

}  // namespace rondo::detail::gpu
