// The life cycle of a fabric's peers: creating a stream on first use, timing out a peer that cannot be reached, and
// the goodbye exchange before the library is closed.
#pragma once

#include <memory>
#include <rondo/transport/fabric/packet_stream.hpp>
#include <rondo/transport/fabric/wireup.hpp>
#include <rondo/transport/protocol/stream_set.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class fabric_peers {
 public:
  fabric_peers(const transport::context& job, wireup& connected, bulk_path* bulk)
      : channel{std::move(connected.endpoint), job.rank(), job.size(), connected.limits.packet_bytes},
        streams{job.size(), bulk},
        job_{job},
        wireup_{connected} {}

  // Returns the peer's stream, marked as active.
  peer_stream& stream_to(int peer) {
    peer_stream* const known = streams.find(peer);
    return streams.activate(known != nullptr ? *known : create_stream(peer));
  }

  [[nodiscard]] packet_stream& link_of(int peer) const {
    return static_cast<packet_stream&>(*streams.find(peer)->link);
  }

  // Whether the peer is known to have left or died. It also has the control thread probe the peer, for a later call.
  [[nodiscard]] bool has_departed(int peer) const { return internals(job_).control.probe(peer).departed(); }

  // Also ends the stream of a peer that has said goodbye, once nothing remains to be sent to it.
  void flush_control_packets() {
    for (const int peer : known_peers_) {
      packet_stream& link = link_of(peer);
      const bool idle = link.flush();
      if (idle && link.peer_said_goodbye) link.failure = peer_left;
    }
  }

  // Fails the streams that have been blocked for too long. A library may otherwise retry for ever to reach a peer that
  // is dead, or that it has no route to.
  void check_timeouts() {
    const instant now{awake_.elapsed() + 1ns};
    for (const int peer : known_peers_) {
      packet_stream& link = link_of(peer);
      if (!link.blocked() || link.blocked_since == instant{}) link.blocked_since = now;
      const interval waited = now - link.blocked_since;
      if (waited > 200ms && (link.peer_said_goodbye || has_departed(peer))) link.failure = peer_left;
      // The extra 2 s let the failure detector report first if the peer is frozen and the network is not at fault.
      if (waited - 2s > internals(job_).config.liveness) link.failure = "the library finds no way to it";
    }
  }

  // Closing the library may lose packets whose sends have completed. So each peer is sent a goodbye, and its stream
  // counts as delivered once the peer has acknowledged that or has left. Call this repeatedly until then.
  void say_goodbye() {
    if (leaving_since_ == instant{}) leaving_since_ = clock::now();
    for (; goodbyes_sent_ < known_peers_.size(); ++goodbyes_sent_)
      link_of(known_peers_[goodbyes_sent_]).queue_control(packet::type::goodbye);
    for (const int peer : known_peers_) {
      packet_stream& link = link_of(peer);
      if (!link.delivered() && clock::now() - leaving_since_ > 150ms && has_departed(peer)) link.failure = peer_left;
    }
  }

  // Handles a goodbye or its acknowledgement. A rank that is leaving too sends no acknowledgement: its goodbye serves.
  void on_goodbye(const packet& incoming) {
    if (incoming.kind > packet::type::goodbye_ack) wire::reader::malformed();
    packet_stream& link = link_of(incoming.from);
    link.flushed_to_peer = true;
    if (incoming.kind != packet::type::goodbye) return;
    link.peer_said_goodbye = true;
    if (leaving_since_ == instant{}) link.queue_control(packet::type::goodbye_ack);
    link.flush();
  }

  packet_channel channel;
  stream_set streams;

 private:
  static constexpr const char* peer_left = "it has left";

  peer_stream& create_stream(int peer) {
    peer_stream& s = streams.create(peer);
    s.link = std::make_unique<packet_stream>(channel, std::move(wireup_.addresses[static_cast<std::size_t>(peer)]));
    known_peers_.push_back(peer);
    return s;
  }

  const transport::context& job_;
  wireup& wireup_;
  std::vector<int> known_peers_;  // those that have a stream
  std::size_t goodbyes_sent_ = 0;
  instant leaving_since_;
  stopwatch awake_;  // the clock of `blocked_since`
};

}  // namespace rondo::detail
