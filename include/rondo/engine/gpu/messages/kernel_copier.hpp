// The copier of the messages on one stream: a work kernel that holds that stream until they have ended.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <rondo/engine/gpu/messages/copier.hpp>
#include <rondo/engine/gpu/proxy/work_queue.hpp>

namespace rondo::detail::gpu {

class kernel_copier final : public copier {
 public:
  // A kernel cannot reach ordinary host memory, so such a copy passes through a few pinned slots.
  static constexpr std::size_t slots = 4, slot_bytes = 256 << 10;

  kernel_copier(work_fifo& fifo, unsigned blocks, std::byte* pinned) : queue{fifo, blocks}, pinned_{pinned} {}

  std::uint64_t start(const copy_args& copy, host_end on_host) override {
    const std::size_t step = on_host == host_end::neither ? copy.bytes : slot_bytes;
    for (std::size_t at = 0; at < copy.bytes; at += step)
      pieces_.push_back({{copy.to + at, copy.from + at, std::min(step, copy.bytes - at)}, on_host});
    return done_ + pieces_.size();
  }

  [[nodiscard]] bool has_done(std::uint64_t ticket) const override { return done_ >= ticket; }

  // Returns whether anything moved.
  bool advance() {
    const std::uint64_t before = done_;
    for (; listed_ != 0 && queue.has_done(pieces_.front().ticket); --listed_, ++done_) {
      const piece& ended = pieces_.front();
      if (ended.on_host == host_end::target) std::memcpy(ended.copy.to, ended.slot, ended.copy.bytes);
      if (ended.on_host != host_end::neither) ++slots_freed_;
      pieces_.pop_front();
    }
    while (listed_ < pieces_.size() && list(pieces_[listed_])) ++listed_;
    return queue.flush() || done_ != before;
  }

  work_queue queue;

 private:
  struct piece {
    copy_args copy;
    host_end on_host;
    std::byte* slot = nullptr;
    std::uint64_t ticket = 0;
  };

  // Returns false if it needs a slot, and none is free.
  bool list(piece& next) {
    copy_args on_gpu = next.copy;
    if (next.on_host != host_end::neither) {
      if (slots_taken_ - slots_freed_ == slots) return false;
      next.slot = pinned_ + (slots_taken_++ % slots * slot_bytes);
    }
    if (next.on_host == host_end::source)
      on_gpu.from = static_cast<std::byte*>(std::memcpy(next.slot, on_gpu.from, on_gpu.bytes));
    if (next.on_host == host_end::target) on_gpu.to = next.slot;
    queue.copy(on_gpu);
    next.ticket = queue.ticket();
    return true;
  }

  std::byte* pinned_;
  std::deque<piece> pieces_;  // that have not ended
  std::size_t listed_ = 0;    // how many of the first are in the kernel's queue
  std::uint64_t done_ = 0, slots_taken_ = 0, slots_freed_ = 0;
};

}  // namespace rondo::detail::gpu
