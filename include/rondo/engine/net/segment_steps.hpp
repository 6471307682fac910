// What a schedule's steps mean for one segment on one rail: which bytes a message carries and under what label, and
// which bytes a local step folds or copies. The host's executor and the GPU's proxy both go by it, so their messages
// match.
#pragma once

#include <rondo/api/transport_policy.hpp>
#include <rondo/core/alignment.hpp>
#include <rondo/core/call_header.hpp>
#include <rondo/engine/net/segment_layout.hpp>
#include <rondo/engine/wait/wait_context.hpp>
#include <vector>

namespace rondo::detail {

class segment_steps {
 public:
  static std::size_t scratch_bytes(const segment_layout& layout) {
    return bytes_of(layout, buffer_kind::scratch, layout.sched.scratch_blocks) +
           bytes_of(layout, buffer_kind::partial, layout.sched.partial_blocks) +
           bytes_of(layout, buffer_kind::encoded, layout.sched.encoded_blocks);
  }

  // `scratch` has `scratch_bytes`. Unless `output` is null, it takes the place of the rank's output.
  void prepare(const segment_layout& layout, std::size_t rail, std::byte* scratch, std::byte* output) {
    layout_ = &layout;
    rail_ = rail;
    scratch_ = scratch;
    partial_ = scratch + bytes_of(layout, buffer_kind::scratch, layout.sched.scratch_blocks);
    encoded_ = partial_ + bytes_of(layout, buffer_kind::partial, layout.sched.partial_blocks);
    output_ = output;
  }

  [[nodiscard]] const segment_layout& layout() const { return *layout_; }
  [[nodiscard]] std::size_t rail() const { return rail_; }
  [[nodiscard]] int peer_of(const message_step& step) const { return layout_->rank_of(step.peer, rail_); }

  // How far into a buffer of one segment the blocks lie.
  [[nodiscard]] std::size_t offset_of(block_range range) const {
    return layout_->bytes_in(range, static_cast<std::size_t>(range.at) * layout_->block_elements);
  }

  // Where blocks of any kind of buffer lie.
  [[nodiscard]] chunk locate(block_range range, std::size_t of_segment) const {
    chunk result = layout_->locate(range, of_segment, rail_);
    std::byte* const own_memory = range.in == buffer_kind::scratch   ? scratch_
                                  : range.in == buffer_kind::partial ? partial_
                                  : range.in == buffer_kind::encoded ? encoded_
                                                                     : output_;
    const bool is_users = range.in == buffer_kind::input || range.in == buffer_kind::held;
    if (!is_users && (range.in != buffer_kind::output || own_memory != nullptr))
      result.data = own_memory + offset_of(range);
    return result;
  }

  // Fills in a transfer but for its address, or returns false if there is no such message.
  //
  // Short and empty blocks are sent all the same, and several shares in one message are padded to the longest. But in
  // a pairwise call each pair of ranks has its own number of segments, and checks the share's length through the
  // signature.
  bool describe(const message_step& step, const call_sequence& call, transport::transfer& item) const {
    const coll_args& args = layout_->args;
    const int peer = peer_of(step);
    chunk payload = locate(layout_->of_shares ? block_of(step.data, 0) : step.data, segment);
    if (layout_->of_shares && step.data.blocks > 1)
      payload.count = static_cast<std::size_t>(step.data.blocks) * layout_->block_elements;
    if (args.pairwise && payload.count == 0 && segment != 0) return false;
    const std::size_t share_length =
        !args.pairwise ? 0 : (step.data.in == buffer_kind::input ? args.input(peer) : args.output(peer)).count;
    item.label.tag = static_cast<std::uint32_t>(segment % layout().depth);
    item.label.call = call_field(call.number, call.types);
    item.label.signature = call.signature + share_length;
    item.label.bytes = layout_->bytes_in(step.data, payload.count);
    item.data = payload.data;
    return true;
  }

  // Calls `fold` or `copy` for each of the round's local steps, in order. Shares may be uneven, so they are folded one
  // by one. A task's sources are kept in `sources`.
  void run_local(const schedule_round& round, std::vector<operand>& sources, auto fold, auto copy) const {
    for (const local_step& step : round.steps)
      for (int block = 0; block < (layout_->of_shares ? step.result.blocks : 1); ++block) {
        const auto find = [&](block_range range) {
          return locate(layout_->of_shares ? block_of(range, block) : range, segment);
        };
        sources.clear();
        for (const block_range& source : layout_->sched.sources(step))
          sources.push_back({find(source).data, holds_partials(source.in)});
        const chunk result = find(step.result);
        const bool partial = step.result.in == buffer_kind::partial;
        if (sources.size() > 1 || sources[0].partial != partial) {
          const int ranks = step.ranks != 0 ? step.ranks : layout_->participants.ranks();
          fold(fold_task{
              .sources = sources, .out = result.data, .count = result.count, .ranks = ranks, .partial = partial});
        } else if (sources[0].data != result.data) {
          copy(copy_args{result.data, sources[0].data, result.count * layout_->width(step.result)});
        }
      }
  }

  std::size_t segment = 0;

 private:
  static std::size_t bytes_of(const segment_layout& layout, buffer_kind kind, int blocks) {
    return round_up(layout.bytes_in({kind}, static_cast<std::size_t>(blocks) * layout.block_elements), cache_line);
  }

  // Block `index` of a range. Shares in scratch may run past the last participant and go on from the first.
  [[nodiscard]] block_range block_of(block_range range, int index) const {
    return {range.in, (range.first + index) % layout_->sched.blocks, 1, range.at + index};
  }

  const segment_layout* layout_ = nullptr;
  std::size_t rail_ = 0;
  std::byte *scratch_ = nullptr, *partial_ = nullptr, *encoded_ = nullptr, *output_ = nullptr;
};

// For a transfer of the communicator's present call that was refused or lost.
[[noreturn, gnu::cold, gnu::noinline]] inline void throw_failure_of(const transport::transfer& item,
                                                                    const coll_args& args, const wait_context& waiter) {
  const int peer = waiter.comm.find(item.peer);
  if (item.state == transport::transfer::status::lost) waiter.throw_peer_lost(peer, item.cause);
  // In a pairwise call, a signature that is only a little off is that of the same call with another length.
  const std::uint64_t share_length = item.label.signature - waiter.comm.calls.current().signature;
  if (args.pairwise && share_length < std::uint64_t{1} << 40 && share_length != args.output(peer).count)
    waiter.throw_count_mismatch(peer, share_length, args.output(peer).count);
  waiter.throw_mismatch(peer);
}

}  // namespace rondo::detail
