// All of a communicator's sends and receives of GPU memory that are under way. They advance whenever any thread drives
// the transport, apart from the collectives and from each other.
#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <rondo/engine/gpu/messages/copy_thread.hpp>
#include <rondo/engine/gpu/messages/peer_messages.hpp>
#include <rondo/engine/gpu/messages/stream_queues.hpp>
#include <rondo/engine/gpu/messages/transport_message.hpp>
#include <rondo/engine/gpu/peer/memory.hpp>
#include <set>
#include <unordered_map>
#include <vector>

namespace rondo::detail::gpu {

class message_layer final : protocol_layer {
 public:
  message_layer(comm_impl& comm, stream_queues& streams, copy_thread& copies)
      : comm_{comm}, streams_{streams}, copies_{copies} {}

  // Collective over the island. A communicator that has joined without GPUs may have used the transport for messages
  // before. Two ranks turn to peer memory only if each has made the receives for all that the other has sent.
  void connect(const peer_memory& peers) {
    const island& group = peers.group;
    std::vector<checksums> own;
    own.reserve(group.size());
    for (const neighbour& member : group.members) own.push_back(before_connecting_[member.rank]);
    const std::vector<checksums> all = exchange_among<checksums>(comm_, call_context::of(comm_), group.ranks(), own);
    comm_.endpoint().with_lock([&] {
      connected_ = true;
      if (group.size() == 1) return;
      using layout = peer_buffer_layout;
      const std::size_t ring_bytes = std::bit_floor(layout::eager_bytes / group.size());
      for (std::size_t i = 0; i < group.size(); ++i) {
        const checksums& theirs = all[(i * group.size()) + group.me];
        if (theirs.sent != own[i].received || theirs.received != own[i].sent) continue;
        links_.try_emplace(group.members[i].rank, comm_.endpoint(), group.members[i].rank, peers.at(i, 0),
                           eager_ring{layout::eager + (group.me * ring_bytes), ring_bytes});
      }
      memory_ = peers.at(group.me, 0);
      for (std::size_t slot = 0; slot < layout::message_slot_count; ++slot)
        free_slots_.push_back(layout::message_slots + (slot * layout::message_slot_bytes));
    });
  }

  [[nodiscard]] bool has_peer_memory_to(int rank) const { return links_.contains(rank); }

  // Returns what posts the messages of one call or batch.
  std::shared_ptr<device_messages> poster_for(message_batch batch) {
    return std::make_shared<batch_poster>(*this, std::move(batch));
  }

  // For a message of host memory, which waits here only while an earlier one of its queue has not been posted.
  void post_from_host(p2p_pair& pair) {
    comm_endpoint& endpoint = comm_.endpoint();
    endpoint.post_to_layer(*this, [&] {
      for (p2p_op* const op : {&pair.receive, &pair.send}) {
        if (op->args.peer == no_rank) continue;
        if (held_up_.contains(queue_of(op->args))) {
          const auto batch = std::make_shared<message_batch>(message_batch{copies_, {}});
          enqueue(*batch, std::make_unique<transport_message>(message::origin{batch, *op, nullptr}, endpoint,
                                                              transport::residence{}));
        } else {
          endpoint.post_one_under_lock(op->item, op->args.sends);
        }
      }
    });
  }

  // A graph's launch cannot be seen, so from now on no message is posted before the GPU has reached it.
  void expect_replays() {
    comm_.endpoint().with_lock([&] { has_graphs_ = true; });
  }

 private:
  // A receiver that is only a little late, or busy with other messages, should not make a payload cross the bus.
  static constexpr interval time_before_spilling = 2ms;

  // Sums of a hash of each message's tag.
  struct checksums {
    void add(const p2p_args& args) {
      std::uint64_t& sum = args.sends ? sent : received;
      sum += hash_combine(0, static_cast<std::uint64_t>(args.tag) + 2);
    }

    std::uint64_t sent = 0, received = 0;
  };

  struct batch_poster final : device_messages {
    batch_poster(message_layer& owner, message_batch shared)
        : layer{owner}, batch{std::make_shared<message_batch>(std::move(shared))} {}

    void post(std::span<p2p_pair> pairs) override {
      layer.comm_.endpoint().post_to_layer(layer, [&] {
        for (p2p_pair& pair : pairs) layer.add(batch, pair);
      });
    }

    message_layer& layer;
    std::shared_ptr<message_batch> batch;
  };

