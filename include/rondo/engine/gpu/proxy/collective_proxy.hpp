// The host's half of a collective that needs messages: between islands, or in a schedule on one. It lists the work of
// the call's kernel and drives the transport, and touches no data.
//
// It never calls the GPU runtime. Another thread may be blocked inside the runtime, as in a free that waits for all
// kernels, and hold up every other call meanwhile. One of those kernels is waiting for the proxy, so that would
// deadlock.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <rondo/engine/gpu/kernel_monitor.hpp>
#include <rondo/engine/gpu/proxy/lane.hpp>
#include <vector>

namespace rondo::detail::gpu {

// All that the proxy needs of a call, however much later it runs.
struct proxied_call {
  coll_args args;
  call_shape shape;
  zero_copy_args arrays{};
};

class collective_proxy {
 public:
  // `blocks` points to GPU memory that holds a `work_blocks` for each lane.
  collective_proxy(comm_impl& comm, const runtime& rt, const peer_memory& peers, const gpu_direct& direct,
                   const kernel_monitor& monitor, work_blocks* blocks)
      : comm_{comm},
        rt_{rt},
        peers_{peers},
        monitor_{monitor},
        cache_{comm.plans().topology(), comm.rank()},
        memory_{
            memory_pool::of(rt).allocate(memory_kind::pinned, pipeline_depth * (lane_bytes + sizeof(work_fifo)), true)},
        args_{.fifos = reinterpret_cast<work_fifo*>(memory_.get() + (pipeline_depth * lane_bytes)),
              .blocks = blocks,
              .blocks_each = std::clamp<unsigned>(peers.own_blocks / pipeline_depth, 1, work_fifo::max_blocks),
              .token = 0,
              .launch = {}},
        least_direct_bytes_{
            direct.least_bytes(peers.at(peers.group.me, peer_buffer_layout::lanes), pipeline_depth * lane_bytes)} {
    for (std::size_t i = 0; i < pipeline_depth; ++i) {
      const lane_memory memory{peers, direct, least_direct_bytes_, peer_buffer_layout::lanes + (i * lane_bytes),
                               memory_.get() + (i * lane_bytes)};
      lanes_.emplace_back(comm.endpoint(), memory, i, *std::construct_at(args_.fifos + i), args_.blocks_each);
    }
  }

  [[nodiscard]] const os::mapping& memory() const { return memory_; }
  [[nodiscard]] bool uses_gpu_direct() const { return least_direct_bytes_.has_value(); }

  // Where a kernel posts its token.
  [[nodiscard]] const work_queue& first_queue() const { return lanes_.front().queue(); }

  // For the calling thread.
  void launch(const coll_args& args, const plan& stages, std::uint64_t token, const launch_context& launch,
              stream_handle stream) const {
    work_args kernel_args = args_;
    kernel_args.token = token;
    kernel_args.launch = launch;
    const reduce_kernels& kernels =
        traits_of(args.kind).reduces ? device_reducer::of(args.fold).kernels : rt_.kernels().bytes;
    const auto lanes = static_cast<unsigned>(std::min(pipeline_depth, stages.segments));
    rt_.launch_remote(kernels.work, {lanes * args_.blocks_each, peers_.threads}, stream, kernel_args);
  }

  // Runs a call whose kernel has started, until that has ended. Returns a transfer that was refused or lost, if one
  // was.
  std::optional<transport::transfer> run(const proxied_call& call, const call_context& context) {
    const std::scoped_lock guard{lock_};
    const rank_plan& mine = call.args.parts != nullptr
                                ? comm_.parts().plan_on_gpu(call.args)
                                : cache_.get(call.shape, call.args, code_of(call.args.kind).schedules);
    const segment_layout layout{call.args, mine.own, *mine.participants, *mine.sched};
    if (!gpu_segment_memory::holds(layout.blocks * layout.block_elements * call.args.element_size,
                                   segment_steps::scratch_bytes(layout)))
      fail(errc::invalid_argument, "a GPU's scratch memory is too small for this call on ", comm_.size(), " ranks");
    const std::optional<buffer_distances> zero_copy = agree_on_zero_copy(call, context);
    const lane_call shared{context, mine, layout, ++calls_, zero_copy ? &*zero_copy : nullptr};
    for (std::size_t i = 0; i < std::min(pipeline_depth, layout.segments); ++i) lanes_[i].begin(shared);
    return drive_lanes(context);
  }

 private:
  static constexpr std::size_t lane_bytes = peer_buffer_layout::lane_bytes;

  std::optional<transport::transfer> drive_lanes(const call_context& context) {
    std::optional<transport::transfer> broken;
    const auto advance = [&] {
      bool moved = false;
      const transport::transfer* pending = nullptr;
      for (lane& each : lanes_) {
        moved |= each.advance();
        const transport::transfer* const awaited = each.awaited_transfer();
        if (awaited != nullptr) pending = awaited;
        if (awaited != nullptr && awaited->state != transport::transfer::status::pending) broken = *awaited;
      }
      if (context.awaited != nullptr) *context.awaited = pending != nullptr ? comm_.state()->find(pending->peer) : -1;
      return moved || broken || monitor_.has_error();
    };
    const auto steps = [&] {
      std::uint32_t total = 0;
      for (const lane& each : lanes_) total += each.steps();
      return total;
    };
    const auto awaits_lost_rank = [&] {
      return std::ranges::any_of(lanes_, [&](lane& each) {
        const transport::transfer* const awaited = each.awaited_transfer();
        return awaited != nullptr && comm_.endpoint().needs_lost_rank(*awaited);
      });
    };
    while (!broken && !std::ranges::all_of(lanes_, &lane::is_idle)) {
      if (monitor_.has_error()) monitor_.throw_error(context.waiter);
      comm_.endpoint().await(context.waiter, advance, steps, awaits_lost_rank);
      if (context.tag_bits == 0) comm_.state()->calls.advances.bump();
    }
    return broken;
  }

  // Collective over the island.
  [[nodiscard]] std::optional<buffer_distances> agree_on_zero_copy(const proxied_call& call,
                                                                   const call_context& context) const {
    struct places {
      std::uint64_t arrays, input, output;
    };
    const zero_copy_args& own = call.arrays;
    if (!own.enabled) return std::nullopt;
    const auto number = [](const std::byte* address) { return reinterpret_cast<std::uintptr_t>(address); };
    const std::size_t me = peers_.group.me;
    const places mine{own.arrays, number(call.args.in) - number(own.inputs.at[me]),
                      number(call.args.out) - number(own.outputs.at[me])};
    buffer_distances distances;
    for (std::size_t member = 0;
         const places& other : exchange_among<places>(comm_, context, peers_.group.ranks(), {&mine, 1})) {
      if (other.arrays != own.arrays || own.arrays == 0) return std::nullopt;
      distances.inputs.push_back(number(own.inputs.at[member]) + other.input - number(call.args.in));
      distances.outputs.push_back(number(own.outputs.at[member]) + other.output - number(call.args.out));
      ++member;
    }
    return distances;
  }

  comm_impl& comm_;
  const runtime& rt_;
  const peer_memory& peers_;
  const kernel_monitor& monitor_;

  std::mutex lock_;  // held for a whole call, since a graph's calls run on another thread than the rest
  plan_cache cache_;
  os::mapping memory_;  // | the lanes' bounce buffers | their FIFOs |
  work_args args_;
  std::optional<std::uint64_t> least_direct_bytes_;
  std::deque<lane> lanes_;
  std::uint64_t calls_ = 0;
};

}  // namespace rondo::detail::gpu
