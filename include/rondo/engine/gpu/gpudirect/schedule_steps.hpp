// Lets the schedule executor work on buffers in a GPU's memory: its scratch memory, folds and copies are the GPU's. It
// calls the GPU runtime, which the progress thread must not do, so only blocking calls use it.
#pragma once

#include <array>
#include <bit>
#include <rondo/device/gpu/local_launches.hpp>
#include <rondo/engine/gpu/memory_pool.hpp>
#include <rondo/engine/net/exec_backend.hpp>
#include <rondo/schedule/cost_model.hpp>
#include <vector>

namespace rondo::detail::gpu {

class gpu_exec_backend final : public exec_backend {
 public:
  // Messages shorter than `min_direct_bytes` pass through a bounce buffer in host memory.
  gpu_exec_backend(const runtime& rt, transport::residence residence, std::uint64_t min_direct_bytes,
                   stream_handle stream)
      : rt_{rt}, residence_{residence}, min_direct_bytes_{min_direct_bytes}, stream_{stream} {}

  os::mapping allocate_scratch(std::size_t bytes) override {
    return memory_pool::of(rt_).allocate(memory_kind::ordinary, bytes, false);
  }

  // A kernel takes 64 sources. More are folded 64 at a time into partial results, which keeps the bits, because each
  // such group is a subtree of the canonical order.
  void fold(const reducer& op, const fold_task& task) override {
    constexpr std::size_t group_size = fold_args::max_sources;
    std::vector<operand> sources{task.sources.begin(), task.sources.end()};
    const std::size_t partial_bytes = round_up(task.count * op.partial_size, sizeof(pack));
    const std::size_t needed = sources.size() > group_size ? partial_bytes * sources.size() / 16 : 0;
    if (needed > partials_capacity_) {
      rt_.synchronize(stream_);
      partials_ = allocate_scratch(std::bit_ceil(needed));
      partials_capacity_ = std::bit_ceil(needed);
    }
    for (std::byte* next = partials_.get(); sources.size() > group_size;) {
      std::vector<operand> subtrees;
      for (std::size_t first = 0; first < sources.size(); first += group_size) {
        const auto group = std::span{sources}.subspan(first, std::min(group_size, sources.size() - first));
        launch_fold(rt_, op, {.sources = group, .out = next, .count = task.count, .partial = true}, stream_);
        subtrees.push_back({next, true});
        next += partial_bytes;
      }
      sources = std::move(subtrees);
    }
    fold_task last = task;
    last.sources = sources;
    launch_fold(rt_, op, last, stream_);
  }

  void copy(const copy_args& args) override {
    if (args.bytes != 0) rt_.copy(args.to, args.from, args.bytes, stream_);
  }

  // Finishes the folds whose results the round sends, and points its short messages at the bounce buffer.
  void before_round(std::size_t slot, std::span<transport::transfer> round, std::size_t receives) override {
    bounce_buffer& bounce = bounce_[slot];
    rt_.synchronize(stream_);
    std::size_t bounced_bytes = 0;
    for (const transport::transfer& transfer : round)
      if (transfer.label.bytes < min_direct_bytes_) bounced_bytes += transfer.label.bytes;
    bounce.memory.resize(std::max(bounce.memory.size(), bounced_bytes));
    bounce.to_device.clear();
    std::byte* next = bounce.memory.data();
    for (std::size_t i = 0; i < round.size(); ++i) {
      transport::transfer& transfer = round[i];
      const std::size_t bytes = transfer.label.bytes;
      if (bytes >= min_direct_bytes_) {
        transfer.where = residence_;
        continue;
      }
      if (i < receives) {
        bounce.to_device.push_back({transfer.data, next, bytes});
      } else {
        copy({next, transfer.data, bytes});
      }
      transfer.data = next;
      next += bytes;
    }
    if (bounced_bytes != 0) rt_.synchronize(stream_);
  }

  void after_round(std::size_t slot) override {
    for (const copy_args& received : bounce_[slot].to_device) copy(received);
  }

 private:
  struct bounce_buffer {
    std::vector<std::byte> memory;
    std::vector<copy_args> to_device;  // to be made once the round has ended
  };

  const runtime& rt_;
  transport::residence residence_;
  std::uint64_t min_direct_bytes_;
  stream_handle stream_;
  std::array<bounce_buffer, pipeline_depth> bounce_;
  os::mapping partials_;
  std::size_t partials_capacity_ = 0;
};

}  // namespace rondo::detail::gpu
