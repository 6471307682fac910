// Gives each stream that has sends or receives under way a FIFO of its own, so that messages on different streams never
// wait for each other.
#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <memory>
#include <rondo/engine/gpu/memory_pool.hpp>
#include <rondo/engine/gpu/messages/kernel_copier.hpp>

namespace rondo::detail::gpu {

struct stream_queue {
  stream_queue(const runtime& rt, work_args kernel_args, std::byte* pinned)
      : args{kernel_args},
        copies{*std::construct_at(args.fifos), args.blocks_each, pinned},
        last_kernel{rt.make_event(), {&rt}} {}

  // Whether a kernel has been launched, or is known to have started, and has not ended. Any thread may ask.
  [[nodiscard]] bool is_busy() const { return kernels != 0 || !copies.queue.has_done_all_posted(); }

  work_args args;
  kernel_copier copies;
  std::atomic<std::size_t> kernels = 0;  // that have not been told to exit

  // Only the calling thread uses the rest.
  std::optional<stream_handle> stream;
  bool in_graph = false;  // so it stays with its stream for good
  std::uint64_t last_token = 0;
  owned_event last_kernel;
  owned_stream side_stream{nullptr, {}};  // for the messages of a batch that also has collectives
};

class stream_queues {
 public:
  static constexpr std::size_t count = 8;

  // `blocks` points to GPU memory that holds a `work_blocks` for each queue. The kernel takes no more than one rank's
  // part of the multiprocessors, in case ranks share a GPU.
  stream_queues(const runtime& rt, work_blocks* blocks, unsigned own_multiprocessors)
      : memory_{memory_pool::of(rt).allocate(memory_kind::pinned, count * (pinned_bytes + sizeof(work_fifo)), true)} {
    auto* const fifos = reinterpret_cast<work_fifo*>(memory_.get() + (count * pinned_bytes));
    for (std::size_t i = 0; i < count; ++i)
      all.emplace_back(rt, work_args{fifos + i, blocks + i, std::clamp(own_multiprocessors / 2, 1U, 8U), 0, {}},
                       memory_.get() + (i * pinned_bytes));
  }

  [[nodiscard]] const os::mapping& memory() const { return memory_; }
  [[nodiscard]] bool any_busy() const { return std::ranges::any_of(all, &stream_queue::is_busy); }

  // Returns null if other streams have all the queues.
  stream_queue* queue_for(stream_handle stream) {
    auto found = std::ranges::find(all, stream, &stream_queue::stream);
    if (found == all.end())
      found = std::ranges::find_if(all, [](const stream_queue& each) { return !each.in_graph && !each.is_busy(); });
    if (found == all.end()) return nullptr;
    found->stream = stream;
    return &*found;
  }

  // It needs the transport's lock, and returns whether anything moved.
  bool advance() {
    bool moved = false;
    for (stream_queue& each : all) moved |= each.copies.advance();
    return moved;
  }

  std::deque<stream_queue> all;

 private:
  static constexpr std::size_t pinned_bytes = kernel_copier::slots * kernel_copier::slot_bytes;

  os::mapping memory_;  // | each queue's pinned slots | their FIFOs |
};

}  // namespace rondo::detail::gpu
