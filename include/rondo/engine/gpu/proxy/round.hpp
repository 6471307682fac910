// The messages of one round of a schedule, between a GPU's lane and the network. Each takes one of three routes:
//
//   GPUDirect     the transport sends from the lane, or receives into it
//   pinned        the kernel copies between the GPU and a pinned bounce buffer, which the transport uses
//   peer memory   the sender's kernel writes to a place that the receiver has granted; an empty message follows
//
// No route gives the transport a user's buffer, so the proxy registers nothing new.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <rondo/engine/gpu/peer/memory.hpp>
#include <rondo/engine/gpu/proxy/gpu_direct.hpp>
#include <rondo/engine/gpu/proxy/work_queue.hpp>
#include <rondo/engine/net/segment_steps.hpp>
#include <vector>

namespace rondo::detail::gpu {

// What a lane's rounds need of their GPU.
struct lane_memory {
  const peer_memory& peers;
  const gpu_direct& direct;
  std::optional<std::uint64_t> least_direct_bytes;  // unset if the transport does not take the lane's memory
  std::size_t offset;                               // of the lane in a peer buffer
  std::byte* pinned;

  [[nodiscard]] std::byte* on_gpu() const { return peers.at(peers.group.me, offset); }
};

// All but `prepare` need the transport's lock.
class proxy_round {
 public:
  proxy_round(comm_endpoint& endpoint, const lane_memory& memory, work_queue& queue)
      : endpoint_{endpoint}, memory_{memory}, queue_{queue} {}

  // Lists the copies that must end before `post`.
  void prepare(const schedule_round& round, const segment_steps& steps, const call_context& call,
               bool over_peer_memory) {
    messages_.clear();
    for (const message_step& step : round.receives) add(step, false, steps, call, over_peer_memory);
    for (const message_step& step : round.sends) add(step, true, steps, call, over_peer_memory);

    // A block that goes to several ranks is copied once.
    const message* last = nullptr;
    for (const message& each : messages_) {
      if (!each.sends || each.member) continue;
      const bool repeats = last != nullptr && last->payload.data == each.payload.data && last->bytes == each.bytes;
      if (!repeats) queue_.copy({each.payload.data, each.data, each.bytes});
      last = &each;
    }
  }

  void post() {
    for (message& each : messages_) {
      each.grant.data = reinterpret_cast<std::byte*>(&each.place);
      if (each.member) endpoint_.post_one_under_lock(each.grant, !each.sends);
      if (!each.member || !each.sends) endpoint_.post_one_under_lock(each.payload, each.sends);
    }
  }

  // Writes to the peers that have granted a place, and tells those whose data has landed. Returns whether it did
  // either.
  bool advance() {
    bool moved = false;
    for (message& each : messages_) {
      if (!each.member || !each.sends || each.announced || each.grant.state != status::done) continue;
      if (!each.ticket) {
        // If the receiver expects another length, it learns of that from the message's signature.
        queue_.copy(
            {memory_.peers.at(*each.member, each.place.offset), each.data, std::min(each.bytes, each.place.bytes)});
        each.ticket = queue_.ticket();
        moved = true;
      } else if (queue_.has_done(*each.ticket)) {
        endpoint_.post_one_under_lock(each.payload, true);
        each.announced = true;
        moved = true;
      }
    }
    return moved;
  }

  // A transfer that has been refused or lost, or else one that is pending, or null once the round has ended.
  [[nodiscard]] const transport::transfer* awaited_transfer() const {
    const transport::transfer* pending = nullptr;
    for (const message& each : messages_)
      for (const transport::transfer* item : {&each.grant, &each.payload}) {
        if (item->state > status::done) return item;
        if (item->state == status::pending && pending == nullptr) pending = item;
      }
    return pending;
  }

  [[nodiscard]] std::uint32_t steps() const {
    std::uint32_t total = 0;
    for (const message& each : messages_) total += each.payload.steps;
    return total;
  }

  // Once the round has ended, lists the copies that bring what was received to its place.
  void deliver() {
    for (const message& each : messages_)
      if (!each.sends) queue_.copy({each.data, each.payload.data, each.bytes});
  }

 private:
  using status = transport::transfer::status;

  struct message {
    bool sends = false;
    std::byte* data = nullptr;  // where the schedule has it
    std::size_t bytes = 0;
    transport::transfer payload;

    // The rest is for the route over peer memory.
    std::optional<std::size_t> member;  // the peer's place in the island
    transport::transfer grant{.label = {}, .state = status::done};
    struct {
      std::size_t offset, bytes;
    } place{};                            // in the receiver's peer buffer
    std::optional<std::uint64_t> ticket;  // of the sender's copy
    bool announced = false;
  };

  void add(const message_step& step, bool sends, const segment_steps& steps, const call_context& call,
           bool over_peer_memory) {
    message added;
    transport::transfer& payload = added.payload;
    if (!steps.describe(step, call.sequence, payload)) return;
    const int peer = steps.peer_of(step);
    payload.label.tag |= call.tag_bits;
    endpoint_.address(payload, peer);
    added.sends = sends;
    added.data = payload.data;
    added.bytes = payload.label.bytes;

    const std::size_t in_lane = offset_in_lane(step.data, steps, added.data);
    payload.data = memory_.on_gpu() + in_lane;
    if (const std::size_t member = memory_.peers.group.place_of(peer);
        over_peer_memory && member != memory_.peers.group.size()) {
      added.member = member;
      added.place = {memory_.offset + in_lane, added.bytes};
      added.grant = payload;
      added.grant.label.tag |= tag_bits::grant;
      added.grant.label.signature = call.sequence.signature;
      added.grant.label.bytes = sizeof added.place;
      payload.label.bytes = 0;
    } else if (is_direct(peer, added.bytes, sends)) {
      payload.where = memory_.direct.residence;
    } else {
      payload.data = memory_.pinned + in_lane;
    }
    messages_.push_back(added);
  }

  [[nodiscard]] std::size_t offset_in_lane(block_range range, const segment_steps& steps, const std::byte* data) const {
    if (range.in == buffer_kind::input || range.in == buffer_kind::held)
      return peer_buffer_layout::lane_input + steps.offset_of(range);
    if (range.in == buffer_kind::output) return peer_buffer_layout::lane_output + steps.offset_of(range);
    return static_cast<std::size_t>(data - memory_.on_gpu());
  }

  [[nodiscard]] bool is_direct(int peer, std::size_t bytes, bool sends) const {
    return memory_.least_direct_bytes && bytes >= *memory_.least_direct_bytes && memory_.direct.reaches(peer) &&
           (sends || memory_.direct.may_receive_for(reader::running_kernel));
  }

  comm_endpoint& endpoint_;
  const lane_memory& memory_;
  work_queue& queue_;
  std::vector<message> messages_;  // the receives first
};

}  // namespace rondo::detail::gpu
