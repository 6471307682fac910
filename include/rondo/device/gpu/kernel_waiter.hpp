// How a thread block waits for peers or for the host, and how it gives up.
#pragma once

#include <cstdint>
#include <rondo/device/gpu/signal_kernels.hpp>

namespace rondo::detail::gpu {

// Each thread has its own, and they agree through `all_ok`.
template <class V>
class kernel_waiter {
 public:
  RONDO_ON_GPU explicit kernel_waiter(const launch_context& launch) : launch_{launch} {}

  // One thread of the block calls this first. `busy` is set while a kernel uses what this block is about to.
  RONDO_ON_GPU void claim(std::uint64_t* busy) {
    const bool failed_before = V::load_relaxed(launch_.failed) != 0;
    if (V::exchange(busy, 1) != 0 && !failed_before) give_up(kernel_error::overlap | kernel_error::in_graph);
    failed_ |= failed_before;
  }

  [[nodiscard]] RONDO_ON_GPU bool has_failed() const { return failed_; }

  // Whether no thread of the block has given up; it returns the same on all, and after false they must all leave. Its
  // barrier also extends each thread's acquires to the others, and lets a release cover the others' writes.
  [[nodiscard]] RONDO_ON_GPU bool all_ok() const { return !V::barrier_any(failed_); }

  // Returns false if the host has halted the kernels or another block has given up. That is seldom asked, because it
  // reads host memory across the bus, and `on_stall` runs as seldom.
  template <class Ready, class OnStall>
  RONDO_ON_GPU bool wait(Ready ready, OnStall on_stall) {
    RONDO_ROLLED
    for (unsigned polls = 1; !failed_ && !ready(); ++polls) {
      if (polls % 256 == 0) {
        on_stall();
        if (V::load_relaxed(launch_.failed) != 0 || V::load_relaxed(&launch_.host->halt) != 0) give_up(0);
      }
      V::pause();
    }
    return !failed_;
  }

  // No host thread waits for the peers of a kernel in a graph, so such a kernel tells the host who keeps it waiting.
  // `step` tells this wait from others, and is zero on the threads that need not report.
  template <class Ready>
  RONDO_ON_GPU bool wait_for_peer(unsigned peer, std::uint64_t step, Ready ready) {
    bool reported = false;
    wait(ready, [&] {
      reported = launch_.launch_id == 0 && step != 0;
      if (reported) V::store_relaxed(&launch_.host->awaited.at[peer], step);
    });
    if (reported) V::store_relaxed(&launch_.host->awaited.at[peer], 0);
    return !failed_;
  }

  // Waits for a `peer_flag`. An acquire invalidates caches on AMD, so the polling is relaxed and one acquire follows.
  RONDO_ON_GPU void await_flag(const std::uint64_t* flag, std::uint64_t expected, unsigned peer, std::uint64_t step) {
    const auto is_of_step = [&](std::uint64_t value) { return ((value ^ expected) & peer_flag::step_mask) == 0; };
    std::uint64_t seen = 0;
    const auto arrived = [&] {
      if (!is_of_step(V::load_relaxed(flag))) return false;
      seen = V::load_acquire(flag);
      return is_of_step(seen);  // a peer that has failed may have withdrawn it
    };
    if (wait_for_peer(peer, step, arrived) && seen != expected) give_up(kernel_error::mismatch | peer);
  }

  // Ends this rank's other waits and all its later kernels. `why` is a `kernel_error`, or zero after a halt.
  RONDO_ON_GPU void give_up(std::uint64_t why) {
    if (why != 0)
      V::store_relaxed(&launch_.host->error_word, why | (launch_.launch_id == 0 ? kernel_error::in_graph : 0));
    V::store_relaxed(launch_.failed, 1);
    failed_ = true;
  }

  // The last thing that a block does after `all_ok` was false.
  RONDO_ON_GPU void leave_failed() const {
    if (launch_.on_user_stream) hold_stream<V>(launch_.host);
  }

 private:
  const launch_context& launch_;
  bool failed_ = false;
};

}  // namespace rondo::detail::gpu
