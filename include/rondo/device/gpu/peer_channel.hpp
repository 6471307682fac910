// One thread block's channel to the other GPUs of its host: the primitives from which the peer kernels are made.
// kernel_args.hpp has a picture of the memory.
//
// Block b of a rank works with block b of the other ranks, in channel b, and never waits for another block of its own
// rank. A rank writes into its peers' buffers and reads only its own, so no load crosses a link.
//
// In one step, every rank writes its slot in each peer's buffer, sets its flag there, and waits for all peers' flags.
// Steps alternate between two sets of slots. A peer flags step s+1 only after it has read step s, so step s+2 may
// overwrite that set with no acknowledgement. The step counter is kept on the GPU, because a graph replays a kernel
// with the same arguments.
#pragma once

#include <cstddef>
#include <cstdint>
#include <rondo/device/gpu/signal_kernels.hpp>

namespace rondo::detail::gpu {

template <class V>
class channel {
 public:
  RONDO_ON_GPU explicit channel(const device_comm& comm)
      : comm_{comm}, step_{V::load_relaxed(&header(comm.rank)->step)} {}

  // Like `all_ok`, it returns the same on all threads of the block. After false they must all leave.
  RONDO_ON_GPU bool open() {
    V::keep_subnormals();
    if (V::thread() == 0) {
      const launch_context& launch = comm_.launch;
      if (V::block() == 0 && launch.launch_id != 0) V::store_relaxed(&launch.host->started, launch.launch_id);
      const bool failed_before = V::load_relaxed(failed_word()) != 0;
      if (V::exchange(&header(comm_.rank)->busy, 1) != 0 && !failed_before) give_up(kernel_error::overlap);
      failed_ |= failed_before;
    }
    return all_ok();
  }

  // Whether no thread of the block has given up. Its barrier also extends the acquires of `await_flags` to all threads.
  [[nodiscard]] RONDO_ON_GPU bool all_ok() const { return !V::barrier_any(failed_); }

  // The release lets the host take the call for finished without asking the runtime.
  RONDO_ON_GPU void close() const {
    V::barrier();
    if (V::thread() != 0) return;
    V::store_relaxed(&header(comm_.rank)->step, step_);
    V::store_relaxed(&header(comm_.rank)->busy, 0);
    const launch_context& launch = comm_.launch;
    if (launch.launch_id != 0) V::store_release(&launch.host->succeeded.at[V::block()], launch.launch_id);
  }

  RONDO_ON_GPU void begin_step() { ++step_; }

  // The release covers all that the block wrote before its last barrier.
  RONDO_ON_GPU void post_flags() const {
    RONDO_ROLLED
    for (unsigned peer = first_peer(); peer < comm_.size; peer += V::threads())
      V::store_release(flag(peer, comm_.rank), flag_value());
  }

  // An acquire invalidates caches on AMD, so the polling is relaxed and one acquire follows. No host thread waits for a
  // kernel in a graph, so such a kernel tells the host which peers keep it waiting.
  RONDO_ON_GPU void await_flags() {
    RONDO_ROLLED
    for (unsigned peer = first_peer(); peer < comm_.size && !failed_; peer += V::threads()) {
      bool reported = false;
      const auto arrived = [&] { return ((V::load_relaxed(flag(comm_.rank, peer)) ^ step_) & 0xff) == 0; };
      const auto report_wait = [&] {
        reported = comm_.launch.launch_id == 0 && V::block() == 0;
        if (reported) V::store_relaxed(&comm_.launch.host->awaited.at[peer], step_);
      };
      if (wait(arrived, report_wait) && V::load_acquire(flag(comm_.rank, peer)) != flag_value())
        give_up(kernel_error::mismatch | peer);
      if (reported) V::store_relaxed(&comm_.launch.host->awaited.at[peer], 0);
    }
  }

  // Returns false if the host has halted the kernels or another block has given up. `on_stall` runs now and then in a
  // long wait.
  template <class Ready, class OnStall>
  RONDO_ON_GPU bool wait(Ready ready, OnStall on_stall) {
    const auto should_stop = [&] {
      on_stall();
      return V::load_relaxed(failed_word()) != 0 || V::load_relaxed(&comm_.launch.host->halt) != 0;
    };
    if (!failed_ && !spin<V>(ready, should_stop)) give_up(0);
    return !failed_;
  }

  // Where `sender` writes in the peer buffer of `owner`, in the present step.
  [[nodiscard]] RONDO_ON_GPU std::uint64_t* ll_lines(unsigned owner, unsigned sender) const {
    return reinterpret_cast<std::uint64_t*>(header(owner) + 1) +
           (slot_index(sender) * peer_buffer_layout::ll_payload_bytes / 4);
  }
  [[nodiscard]] RONDO_ON_GPU pack* slot(unsigned owner, unsigned sender) const {
    std::byte* const slots =
        reinterpret_cast<std::byte*>(header(owner) + 1) + (4 * peer_buffer_layout::ll_payload_bytes * comm_.size);
    return reinterpret_cast<pack*>(slots + (slot_index(sender) * comm_.layout.slot_bytes));
  }

 private:
  // The block's last threads handle the flags, since in a small call they have no data that a fence would wait for.
  RONDO_ON_GPU static unsigned first_peer() { return V::threads() - 1 - V::thread(); }

  [[nodiscard]] RONDO_ON_GPU channel_header* header(unsigned owner) const {
    return reinterpret_cast<channel_header*>(comm_.buffers.at[owner] + peer_buffer_layout::header_bytes +
                                             (V::block() * comm_.layout.channel_bytes));
  }
  [[nodiscard]] RONDO_ON_GPU std::uint64_t* flag(unsigned owner, unsigned sender) const {
    return &header(owner)->flags.at[step_ % 2].at[sender];
  }
  [[nodiscard]] RONDO_ON_GPU std::uint64_t* failed_word() const {
    return reinterpret_cast<std::uint64_t*>(comm_.buffers.at[comm_.rank]);
  }
  [[nodiscard]] RONDO_ON_GPU std::size_t slot_index(unsigned sender) const { return (step_ % 2 * comm_.size) + sender; }

  // The call's signature, and enough of the step to tell it from the step before last.
  [[nodiscard]] RONDO_ON_GPU std::uint64_t flag_value() const { return (comm_.signature << 8) | (step_ & 0xff); }

  // Ends this rank's other waits and all its later peer kernels. `why` is a `kernel_error`, or zero after a halt.
  RONDO_ON_GPU void give_up(std::uint64_t why) {
    const launch_context& launch = comm_.launch;
    if (why != 0)
      V::store_relaxed(&launch.host->error_word, why | (launch.launch_id == 0 ? kernel_error::in_graph : 0));
    V::store_relaxed(failed_word(), 1);
    failed_ = true;
  }

  const device_comm& comm_;
  std::uint64_t step_;
  bool failed_ = false;
};

}  // namespace rondo::detail::gpu
