// The copy stages, which pass a call through a ring in host memory because the processor cannot touch a GPU's buffers.
//
//   copy engine     in 0 | in 1 | out 0, in 2 | out 1, in 3 | out 2 | out 3
//   collective           | run 0 | run 1      | run 2       | run 3 |
//
// A segment is the same call on some elements of the vector, or of every share, so the result has the same bits.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <rondo/core/coll_args.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/engine/plan/pipeline.hpp>
#include <rondo/engine/plan/staging_copy_interface.hpp>
#include <rondo/engine/wait/wait_context.hpp>
#include <rondo/os/memory.hpp>
#include <span>
#include <vector>

namespace rondo::detail {

// It is also the copy engine of a rank whose buffers are in host memory, among ranks that have GPUs.
class staging final : copy_engine {
 public:
  explicit staging(const wait_context& waiter)
      : waiter_{waiter},
        ranks_{static_cast<std::size_t>(waiter.comm.size)},
        slot_bytes_{staging_slot_bytes(waiter.comm.size)} {}

  // Runs a plan of copy_to_host, a nested call and copy_from_host. `run_call` gets each segment's arguments.
  // `gpu_copier` is null for buffers in host memory.
  void run(const plan& call_plan, const coll_args& args, copy_engine* gpu_copier, auto run_call) {
    copy_engine& copier = gpu_copier != nullptr ? *gpu_copier : *this;
    const std::size_t length = call_plan.segment_bytes / args.element_size;
    const bool output_unchanged = (args.kind == collective::broadcast && args.in != nullptr) ||
                                  (args.kind == collective::exscan && waiter_.comm.rank == 0);
    const auto input_slot = [&](std::size_t segment) {
      return copier.ring() + (segment % pipeline_depth * 2 * slot_bytes_);
    };
    const auto output_slot = [&](std::size_t segment) -> std::byte* {
      return args.out == nullptr ? nullptr : input_slot(segment) + (output_unchanged ? 0 : slot_bytes_);
    };
    std::array<std::uint64_t, pipeline_depth> tickets{};
    const auto start_copies = [&](std::size_t segment) {
      tickets[segment % pipeline_depth] = copier.start(copies_);
      copies_.clear();
    };

    copies_.clear();
    run_pipeline(
        call_plan,
        [&](stage_kind kind, std::size_t segment) {
          if (kind != stage_kind::copy_to_host) return;
          list_copies(args, true, segment * length, length, input_slot(segment));
          start_copies(segment);
        },
        [&](stage_kind kind, std::size_t segment) {
          if (kind == stage_kind::copy_to_host) {
            copier.await(tickets[segment % pipeline_depth]);
          } else if (kind == stage_kind::copy_from_host) {
            if (!output_unchanged) list_copies(args, false, segment * length, length, output_slot(segment));
            // If another segment is about to take this slot, its copies start together with these, in one launch.
            if (segment + pipeline_depth >= call_plan.segments) start_copies(segment);
          } else {
            coll_args part = segment_of(args, segment * length, length);
            part.in = args.in != nullptr ? input_slot(segment) : nullptr;
            part.out = output_slot(segment);
            run_call(part);
          }
        });
    for (const std::uint64_t ticket : tickets) copier.await(ticket);
  }

  // The call with the counts of `length` elements from `first`, and still the whole call's buffers. The result is valid
  // until the next call of this function.
  coll_args segment_of(const coll_args& args, std::size_t first, std::size_t length) {
    coll_args part = args;
    part.count = chunk{nullptr, args.count}.part(first, length, 0).count;
    if (args.in_starts != nullptr)
      part.in_starts = part.out_starts = cut_shares(args.in_starts, first, length, in_starts_);
    if (args.pairwise()) part.out_starts = cut_shares(args.out_starts, first, length, out_starts_);
    return part;
  }

  // In alltoallv only its two ranks know a share's length, yet all must cut the call alike. So the ranks exchange their
  // counts through `run_call`, and check them. Returns the longest share of all.
  [[nodiscard]] std::size_t agree_on_longest_share(const coll_args& args, auto run_call) const {
    // Two words for each peer: the length of its share, and of this rank's longest.
    std::vector<std::size_t> words(4 * ranks_, args.count);
    for (std::size_t peer = 0; peer < ranks_; ++peer) words[2 * peer] = args.input(static_cast<int>(peer)).count;
    std::size_t* const received = &words[2 * ranks_];
    run_call({.kind = collective::alltoall,
              .in = reinterpret_cast<const std::byte*>(words.data()),
              .out = reinterpret_cast<std::byte*>(received),
              .count = 2 * sizeof(std::size_t)});
    std::size_t longest = 0;
    for (std::size_t peer = 0; peer < ranks_; ++peer) {
      if (const std::size_t expected = args.output(static_cast<int>(peer)).count; received[2 * peer] != expected)
        waiter_.throw_count_mismatch(static_cast<int>(peer), received[2 * peer], expected);
      longest = std::max(longest, received[(2 * peer) + 1]);
    }
    return longest;
  }

 private:
  // Where each uneven share of a segment starts, if they lie packed.
  const std::size_t* cut_shares(const std::size_t* starts, std::size_t first, std::size_t length,
                                std::vector<std::size_t>& storage) const {
    storage.assign(ranks_ + 1, 0);
    for (std::size_t rank = 0; rank < ranks_; ++rank)
      storage[rank + 1] = storage[rank] + chunk{nullptr, starts[rank + 1] - starts[rank]}.part(first, length, 0).count;
    return storage.data();
  }

  // Adds the copies between a segment of the caller's buffer and `slot`, in which the segment's shares lie packed.
  void list_copies(const coll_args& args, bool to_slot, std::size_t first, std::size_t length, std::byte* slot) {
    const bool holds_all = to_slot ? traits_of(args.kind).all_in : traits_of(args.kind).all_out;
    const int me = waiter_.comm.rank;
    for (int rank = holds_all ? 0 : me; rank < (holds_all ? waiter_.comm.size : me + 1); ++rank) {
      const chunk part = (to_slot ? args.input(rank) : args.output(rank)).part(first, length, args.element_size);
      const std::size_t bytes = part.data != nullptr ? part.count * args.element_size : 0;
      if (bytes != 0) copies_.push_back({to_slot ? slot : part.data, to_slot ? part.data : slot, bytes});
      slot += bytes;
    }
  }

  std::uint64_t start(std::span<const copy_args> copies) override {
    for (const copy_args& copy : copies) cpu::copy(copy.to, copy.from, copy.bytes);
    return 0;
  }

  void await(std::uint64_t /*ticket*/) override {}

  std::byte* ring() override {
    if (!ring_) ring_ = os::map_private(ring_bytes(waiter_.comm.size));
    return ring_.get();
  }

  const wait_context& waiter_;
  std::size_t ranks_, slot_bytes_;
  os::mapping ring_;
  std::vector<copy_args> copies_;  // listed, and not yet started
  std::vector<std::size_t> in_starts_, out_starts_;
};

}  // namespace rondo::detail
