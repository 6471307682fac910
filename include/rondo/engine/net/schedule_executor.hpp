// Runs any schedule on any transport, once for each segment of a call.
//
// A few lanes take segments in turn, each with its own scratch and its own queue, so one folds while another's messages
// travel.
#pragma once

#include <algorithm>
#include <array>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/engine/net/exec_backend.hpp>
#include <rondo/engine/net/segment_layout.hpp>
#include <rondo/engine/p2p/comm_endpoint.hpp>
#include <rondo/os/memory.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class executor {
 public:
  executor(comm_endpoint& link, const wait_context& waiter, venue site)
      : link_{link}, waiter_{waiter}, shop_{site.shop}, first_tag_{site.first_tag} {}

  // Both must last until the last segment is finished. A carrier that `stands_in` for the root has no output of its
  // own.
  void prepare(const schedule& sched, const segment_layout& shape, std::size_t rail, bool stands_in) {
    sched_ = &sched;
    shape_ = &shape;
    rail_ = rail;
    const auto bytes = [&](int blocks, std::size_t width) {
      return round_up(static_cast<std::size_t>(blocks) * shape.cut.block * width, cache_line);
    };
    const std::size_t scratch = bytes(sched.scratch_blocks, shape.task.element_size);
    const std::size_t partial = bytes(sched.partial_blocks, shape.task.fold.partial_size);
    const std::size_t each = scratch + partial + bytes(stands_in ? sched.blocks : 0, shape.task.element_size);
    const std::size_t used = std::min(pipeline_depth, shape.cut.segments);
    if (each * used > scratch_bytes_) {
      scratch_bytes_ = std::bit_ceil(each * used);
      // Pages that are never touched cost the host nothing.
      scratch_ = shop_ != nullptr ? shop_->allocate_scratch(scratch_bytes_) : os::map_private(scratch_bytes_);
    }
    for (std::size_t i = 0; i < used; ++i) {
      lane& l = lanes_[i];
      l.scratch = scratch_.get() + (i * each);
      l.partial = l.scratch + scratch;
      l.output = stands_in ? l.partial + partial : nullptr;
    }
  }

  // The segment `pipeline_depth` before it must have been finished.
  void start(std::size_t segment) {
    lane& l = lanes_[segment % pipeline_depth];
    l.segment = segment;
    l.round = 0;
    l.running = !sched_->rounds.empty();
    if (l.running) post(l);
  }

  void finish(std::size_t segment) {
    while (lanes_[segment % pipeline_depth].running) {
      lane* ready = nullptr;
      link_.await(
          waiter_,
          [&] {
            for (std::size_t i = segment; i < segment + pipeline_depth && ready == nullptr; ++i)
              if (round_has_ended(lanes_[i % pipeline_depth])) ready = &lanes_[i % pipeline_depth];
            return ready != nullptr;
          },
          [&] { return steps(); });
      end_round(*ready);
    }
  }

  [[nodiscard]] chunk locate(block_range r, std::size_t segment) const {
    const lane& l = lanes_[segment % pipeline_depth];
    chunk found = shape_->locate(r, segment, rail_);
    std::byte* const own = r.in == buffer_kind::scratch   ? l.scratch
                           : r.in == buffer_kind::partial ? l.partial
                                                          : l.output;
    if (r.in != buffer_kind::input && (r.in != buffer_kind::output || own != nullptr))
      found.data = own + (static_cast<std::size_t>(r.at) * shape_->cut.block * width(r));
    return found;
  }

  [[nodiscard]] std::size_t width(block_range r) const {
    return r.in == buffer_kind::partial ? shape_->task.fold.partial_size : shape_->task.element_size;
  }

 private:
  struct lane {
    bool running = false;
    std::size_t segment = 0, round = 0;
    std::byte *scratch = nullptr, *partial = nullptr, *output = nullptr;
    std::vector<transport::transfer> transfers;
    std::size_t ended = 0;  // how many of the first transfers are known to be done
    std::size_t suspect = 0;
  };

  // Shares in scratch may have gone round past the last party.
  [[nodiscard]] block_range block_of(block_range r, int index) const {
    return {r.in, (r.first + index) % sched_->blocks, 1, r.at + index};
  }

  // Short and empty blocks travel all the same, and several shares travel padded. But in alltoallv each pair of ranks
  // has its own number of segments, and checks the share's length through the signature.
  void describe(lane& l, const message_step& step) {
    const coll_args& task = shape_->task;
    const call_sequence call = waiter_.comm.calls.current();
    const int peer = shape_->rank_of(step.peer, rail_);
    chunk p = locate(shape_->of_shares ? block_of(step.data, 0) : step.data, l.segment);
    if (shape_->of_shares && step.data.blocks > 1)
      p.count = static_cast<std::size_t>(step.data.blocks) * shape_->cut.block;
    if (task.pairwise() && p.count == 0 && l.segment != 0) return;
    const std::size_t share =
        !task.pairwise() ? 0 : (step.data.in == buffer_kind::input ? task.input(peer) : task.output(peer)).count;
    // Field by field, since copying what has just been written would stall the processor.
    transport::transfer& item = l.transfers.emplace_back();
    item.label.tag = first_tag_ + static_cast<std::uint32_t>(l.segment % pipeline_depth);
    item.label.call = call_field(call.number, call.types);
    item.label.signature = call.signature + share;
    item.label.bytes = p.count * width(step.data);
    item.data = p.data;
    link_.address(item, peer);
  }

  void post(lane& l) {
    l.ended = 0;
    l.transfers.clear();
    for (const message_step& step : sched_->rounds[l.round].receives) describe(l, step);
    const std::size_t receives = l.transfers.size();
    for (const message_step& step : sched_->rounds[l.round].sends) describe(l, step);
    if (shop_ != nullptr) shop_->before_round(l.segment % pipeline_depth, l.transfers, receives);
    link_.post(std::span{l.transfers}.first(receives), std::span{l.transfers}.subspan(receives));
  }

  [[nodiscard]] std::uint32_t steps() const {
    std::uint32_t total = 0;
    for (const lane& l : lanes_)
      for (const transport::transfer& item : l.transfers) total += item.steps;
    return total;
  }

  // Or has gone wrong. Each call also looks at one later transfer, whose failure may be why the first is stuck.
  static bool round_has_ended(lane& l) {
    if (!l.running) return false;
    while (l.ended < l.transfers.size() && l.transfers[l.ended].state == transport::transfer::status::done) ++l.ended;
    if (l.ended == l.transfers.size()) return true;
    if (++l.suspect >= l.transfers.size()) l.suspect = l.ended;
    if (l.transfers[l.suspect].state > transport::transfer::status::done) l.ended = l.suspect;
    return l.transfers[l.ended].state != transport::transfer::status::pending;
  }

  [[noreturn, gnu::cold]] void complain(const transport::transfer& item) const {
    const int peer = waiter_.comm.find(item.peer);
    if (item.state == transport::transfer::status::lost) waiter_.throw_peer_lost(peer, item.cause);
    const std::uint64_t share = item.label.signature - waiter_.comm.calls.current().signature;
    if (shape_->task.pairwise() && share < std::uint64_t{1} << 40 && share != shape_->task.output(peer).count)
      waiter_.throw_count_mismatch(peer, share, shape_->task.output(peer).count);
    waiter_.throw_mismatch(peer);
  }

  void end_round(lane& l) {
    if (l.ended < l.transfers.size()) complain(l.transfers[l.ended]);
    if (shop_ != nullptr) shop_->after_round(l.segment % pipeline_depth);
    for (const local_step& step : sched_->rounds[l.round].steps)
      for (int block = 0; block < (shape_->of_shares ? step.result.blocks : 1); ++block)
        perform(step, l.segment, [&](block_range r) { return shape_->of_shares ? block_of(r, block) : r; });
    waiter_.comm.calls.advances.bump();
    l.running = ++l.round < sched_->rounds.size();
    if (l.running) post(l);
  }

  void perform(const local_step& step, std::size_t segment, auto narrow) {
    sources_.clear();
    for (const block_range& source : sched_->sources(step))
      sources_.push_back({locate(narrow(source), segment).data, source.in == buffer_kind::partial});
    const chunk result = locate(narrow(step.result), segment);
    const bool partial = step.result.in == buffer_kind::partial;
    if (sources_.size() > 1 || sources_[0].partial != partial) {
      const int ranks = step.ranks != 0 ? step.ranks : waiter_.comm.size;
      const fold_task task{
          .sources = sources_, .out = result.data, .count = result.count, .ranks = ranks, .partial = partial};
      shop_ != nullptr ? shop_->fold(shape_->task.fold, task) : shape_->task.fold(task);
    } else if (sources_[0].data != result.data) {
      const std::size_t bytes = result.count * width(step.result);
      shop_ != nullptr ? shop_->copy({result.data, sources_[0].data, bytes})
                       : cpu::copy(result.data, sources_[0].data, bytes);
    }
  }

  comm_endpoint& link_;
  const wait_context& waiter_;
  exec_backend* shop_;
  std::uint32_t first_tag_;
  os::mapping scratch_;
  std::size_t scratch_bytes_ = 0;
  std::vector<operand> sources_;

  // The call that is running.
  const schedule* sched_ = nullptr;
  const segment_layout* shape_ = nullptr;
  std::size_t rail_ = 0;
  std::array<lane, pipeline_depth> lanes_;
};

}  // namespace rondo::detail