  void add(const std::shared_ptr<message_batch>& batch, p2p_pair& pair) {
    const auto bytes_read = pair.in_place() ? std::make_shared<std::size_t>(0) : nullptr;
    for (p2p_op* const op : {&pair.send, &pair.receive}) {
      const p2p_args& args = op->args;
      if (args.peer == no_rank) continue;
      if (!connected_) before_connecting_[args.peer].add(args);
      if (args.peer == comm_.rank()) {
        std::ptrdiff_t& unmatched_sends = to_self_[args.tag];
        op->own_send_posted = unmatched_sends > 0;
        unmatched_sends += args.sends ? 1 : -1;
        if (unmatched_sends == 0) to_self_.erase(args.tag);
      }
      enqueue(*batch, make({batch, *op, bytes_read}));
    }
  }

  // A replayed message goes ahead of those that the GPU has not reached, since they were issued after its graph's
  // launch.
  void enqueue(message_batch& batch, std::unique_ptr<message> added) {
    const auto is_later = [&](const std::unique_ptr<message>& other) {
      return other->queue == added->queue && !other->is_reached();
    };
    const auto place = batch.is_replay ? std::ranges::find_if(active_, is_later) : active_.end();
    ++batch.unfinished;
    held_up_.insert(added->queue);
    active_.insert(place, std::move(added));
  }

  std::unique_ptr<message> make(message::origin from) {
    const p2p_op& op = from.op;
    const int peer = op.args.peer;
    const auto link = links_.find(peer);
    if (link == links_.end()) return std::make_unique<transport_message>(std::move(from), comm_.endpoint(), op.direct);
    if (!op.args.sends) return std::make_unique<peer_receive>(std::move(from), link->second, memory_, free_slots_);
    return std::make_unique<peer_send>(std::move(from), link->second, [this, peer] { return may_close_a_cycle(peer); });
  }

  // In a cycle of ranks that each wait in a send to the next, the highest both sends to a lower rank and is awaited by
  // one. No rank of a pipeline does, in either direction. A send waits for its receive to begin, or for a slot that
  // a receive in place is holding until its own send can go.
  [[nodiscard]] bool may_close_a_cycle(int receiver) const {
    const int me = comm_.rank();
    const auto awaits_me = [&](const auto& link) { return link.first <= me && link.second.peer_is_waiting(); };
    return receiver <= me && clock::now() - last_moved_ >= time_before_spilling &&
           std::ranges::any_of(links_, awaits_me);
  }

  bool progress() override {
    bool moved = false;
    for (auto& [rank, link] : links_) moved |= link.progress();
    held_up_.clear();
    if (active_.empty()) return moved;
    moved |= streams_.advance();
    if (moved) last_moved_ = clock::now();
    for (auto next = active_.begin(); next != active_.end();) {
      const auto current = next++;
      message& each = **current;
      moved |= each.advance(each.posted || !held_up_.contains(each.queue), !has_graphs_);
      if (!each.posted) held_up_.insert(each.queue);
      if (each.failed) {
        failed_.splice(failed_.end(), active_, current);
      } else if (each.ended) {
        active_.erase(current);
      }
    }
    moved |= streams_.advance();
    if (moved) last_moved_ = clock::now();
    return moved;
  }

  void cancel(std::vector<unreceived_message>& unreceived) override {
    copies_.cancel();
    for (const auto& [rank, link] : links_) {
      std::size_t listed = 0;
      for (const auto& [tag, arrivals] : link.unmatched)
        for (const std::shared_ptr<arrival>& dropped : arrivals)
          if (dropped->rts.kind == peer_control::type::eager_rts && listed++ < max_unreceived_warnings)
            unreceived.push_back({comm_.state()->in_job(rank), true, dropped->rts.label});
    }
    active_.clear();
    failed_.clear();
  }

  comm_impl& comm_;
  stream_queues& streams_;
  copy_thread& copies_;
  bool connected_ = false, has_graphs_ = false;
  instant last_moved_;
  std::set<matching_queue> held_up_;                      // in which a message has yet to be posted
  std::unordered_map<int, checksums> before_connecting_;  // by peer
  std::unordered_map<int, std::ptrdiff_t>
      to_self_;                               // by tag: how many more sends than receives this rank has made to itself
  std::unordered_map<int, peer_link> links_;  // by rank
  std::byte* memory_ = nullptr;               // this rank's peer buffer
  std::vector<std::size_t> free_slots_;
  std::list<std::unique_ptr<message>> active_;
  std::list<std::unique_ptr<message>> failed_;  // their copies may use their memory until `cancel`
};

}  // namespace rondo::detail::gpu
