#include "gpu_model.hpp"

#include <array>
#include <bit>
#include <rondo/engine/gpu/peer/collective_patterns.hpp>

namespace simulate {
namespace {

using namespace rondo::detail;

// A pass over memory ends when both its blocks and its links are done.
double pass_ns(const gpu_model& gpu, double blocks, double moved, double sent, double link_share = 1) {
  return std::max(moved / (blocks * gpu.block_bytes_per_ns), sent / (gpu.peer_bytes_per_ns * link_share));
}

// The pattern that the kernel would get. Its buffers are never touched.
gpu::peer_pattern pattern_of(const plan& call_plan, coll_args args, int rank, int ranks) {
  args.out = std::bit_cast<std::byte*>(std::uintptr_t{4096});
  args.in = traits_of(args.kind).reads(rank == args.root) ? args.out : nullptr;
  return call_plan.first() == stage_kind::gpu_two_shot ? gpu::sliced_pattern(args, call_plan.block_bytes, rank, ranks)
                                                       : gpu::one_step_pattern(args, rank, ranks);
}

}  // namespace

// The three phases follow each other, and each takes as long as on its slowest GPU.
kernel_price price_peer_kernel(const gpu_model& gpu, const plan& call_plan, const coll_args& args, int ranks) {
  const double blocks = call_plan.channels;
  const auto rounds = static_cast<double>(divide_up(call_plan.segments, call_plan.channels));
  if (call_plan.first() == stage_kind::gpu_one_shot) {
    const double with_flags = 2 * static_cast<double>(args.bytes());
    const double sent = with_flags * (ranks - 1);
    return {gpu.launch_ns + (((1.5 * rounds) - 1) * gpu.step_ns) + pass_ns(gpu, blocks, 2 * with_flags * ranks, sent),
            sent};
  }

  std::array<double, 3> phases{};
  double most_sent = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const gpu::peer_pattern pattern = pattern_of(call_plan, args, rank, ranks);
    double scattered = 0;
    double gathered = 0;
    for (int peer = 0; peer < ranks; ++peer) {
      scattered += static_cast<double>(pattern.scatter.at[peer].bytes);
      gathered += static_cast<double>(pattern.gather.at[peer].bytes);
    }
    const double first_step = scattered - static_cast<double>(pattern.scatter.at[rank].bytes);
    const auto result = static_cast<double>(pattern.result.bytes);
    const double second_step = result * std::popcount(pattern.readers);
    phases[0] = std::max(phases[0], pass_ns(gpu, blocks, scattered, first_step));
    phases[1] = std::max(phases[1], pass_ns(gpu, blocks, std::max(result * pattern.sources, second_step), second_step));
    phases[2] = std::max(phases[2], pass_ns(gpu, blocks, gathered, 0));
    most_sent = std::max(most_sent, first_step + second_step);
  }
  const double steps = rounds * (call_plan.first() == stage_kind::gpu_two_shot ? 2 : 1);
  return {gpu.launch_ns + (steps * gpu.step_ns) + phases[0] + phases[1] + phases[2], most_sent};
}

// Each stage is three entries: the writes to peers, a barrier, and a fold or copy. The lanes share the links evenly.
double price_island_stage(const gpu_model& gpu, stage_kind stage, double slice_bytes, double rails, double members) {
  const double blocks = gpu_model::blocks / static_cast<double>(pipeline_depth);
  const double sent =
      slice_bytes * (stage == stage_kind::gpu_copy_from_leaders ? members - 1 : std::min(rails, members - 1));
  const double read = slice_bytes * (stage == stage_kind::gpu_reduce_to_leaders   ? members
                                     : stage == stage_kind::gpu_copy_from_leaders ? std::min(rails, members - 1)
                                                                                  : 1);
  return (3 * gpu.entry_ns) + gpu.step_ns + pass_ns(gpu, blocks, sent, sent, 1.0 / pipeline_depth) +
         pass_ns(gpu, blocks, read, 0);
}

}  // namespace simulate
