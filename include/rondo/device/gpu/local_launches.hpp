// Launching the kernels that involve no other rank: a fold of several buffers, and a list of copies.
#pragma once

#include <algorithm>
#include <rondo/core/alignment.hpp>
#include <rondo/device/gpu/runtime.hpp>
#include <span>
#include <utility>

namespace rondo::detail::gpu {

// The argument with which a kernel does what `op(task)` does on the CPU, for at most `fold_args::max_sources` sources
// and no mirror.
inline fold_args describe_fold(const device_reducer& reduce, const fold_task& task) {
  const bool widens = reduce.partial_size != reduce.size;
  fold_args args{};
  args.out = task.out;
  args.end = task.count * reduce.size;
  args.divisor = reduce.divides && !task.partial ? task.ranks : 0;
  args.partial = widens && task.partial;
  for (const operand& source : task.sources) {
    args.partial_sources |= std::uint64_t{widens && source.partial} << args.count;
    args.sources.at[args.count++] = source.data;
  }
  return args;
}

// If all buffers are aligned alike, the fast kernel takes the whole packs and the ragged kernel only the two ends.
inline void launch_fold(const runtime& rt, const reducer& op, const fold_task& task, stream_handle stream) {
  const device_reducer& reduce = device_reducer::of(op);
  const auto head_of = [](const void* p) { return (0 - reinterpret_cast<std::uintptr_t>(p)) % sizeof(pack); };
  fold_args args = describe_fold(reduce, task);
  const std::size_t bytes = std::exchange(args.end, 0);
  const std::size_t head = head_of(args.out);
  const bool aligned =
      !args.partial && args.partial_sources == 0 && head % reduce.size == 0 &&
      args.count <= fold_args::max_aligned_sources &&
      std::ranges::all_of(task.sources, [&](const operand& source) { return head_of(source.data) == head; });

  const auto launch_up_to = [&](std::size_t end, kernel<fold_args> function) {
    constexpr unsigned threads = max_threads / 2;
    args.begin = std::exchange(args.end, end);
    const std::size_t blocks = std::min<std::size_t>(divide_up(args.end - args.begin, threads * sizeof(pack)), 1 << 22);
    if (blocks != 0) rt.launch(function, {static_cast<unsigned>(blocks), threads}, stream, args);
  };
  if (aligned && bytes >= head + sizeof(pack)) {
    launch_up_to(head, reduce.kernels.ragged_fold);
    launch_up_to(bytes - ((bytes - head) % sizeof(pack)), reduce.kernels.fold);
  }
  launch_up_to(bytes, reduce.kernels.ragged_fold);
}

inline void launch_copies(const runtime& rt, std::span<const copy_args> copies, unsigned threads,
                          stream_handle stream) {
  constexpr std::size_t per_launch = batch_copy_args::max_copies;
  for (std::size_t first = 0; first < copies.size(); first += per_launch) {
    batch_copy_args args{};
    std::size_t longest = 0;
    for (const copy_args& copy : copies.subspan(first, std::min(per_launch, copies.size() - first))) {
      args.copies.at[args.count++] = copy;
      longest = std::max(longest, copy.bytes);
    }
    const auto blocks_each =
        static_cast<unsigned>(std::min<std::size_t>(divide_up(longest, 32 << 10), 4096 / args.count));
    if (blocks_each != 0) rt.launch(rt.kernels().batch_copy, {blocks_each * args.count, threads}, stream, args);
  }
}

}  // namespace rondo::detail::gpu
