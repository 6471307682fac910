// Copies between a GPU and a ring of pinned host memory, by posting copies to the staging kernel through a FIFO.
//
// For an async call or a call on a stream, the calling thread launches one persistent kernel, however long the buffers
// are. It runs until the host posts a last entry, so the progress thread only writes and reads pinned words. A blocking
// call instead launches one kernel for each entry, and none of those waits for the host.
#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <rondo/engine/gpu/kernel_monitor.hpp>
#include <rondo/engine/gpu/memory_pool.hpp>
#include <rondo/engine/plan/staging_copy_interface.hpp>

namespace rondo::detail::gpu {

class staging_copier final : copy_engine {
 public:
  // The kernel takes no more than one rank's part of the multiprocessors, in case all ranks share a GPU.
  staging_copier(const runtime& rt, const device_properties& properties, const wait_context& waiter,
                 const kernel_monitor& monitor)
      : rt_{rt},
        waiter_{waiter},
        monitor_{monitor},
        grid_{
            std::clamp(properties.multiprocessors / static_cast<unsigned>(waiter.comm.size), 1U, copy_fifo::max_blocks),
            properties.threads},
        max_copies_{2 * static_cast<std::size_t>(waiter.comm.size)},
        ring_bytes_{ring_bytes(waiter.comm.size)},
        memory_{memory_pool::of(rt).allocate(
            memory_kind::pinned, ring_bytes_ + sizeof(copy_fifo) + (copy_fifo::depth * max_copies_ * sizeof(copy_args)),
            true)},
        fifo_{*std::construct_at(reinterpret_cast<copy_fifo*>(memory_.get() + ring_bytes_))},
        copies_{reinterpret_cast<copy_args*>(&fifo_ + 1)} {}

  [[nodiscard]] const os::mapping& memory() const { return memory_; }

  // `peer_buffer` is this rank's, or null if the communicator has no peer memory.
  void launch_kernel(stream_handle stream, const launch_context& launch, std::byte* peer_buffer) const {
    rt_.launch_remote(
        rt_.kernels().staging, grid_, stream,
        staging_args{&fifo_, copies_, max_copies_, launch, reinterpret_cast<std::uint64_t*>(peer_buffer)});
  }

  // Copies go to a kernel that has been launched already. It runs until `end_persistent_kernel`.
  copy_engine& with_persistent_kernel() {
    launch_stream_.reset();
    return *this;
  }
  void end_persistent_kernel() {
    launch_stream_.reset();
    post({}, true);
  }

  // Each list of copies launches a kernel of its own on `stream`.
  copy_engine& with_kernel_per_copy(stream_handle stream) {
    launch_stream_ = stream;
    return *this;
  }

  // Has the persistent kernel copy between the GPU and unpinned host memory. The data passes through the two halves of
  // the ring in turn, so that the CPU copies one half while the kernel copies the other.
  void copy_unpinned(const copy_args& copy, bool to_host) {
    launch_stream_.reset();
    const std::size_t half = ring_bytes_ / 2;
    const auto bytes = [&](std::size_t at) { return std::min(half, copy.bytes - at); };
    const auto slot = [&](std::size_t at) { return ring() + (at % ring_bytes_); };
    for (std::size_t at = 0; at < copy.bytes + half; at += half) {
      const std::uint64_t previous = posted_;
      if (at < copy.bytes) {
        if (!to_host) std::memcpy(slot(at), copy.from + at, bytes(at));
        const copy_args part{to_host ? slot(at) : copy.to + at, to_host ? copy.from + at : slot(at), bytes(at)};
        start({&part, 1});
      }
      await(previous);
      if (at != 0 && to_host) std::memcpy(copy.to + at - half, slot(at - half), bytes(at - half));
    }
  }

 private:
  std::uint64_t start(std::span<const copy_args> copies) override {
    if (copies.empty()) return 0;
    post(copies, launch_stream_.has_value());
    if (launch_stream_) launch_kernel(*launch_stream_, {monitor_.flags(), 0, false}, nullptr);
    return posted_;
  }

  // Waits until the kernel has finished that many entries. A blocking call asks the runtime about its stream before it
  // sleeps, which throws if the GPU has faulted.
  void await(std::uint64_t entries) override {
    const auto done = [&] {
      return std::all_of(fifo_.done.at, fifo_.done.at + grid_.blocks,
                         [&](std::uint64_t& finished) { return load_flag(finished) >= entries; });
    };
    const auto probe = [&] {
      if (launch_stream_) std::ignore = rt_.finished(*launch_stream_);
    };
    if (!done()) monitor_.await_gpu(waiter_.options, done, probe);
    waiter_.comm.calls.advances.bump();
  }

  std::byte* ring() override { return memory_.get(); }

  void post(std::span<const copy_args> copies, bool last) {
    if (posted_ >= copy_fifo::depth) await(posted_ - copy_fifo::depth + 1);
    const std::size_t slot = posted_ % copy_fifo::depth;
    std::ranges::copy(copies, copies_ + (slot * max_copies_));
    fifo_.entries.at[slot] = {copies.size(), last ? 1U : 0U};
    std::atomic_ref{fifo_.posted}.store(++posted_, std::memory_order_release);
  }

  const runtime& rt_;
  const wait_context& waiter_;
  const kernel_monitor& monitor_;
  grid grid_;
  std::size_t max_copies_;  // in one entry
  std::size_t ring_bytes_;
  os::mapping memory_;  // | ring | FIFO | the entries' lists of copies |
  copy_fifo& fifo_;
  copy_args* copies_;
  std::uint64_t posted_ = 0;
  std::optional<stream_handle> launch_stream_;  // unset while a persistent kernel does the copies
};

}  // namespace rondo::detail::gpu
