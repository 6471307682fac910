// Runs any schedule on any transport, once for each segment of a call.
//
// `pipeline_depth` segments are in flight, each with its own scratch and its own message tag, so that one can fold
// while another's messages travel.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <rondo/core/alignment.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/engine/net/exec_backend.hpp>
#include <rondo/engine/net/segment_layout.hpp>
#include <rondo/engine/p2p/comm_endpoint.hpp>
#include <rondo/os/memory.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class schedule_executor {
 public:
  // `backend` is null for buffers in host memory.
  schedule_executor(comm_endpoint& endpoint, const wait_context& waiter, exec_backend* backend = nullptr)
      : endpoint_{endpoint}, waiter_{waiter}, backend_{backend} {}

  // Begins a call. `layout` must last until the last segment is finished. A leader that `acts_for_root` in a reduce has
  // no output buffer, so its result goes to scratch.
  void prepare(const segment_layout& layout, std::size_t rail, bool acts_for_root, std::uint32_t first_tag) {
    layout_ = &layout;
    rail_ = rail;
    first_tag_ = first_tag;
    const auto bytes_of = [&](int blocks, std::size_t width) {
      return round_up(static_cast<std::size_t>(blocks) * layout.block_elements * width, cache_line);
    };
    const std::size_t scratch_bytes = bytes_of(layout.sched.scratch_blocks, layout.args.element_size);
    const std::size_t partial_bytes = bytes_of(layout.sched.partial_blocks, layout.args.fold.partial_size);
    const std::size_t output_bytes = bytes_of(acts_for_root ? layout.sched.blocks : 0, layout.args.element_size);
    const std::size_t segment_bytes = scratch_bytes + partial_bytes + output_bytes;
    const std::size_t in_flight = std::min(pipeline_depth, layout.segments);
    if (segment_bytes * in_flight > memory_bytes_) grow_scratch(segment_bytes * in_flight);
    for (std::size_t i = 0; i < in_flight; ++i) {
      segment_state& state = states_[i];
      state.scratch = memory_.get() + (i * segment_bytes);
      state.partial = state.scratch + scratch_bytes;
      state.output = acts_for_root ? state.partial + partial_bytes : nullptr;
    }
  }

  // Posts a segment's first round. The segment `pipeline_depth` before it must have been finished.
  void start(std::size_t segment) {
    segment_state& state = states_[segment % pipeline_depth];
    state.segment = segment;
    state.round = 0;
    state.running = !layout_->sched.rounds.empty();
    if (state.running) post_round(state);
  }

  // Advances all segments in flight, until this one has run its last round.
  [[gnu::flatten]] void finish(std::size_t segment) {
    while (states_[segment % pipeline_depth].running) {
      segment_state* ready = nullptr;
      endpoint_.await(
          waiter_,
          [&] {
            for (std::size_t i = segment; i < segment + pipeline_depth && ready == nullptr; ++i)
              if (round_has_ended(states_[i % pipeline_depth])) ready = &states_[i % pipeline_depth];
            return ready != nullptr;
          },
          [&] { return transfer_steps(); });
      end_round(*ready);
    }
  }

  // Moves the messages of the segments in flight. Long work on the processor calls it now and then, since most
  // transports answer a peer or start a fragment only while they are polled.
  void poll() {
    const auto has_messages = [](const segment_state& state) {
      return state.running && state.done < state.transfers.size();
    };
    if (std::ranges::any_of(states_, has_messages)) endpoint_.poll();
  }

  // Where blocks of any kind of buffer lie, for this rank's rail.
  [[nodiscard]] chunk locate(block_range range, std::size_t segment) const {
    const segment_state& state = states_[segment % pipeline_depth];
    chunk result = layout_->locate(range, segment, rail_);
    std::byte* const own_memory = range.in == buffer_kind::scratch   ? state.scratch
                                  : range.in == buffer_kind::partial ? state.partial
                                                                     : state.output;
    if (range.in != buffer_kind::input && (range.in != buffer_kind::output || own_memory != nullptr))
      result.data = own_memory + (static_cast<std::size_t>(range.at) * layout_->block_elements * layout_->width(range));
    return result;
  }

 private:
  static constexpr std::size_t bytes_between_polls = 128 << 10;

  struct segment_state {
    bool running = false;
    std::size_t segment = 0, round = 0;
    std::byte *scratch = nullptr, *partial = nullptr, *output = nullptr;
    std::vector<transport::transfer> transfers;  // of the present round
    std::size_t done = 0;                        // how many of the first transfers are known to be done
    std::size_t probed = 0;                      // the later transfer that was last checked for a failure
  };

  // Rounding up costs the host nothing, since pages that are never touched take no memory.
  [[gnu::cold, gnu::noinline]] void grow_scratch(std::size_t bytes) {
    memory_bytes_ = std::bit_ceil(bytes);
    memory_ = backend_ != nullptr ? backend_->allocate_scratch(memory_bytes_) : os::map_private(memory_bytes_);
  }

  // Block `index` of a range. Shares in scratch may run past the last participant and go on from the first.
  [[nodiscard]] block_range block_of(block_range range, int index) const {
    return {range.in, (range.first + index) % layout_->sched.blocks, 1, range.at + index};
  }

  // Short and empty blocks are sent all the same, and several shares in one message are padded to the longest. But in
  // alltoallv each pair of ranks has its own number of segments, and checks the share's length through the signature.
  void add_transfer(segment_state& state, const message_step& step) {
    const coll_args& args = layout_->args;
    const call_sequence call = waiter_.comm.calls.current();
    const int peer = layout_->rank_of(step.peer, rail_);
    chunk payload = locate(layout_->of_shares ? block_of(step.data, 0) : step.data, state.segment);
    if (layout_->of_shares && step.data.blocks > 1)
      payload.count = static_cast<std::size_t>(step.data.blocks) * layout_->block_elements;
    if (args.pairwise() && payload.count == 0 && state.segment != 0) return;
    const std::size_t share_length =
        !args.pairwise() ? 0 : (step.data.in == buffer_kind::input ? args.input(peer) : args.output(peer)).count;
    // The transfer is filled in place, since copying a struct that has just been written would stall the processor.
    transport::transfer& item = state.transfers.emplace_back();
    item.label.tag = first_tag_ + static_cast<std::uint32_t>(state.segment % pipeline_depth);
    item.label.call = call_field(call.number, call.types);
    item.label.signature = call.signature + share_length;
    item.label.bytes = payload.count * layout_->width(step.data);
    item.data = payload.data;
    endpoint_.address(item, peer);
  }

  [[gnu::flatten, gnu::noinline]] void post_round(segment_state& state) {
    const schedule_round& round = layout_->sched.rounds[state.round];
    state.done = 0;
    state.transfers.clear();
    for (const message_step& step : round.receives) add_transfer(state, step);
    const std::size_t receives = state.transfers.size();
    for (const message_step& step : round.sends) add_transfer(state, step);
    if (backend_ != nullptr) backend_->before_round(state.segment % pipeline_depth, state.transfers, receives);
    endpoint_.post(std::span{state.transfers}.first(receives), std::span{state.transfers}.subspan(receives));
  }

  // A number that changes whenever one of this call's transfers makes progress.
  [[nodiscard]] std::uint32_t transfer_steps() const {
    std::uint32_t total = 0;
    for (const segment_state& state : states_)
      for (const transport::transfer& item : state.transfers) total += item.steps;
    return total;
  }

  // Whether all transfers of the round are done, or the one at `state.done` has failed. Each call also checks one later
  // transfer, whose failure may be why the first is stuck.
  static bool round_has_ended(segment_state& state) {
    using status = transport::transfer::status;
    if (!state.running) return false;
    while (state.done < state.transfers.size() && state.transfers[state.done].state == status::done) ++state.done;
    if (state.done == state.transfers.size()) return true;
    if (++state.probed >= state.transfers.size()) state.probed = state.done;
    if (state.transfers[state.probed].state > status::done) state.done = state.probed;
    return state.transfers[state.done].state != status::pending;
  }

  [[noreturn, gnu::cold, gnu::noinline]] void throw_failure_of(const transport::transfer& item) const {
    const int peer = waiter_.comm.find(item.peer);
    if (item.state == transport::transfer::status::lost) waiter_.throw_peer_lost(peer, item.cause);
    // In alltoallv, a signature that is only a little off is that of the same call with another length.
    const coll_args& args = layout_->args;
    const std::uint64_t share_length = item.label.signature - waiter_.comm.calls.current().signature;
    if (args.pairwise() && share_length < std::uint64_t{1} << 40 && share_length != args.output(peer).count)
      waiter_.throw_count_mismatch(peer, share_length, args.output(peer).count);
    waiter_.throw_mismatch(peer);
  }

  // Runs the round's local steps, and posts the next round. Shares may be uneven, so they are folded one by one.
  void end_round(segment_state& state) {
    if (state.done < state.transfers.size()) throw_failure_of(state.transfers[state.done]);
    if (backend_ != nullptr) backend_->after_round(state.segment % pipeline_depth);
    for (const local_step& step : layout_->sched.rounds[state.round].steps)
      for (int block = 0; block < (layout_->of_shares ? step.result.blocks : 1); ++block)
        run_local_step(step, state.segment, block);
    waiter_.comm.calls.advances.bump();
    ++state.round;
    state.running = state.round < layout_->sched.rounds.size();
    if (state.running) post_round(state);
  }

  // In a collective of shares, only on that `block` of the step's ranges.
  [[gnu::flatten, gnu::noinline]] void run_local_step(const local_step& step, std::size_t segment, int block) {
    const auto find = [&](block_range range) {
      return locate(layout_->of_shares ? block_of(range, block) : range, segment);
    };
    sources_.clear();
    for (const block_range& source : layout_->sched.sources(step))
      sources_.push_back({find(source).data, source.in == buffer_kind::partial});
    const chunk result = find(step.result);
    const bool partial = step.result.in == buffer_kind::partial;
    if (sources_.size() > 1 || sources_[0].partial != partial) {
      const int ranks = step.ranks != 0 ? step.ranks : waiter_.comm.size;
      fold({.sources = sources_, .out = result.data, .count = result.count, .ranks = ranks, .partial = partial});
    } else if (sources_[0].data != result.data) {
      copy({result.data, sources_[0].data, result.count * layout_->width(step.result)});
    }
  }

  void fold(const fold_task& task) {
    const coll_args& args = layout_->args;
    if (backend_ != nullptr) return backend_->fold(args.fold, task);
    if (task.count * args.fold.partial_size <= bytes_between_polls) return args.fold(task);
    fold_between_polls(task);
  }

  // The task's sources are `sources_`.
  [[gnu::noinline]] void fold_between_polls(fold_task task) {
    const coll_args& args = layout_->args;
    const std::size_t piece = std::max<std::size_t>(bytes_between_polls / args.fold.partial_size, 1);
    const auto piece_bytes = [&](bool partial) {
      return piece * (partial ? args.fold.partial_size : args.element_size);
    };
    for (std::size_t left = task.count; left > piece; left -= piece) {
      task.count = piece;
      args.fold(task);
      poll();
      for (operand& source : sources_) source.data += piece_bytes(source.partial);
      task.out += piece_bytes(task.partial);
      task.count = left - piece;
    }
    args.fold(task);
  }

  void copy(const copy_args& what) const {
    if (backend_ != nullptr) {
      backend_->copy(what);
    } else {
      cpu::copy(what.to, what.from, what.bytes);
    }
  }

  comm_endpoint& endpoint_;
  const wait_context& waiter_;
  exec_backend* backend_;
  os::mapping memory_;  // the scratch of all segments in flight, which is kept from call to call
  std::size_t memory_bytes_ = 0;
  std::vector<operand> sources_;

  // The call that is running.
  const segment_layout* layout_ = nullptr;
  std::size_t rail_ = 0;
  std::uint32_t first_tag_ = 0;
  std::array<segment_state, pipeline_depth> states_;
};

}  // namespace rondo::detail
