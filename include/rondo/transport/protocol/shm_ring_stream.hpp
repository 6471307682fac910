// A byte stream through two single-producer, single-consumer rings in shared memory, one for each direction.
//
// A Unix socket passes the memory's descriptor. Afterwards it wakes a peer that sleeps, and shows when the peer has
// gone.
//
//   | one page: the counters of side 0 and side 1 | the ring that side 0 writes | the ring that side 1 writes |
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <rondo/core/alignment.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/os/memory.hpp>
#include <rondo/transport/protocol/byte_stream.hpp>
#include <utility>

namespace rondo::detail {

class shm_ring_stream final : public byte_stream {
 public:
  // The creator is side 0. Rings shrink as a host has more ranks, to bound the memory that each rank needs.
  shm_ring_stream(os::descriptor socket, bool creator, int local_ranks)
      : socket_{std::move(socket)},
        side_{creator ? 0U : 1U},
        capacity_{std::bit_floor(
            std::clamp<std::size_t>((4U << 20) / static_cast<unsigned>(local_ranks), 32 << 10, 256 << 10))} {
    if (!creator) return;
    const os::descriptor memory = os::create_memory(total_bytes());
    memory_ = os::map_shared(memory, true, total_bytes());
    os::fd_message{}.send(socket_, memory);
  }

  os::io_result write(std::span<iovec> buffers) override {
    if (!attached()) return no_progress();
    const std::uint64_t first = counters_of(side_).written.load(std::memory_order_relaxed);
    const std::uint64_t room = capacity_ - (first - counters_of(1 - side_).read.load(std::memory_order_acquire));
    const std::size_t bytes = copy_span(
        buffers, side_, first, room, [](std::byte* ring, std::byte* user, std::size_t n) { cpu::copy(ring, user, n); });
    return publish(counters_of(side_).written, first, bytes);
  }

  os::io_result read(std::span<iovec> buffers) override {
    if (!attached()) return no_progress();
    const std::uint64_t first = counters_of(side_).read.load(std::memory_order_relaxed);
    const std::uint64_t ready = counters_of(1 - side_).written.load(std::memory_order_acquire) - first;
    const std::size_t bytes =
        copy_span(buffers, 1 - side_, first, ready,
                  [](std::byte* ring, std::byte* user, std::size_t n) { cpu::copy(user, ring, n); });
    return publish(counters_of(side_).read, first, bytes);
  }

  void watch(os::poll_set& set, bool /*to_read*/, bool /*to_write*/) override {
    if (attached()) {
      std::array<char, 64> wakeups{};
      peer_gone_ = !os::receive_some(socket_, wakeups.data(), wakeups.size());
      // Both this and `publish` exchange the flag, so no wake-up is lost: either the peer sees the flag set, or this
      // side's next read sees what the peer has published.
      counters_of(side_).asleep.exchange(1, std::memory_order_acq_rel);
    }
    os::watch(set, socket_);
  }

  // Written bytes outlive this process: the peer's mapping keeps them, or the descriptor that waits in its socket.
  [[nodiscard]] bool delivered() const override { return true; }

  [[nodiscard]] bool closed_unread() const override {
    return memory_ && os::has_hung_up(socket_) && counters_of(side_).written != counters_of(1 - side_).read;
  }

 private:
  // `written` and `read` count all the bytes that a side has ever moved.
  struct counters {
    alignas(no_false_sharing) std::atomic<std::uint64_t> written;
    alignas(no_false_sharing) std::atomic<std::uint64_t> read;
    alignas(no_false_sharing) std::atomic<std::uint32_t> asleep;
  };

  [[nodiscard]] std::size_t total_bytes() const { return page_size + (2 * capacity_); }
  [[nodiscard]] counters& counters_of(std::size_t side) const {
    return reinterpret_cast<counters*>(memory_.get())[side];
  }

  // Maps the memory if its descriptor has arrived. Returns whether it is mapped.
  bool attached() {
    if (memory_) return true;
    if (const os::descriptor memory = os::fd_message{}.receive(socket_))
      memory_ = os::map_shared(memory, true, total_bytes());
    return memory_ != nullptr;
  }

  // Copies up to `limit` bytes between `buffers` and a side's ring, from the stream position `first`. It stops after a
  // quarter of the ring, so that the writer and the reader work at the same time.
  [[nodiscard]] std::size_t copy_span(std::span<iovec> buffers, std::size_t side, std::uint64_t first,
                                      std::uint64_t limit, auto copy) const {
    std::byte* const ring = memory_.get() + page_size + (side * capacity_);
    limit = std::min(limit, capacity_ / 4);
    std::size_t total = 0;
    for (const iovec& buffer : buffers)
      for (std::size_t done = 0; done < buffer.iov_len && total < limit;) {
        const std::size_t at = (first + total) & (capacity_ - 1);
        const std::size_t bytes = std::min({buffer.iov_len - done, limit - total, capacity_ - at});
        copy(ring + at, static_cast<std::byte*>(buffer.iov_base) + done, bytes);
        done += bytes;
        total += bytes;
      }
    return total;
  }

  // Advances one of this side's counters, and wakes the peer if it sleeps.
  os::io_result publish(std::atomic<std::uint64_t>& counter, std::uint64_t first, std::size_t bytes) {
    if (bytes == 0) return no_progress();
    counter.store(first + bytes, std::memory_order_release);
    if (counters_of(1 - side_).asleep.exchange(0, std::memory_order_acq_rel) != 0) os::send_some(socket_, "", 1);
    return bytes;
  }

  // The result of a read or write that moved nothing: zero, or the end of the stream if the peer has gone.
  [[nodiscard]] os::io_result no_progress() const { return peer_gone_ ? os::to_io_result(0) : 0; }

  os::descriptor socket_;
  std::size_t side_, capacity_;
  os::mapping memory_;
  bool peer_gone_ = false;
};

}  // namespace rondo::detail
