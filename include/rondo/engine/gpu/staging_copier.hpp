// The mover between a GPU and its ring of pinned memory.
//
// A call that returns early launches one kernel, however long its buffers, which stays until the host has sent it on
// its last trip. So the thread that runs the call only writes and reads pinned words. A call that blocks launches a
// kernel for each trip, and none waits for the host.
#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <rondo/device/gpu/copy_kernels.hpp>
#include <rondo/device/gpu/memory_pool.hpp>
#include <rondo/engine/gpu/kernel_monitor.hpp>
#include <rondo/engine/plan/copy_engine.hpp>

namespace rondo::detail::gpu {

template <class V>
class staging_copier final : copy_engine {
 public:
  staging_copier(const wait_context& waiter, const kernel_monitor& monitor_of_kernels, const device_properties& card,
                 unsigned share)
      : waiter_{waiter},
        monitor_{monitor_of_kernels},
        blocks_{std::min(copy_fifo::max_blocks, share)},
        threads_{card.threads},
        room_{2 * static_cast<std::size_t>(waiter.comm.size)},
        ring_bytes_{ring_bytes(waiter.comm.size)},
        memory_{memory_pool<V>::get().obtain(
            memory_kind::pinned, ring_bytes_ + sizeof(copy_fifo) + (copy_fifo::places * room_ * sizeof(copy_args)),
            true)},
        dock_{*std::construct_at(reinterpret_cast<copy_fifo*>(memory_.get() + ring_bytes_))},
        copies_{reinterpret_cast<copy_args*>(&dock_ + 1)} {}

  // `window` is this rank's, or null.
  void launch(typename V::stream stream, const launch_context& call, std::byte* window) const {
    V::launch_remote(staging_kernel<V>, blocks_, threads_, stream,
                     staging_args{&dock_, copies_, room_, call, reinterpret_cast<std::uint64_t*>(window)});
  }

  [[nodiscard]] const os::mapping& memory() const { return memory_; }

  // For a kernel that has been launched, which goes on until it is dismissed.
  copy_engine& resident() {
    shuttle_.reset();
    return *this;
  }
  void dismiss() { post({}, true); }

  copy_engine& shuttle(typename V::stream stream) {
    shuttle_ = stream;
    return *this;
  }

  // Between the device and ordinary host memory, with a resident kernel.
  void carry(const copy_args& c, bool to_host) {
    const std::size_t half = ring_bytes_ / 2;
    const auto bytes = [&](std::size_t at) { return std::min(half, c.bytes - at); };
    const auto slot = [&](std::size_t at) { return ring() + (at % ring_bytes_); };
    for (std::size_t at = 0; at < c.bytes + half; at += half) {
      const std::uint64_t before = posted_;
      if (at < c.bytes && !to_host) std::memcpy(slot(at), c.from + at, bytes(at));
      if (at < c.bytes) {
        const copy_args leg{to_host ? slot(at) : c.to + at, to_host ? c.from + at : slot(at), bytes(at)};
        start({&leg, 1});
      }
      await(before);
      if (at != 0 && to_host) std::memcpy(c.to + at - half, slot(at - half), bytes(at - half));
    }
  }

 private:
  std::uint64_t start(std::span<const copy_args> copies) override {
    if (copies.empty()) return 0;
    post(copies, shuttle_.has_value());
    if (shuttle_) launch(*shuttle_, {monitor_.words(), 0, false}, nullptr);
    return posted_;
  }

  // This wait is for no peer, so it asks them nothing.
  void await(std::uint64_t trip) override {
    const auto done = [&] {
      return std::all_of(dock_.done.at, dock_.done.at + blocks_, [&](std::uint64_t& n) { return observe(n) >= trip; });
    };
    if (!done()) monitor_.await_own(done, [&] { std::ignore = shuttle_ && V::finished(*shuttle_); });
    waiter_.comm.calls.advances.bump();
  }

  std::byte* ring() override { return memory_.get(); }

  void post(std::span<const copy_args> copies, bool last) {
    if (posted_ >= copy_fifo::places) await(posted_ - copy_fifo::places + 1);
    const std::size_t place = posted_ % copy_fifo::places;
    std::ranges::copy(copies, copies_ + (place * room_));
    dock_.trips.at[place] = {copies.size(), last ? 1U : 0U};
    std::atomic_ref{dock_.posted}.store(++posted_, std::memory_order_release);
  }

  const wait_context& waiter_;
  const kernel_monitor& monitor_;
  unsigned blocks_, threads_;
  std::size_t room_, ring_bytes_;
  os::mapping memory_;
  copy_fifo& dock_;
  copy_args* copies_;
  std::uint64_t posted_ = 0;
  std::optional<typename V::stream> shuttle_;
};

}  // namespace rondo::detail::gpu
