// Takes every `pipeline_depth`-th segment of a call through its plan. A lane has its own thread blocks, FIFO and
// memory, so while one lane's segment crosses the network, another's is reduced or gathered inside the island.
//
//   kernel    | reduce to leaders |         | fold |         | copy from leaders | reduce to leaders |
//   network                       | round 0 |      | round 1 |                                       | round 0 ...
#pragma once

#include <cstdint>
#include <rondo/engine/gpu/proxy/island_stages.hpp>
#include <rondo/engine/gpu/proxy/round.hpp>
#include <rondo/engine/plan/plan_cache.hpp>
#include <vector>

namespace rondo::detail::gpu {

// A call as its lanes see it.
struct lane_call {
  const call_context& context;
  const rank_plan& mine;
  const segment_layout& layout;
  std::uint64_t number;               // counts the proxy's calls from 1
  const buffer_distances* zero_copy;  // null unless the island reads its buffers where they lie
};

class lane {
 public:
  lane(comm_endpoint& endpoint, const lane_memory& memory, std::size_t index, work_fifo& fifo, unsigned blocks)
      : memory_{memory},
        index_{index},
        queue_{fifo, blocks},
        round_{endpoint, memory_, queue_},
        island_{memory.peers, index, queue_, steps_} {}

  [[nodiscard]] const work_queue& queue() const { return queue_; }
  [[nodiscard]] bool is_idle() const { return phase_ == phase::idle; }

  // `call` must last until the lane is idle again.
  void begin(const lane_call& call) {
    call_ = &call;
    std::byte* const memory = memory_.on_gpu();
    steps_.prepare(call.layout, call.mine.rail, memory,
                   call.mine.acts_for_root ? memory + peer_buffer_layout::lane_output : nullptr);
    steps_.segment = index_;
    island_.begin_call(call.context.sequence.signature, call.number, call.zero_copy);
    begin_segment();
    list_work();
  }

  // Does what it can without waiting, and returns whether that was anything. It needs the transport's lock, as the next
  // two do.
  bool advance() {
    bool moved = queue_.flush();
    if (phase_ == phase::exchanging) {
      moved |= round_.advance();
      if (round_.awaited_transfer() != nullptr) return moved;
      end_round();
      list_work();
      queue_.flush();
      return true;
    }
    if (phase_ == phase::idle || !queue_.has_done(ticket_)) return moved;
    if (phase_ == phase::working) {
      list_work();
    } else if (phase_ == phase::staging) {
      round_.post();
      phase_ = phase::exchanging;
    } else {
      phase_ = phase::idle;
    }
    return true;
  }

  [[nodiscard]] const transport::transfer* awaited_transfer() const {
    return phase_ == phase::exchanging ? round_.awaited_transfer() : nullptr;
  }
  [[nodiscard]] std::uint32_t steps() const { return round_.steps(); }

 private:
  enum class phase : std::uint8_t {
    idle,
    working,     // until `ticket_`, on a segment in which this rank sends nothing
    staging,     // until `ticket_`, on what the next round sends
    exchanging,  // the round's messages are under way
    exiting,     // until `ticket_`
  };

  [[nodiscard]] bool has(stage_kind stage) const { return call_->mine.own.has(stage); }
  [[nodiscard]] std::size_t rounds() const { return has(stage_kind::schedule) ? call_->layout.sched.rounds.size() : 0; }

  void begin_segment() {
    next_round_ = 0;
    if (has(stage_kind::gpu_scatter_to_leaders)) island_.scatter_to_leaders();
    if (has(stage_kind::gpu_reduce_to_leaders)) island_.reduce_to_leaders();
  }

  void end_round() {
    round_.deliver();
    const coll_args& args = call_->layout.args;
    steps_.run_local(
        call_->layout.sched.rounds[next_round_++], sources_,
        [&](const fold_task& task) { queue_.fold(describe_fold(device_reducer::of(args.fold), task)); },
        [&](const copy_args& copy) { queue_.copy(copy); });
  }

  // Lists the kernel's work up to the next point at which the proxy waits. A rank that runs no schedule lists one
  // segment ahead of its kernel, which keeps the list short.
  void list_work() {
    const std::uint64_t listed_before = queue_.ticket();
    if (next_round_ == rounds()) {
      if (has(stage_kind::gpu_copy_from_leaders)) island_.copy_from_leaders();
      steps_.segment += pipeline_depth;
      if (steps_.segment >= call_->layout.segments) {
        island_.end_call();
        queue_.exit();
        return wait_for(queue_.ticket(), phase::exiting);
      }
      begin_segment();
    }
    if (rounds() == 0) return wait_for(listed_before, phase::working);
    round_.prepare(call_->layout.sched.rounds[next_round_], steps_, call_->context, call_->mine.own.over_peer_memory);
    wait_for(queue_.ticket(), phase::staging);
  }

  void wait_for(std::uint64_t ticket, phase meanwhile) {
    ticket_ = ticket;
    phase_ = meanwhile;
  }

  lane_memory memory_;
  std::size_t index_;
  work_queue queue_;
  segment_steps steps_;
  proxy_round round_;
  island_stages island_;
  std::vector<operand> sources_;

  const lane_call* call_ = nullptr;
  phase phase_ = phase::idle;
  std::size_t next_round_ = 0;
  std::uint64_t ticket_ = 0;
};

}  // namespace rondo::detail::gpu
