// Runs any schedule on any transport, once for each segment of a call.
//
// A few segments are in flight, each with its own scratch and its own message tag, so that one can fold
// while another's messages travel.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <rondo/core/alignment.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/engine/net/codec_steps.hpp>
#include <rondo/engine/net/segment_steps.hpp>
#include <rondo/engine/p2p/comm_endpoint.hpp>
#include <rondo/os/memory.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class schedule_executor {
 public:
  schedule_executor(comm_endpoint& endpoint, const wait_context& waiter) : endpoint_{endpoint}, waiter_{waiter} {}

  // Begins a call. `layout` must last until the last segment is finished. A leader that `acts_for_root` in a reduce has
  // no output buffer, so its result goes to scratch.
  void prepare(const segment_layout& layout, std::size_t rail, bool acts_for_root) {
    layout_ = &layout;
    const std::size_t scratch_bytes = segment_steps::scratch_bytes(layout);
    const std::size_t output_bytes =
        acts_for_root ? round_up(layout.blocks * layout.block_elements * layout.args.element_size, cache_line) : 0;
    const std::size_t segment_bytes = scratch_bytes + output_bytes;
    const std::size_t in_flight = std::min(layout.depth, layout.segments);
    if (segment_bytes * in_flight > memory_bytes_) grow_scratch(segment_bytes * in_flight);
    for (std::size_t i = 0; i < in_flight; ++i) {
      std::byte* const scratch = memory_.get() + (i * segment_bytes);
      states_[i].steps.prepare(layout, rail, scratch, acts_for_root ? scratch + scratch_bytes : nullptr);
    }
  }

  // Posts a segment's first round. The segment one depth before it must have been finished.
  void start(std::size_t segment) {
    segment_state& state = states_[segment % layout_->depth];
    state.steps.segment = segment;
    state.round = 0;
    state.running = !layout_->sched.rounds.empty();
    if (state.running) post_round(state);
  }

  // Advances all segments in flight, until this one has run its last round.
  [[gnu::flatten]] void finish(std::size_t segment) {
    while (states_[segment % layout_->depth].running) {
      segment_state* ready = nullptr;
      endpoint_.await(
          waiter_,
          [&] {
            for (std::size_t i = segment; i < segment + layout_->depth && ready == nullptr; ++i)
              if (round_has_ended(states_[i % layout_->depth])) ready = &states_[i % layout_->depth];
            return ready != nullptr;
          },
          [&] { return transfer_steps(); }, [&] { return awaits_lost_rank(); });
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

  // The same, and it takes each segment through the rounds whose messages are there. The stages in shared memory call
  // it between their copies, so that the links do not fall idle at the end of a round.
  void advance() {
    while (std::ranges::any_of(states_, &segment_state::running)) {
      segment_state* ready = nullptr;
      endpoint_.poll([&] {
        for (segment_state& state : states_)
          if (ready == nullptr && round_has_ended(state)) ready = &state;
      });
      if (ready == nullptr) return;
      end_round(*ready);
    }
  }

  // Where blocks of any kind of buffer lie, for this rank's rail.
  [[nodiscard]] chunk locate(block_range range, std::size_t segment) const {
    return states_[segment % layout_->depth].steps.locate(range, segment);
  }

 private:
  static constexpr std::size_t bytes_between_polls = 128 << 10;

  struct segment_state {
    bool running = false;
    segment_steps steps;
    std::size_t round = 0;
    std::vector<transport::transfer> transfers;  // of the present round
    std::size_t done = 0;                        // how many of the first transfers are known to be done
    std::size_t probed = 0;                      // the later transfer that was last checked for a failure
  };

  // Rounding up costs the host nothing, since pages that are never touched take no memory.
  [[gnu::cold, gnu::noinline]] void grow_scratch(std::size_t bytes) {
    memory_bytes_ = std::bit_ceil(bytes);
    memory_ = os::map_private(memory_bytes_);
  }

  // The transfer is filled in place, since copying a struct that has just been written would stall the processor.
  void add_transfer(segment_state& state, const message_step& step) {
    transport::transfer& item = state.transfers.emplace_back();
    if (state.steps.describe(step, waiter_.comm.calls.current(), item)) {
      endpoint_.address(item, state.steps.peer_of(step));
    } else {
      state.transfers.pop_back();
    }
  }

  [[gnu::flatten, gnu::noinline]] void post_round(segment_state& state) {
    const schedule_round& round = layout_->sched.rounds[state.round];
    state.done = 0;
    state.transfers.clear();
    for (const message_step& step : round.receives) add_transfer(state, step);
    const std::size_t receives = state.transfers.size();
    for (const message_step& step : round.sends) add_transfer(state, step);
    endpoint_.post(std::span{state.transfers}.first(receives), std::span{state.transfers}.subspan(receives));
  }

  // A number that changes whenever one of this call's transfers makes progress.
  [[nodiscard]] std::uint32_t transfer_steps() const {
    std::uint32_t total = 0;
    for (const segment_state& state : states_)
      for (const transport::transfer& item : state.transfers) total += item.steps;
    return total;
  }

  [[nodiscard, gnu::cold, gnu::noinline]] bool awaits_lost_rank() const {
    for (const segment_state& state : states_)
      for (const transport::transfer& item : state.transfers)
        if (endpoint_.needs_lost_rank(item)) return true;
    return false;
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

  // Runs the round's local steps, and posts the next round.
  void end_round(segment_state& state) {
    if (state.done < state.transfers.size()) throw_failure_of(state.transfers[state.done], layout_->args, waiter_);
    run_local_steps(state);
    waiter_.comm.calls.advances.bump();
    ++state.round;
    state.running = state.round < layout_->sched.rounds.size();
    if (state.running) post_round(state);
  }

  [[gnu::flatten, gnu::noinline]] void run_local_steps(const segment_state& state) {
    if (layout_->sched.encoded_blocks != 0)
      return run_codec_steps(state.steps, layout_->sched.rounds[state.round], [&] { poll(); });
    state.steps.run_local(
        layout_->sched.rounds[state.round], sources_, [&](const fold_task& task) { fold(task); },
        [](const copy_args& copy) { cpu::copy(copy.to, copy.from, copy.bytes); });
  }

  void fold(const fold_task& task) {
    const coll_args& args = layout_->args;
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

  comm_endpoint& endpoint_;
  const wait_context& waiter_;
  os::mapping memory_;  // the scratch of all segments in flight, which is kept from call to call
  std::size_t memory_bytes_ = 0;
  std::vector<operand> sources_;

  // The call that is running.
  const segment_layout* layout_ = nullptr;
  std::array<segment_state, hierarchical_pipeline_depth> states_;
};

}  // namespace rondo::detail
