// A rank's packet links and their life cycle: creating one on first use, timing out a peer that cannot be reached, and
// the goodbye exchange before the library is closed.
#pragma once

#include <algorithm>
#include <map>
#include <rondo/transport/fabric/packet_link.hpp>
#include <rondo/transport/fabric/startup/wireup.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class packet_links {
 public:
  packet_links(const transport::context& job, wireup& connected, packet_handler& handler)
      : channel_{std::move(connected.packet_endpoint), job.size(), connected.limits.packet_bytes, handler},
        job_{job},
        wireup_{connected} {}

  [[nodiscard]] fabric_endpoint& endpoint() const { return channel_.endpoint(); }
  [[nodiscard]] bool busy() const { return !busy_.empty(); }

  // Returns false unless a descriptor in the set will signal whatever there is to do.
  bool arm(os::poll_set& set) { return std::ranges::none_of(busy_, &packet_link::must_retry) && channel_.arm(set); }

  packet_link& to(int peer) {
    if (const auto known = links_.find(peer); known != links_.end()) return known->second;
    std::string& address = wireup_.addresses[static_cast<std::size_t>(peer)];
    return links_.try_emplace(peer, channel_, job_.rank(), std::exchange(address, {}), busy_).first->second;
  }

  // Whether the peer is known to have left or died. It also has the control thread probe the peer, for a later call.
  [[nodiscard]] bool has_departed(int peer) const { return internals(job_).control.probe(peer).departed(); }

  // Passes the packets that have arrived to the handler, and sends those that wait. Returns whether anything moved.
  bool poll() {
    bool moved = channel_.poll();
    if (busy_.empty()) return moved;
    for (packet_link* const link : busy_) moved |= link->advance();
    std::erase_if(busy_, [](packet_link* link) {
      link->listed = link->busy();
      return !link->listed;
    });
    return moved;
  }

  void cancel(std::uint64_t communicator) {
    for (packet_link* const link : busy_) link->cancel(communicator);
  }

  // Fails the links that have been blocked for too long. A library may otherwise retry for ever to reach a peer that is
  // dead, or that it has no route to. A link whose peer has said goodbye ends once nothing remains to be sent.
  void check_timeouts() {
    const instant now{awake_.elapsed() + 1ns};
    for (auto& [peer, link] : links_) {
      if (!link.busy() || link.blocked_since == instant{}) link.blocked_since = now;
      const interval waited = now - link.blocked_since;
      if (link.peer_said_goodbye && !link.busy()) link.fail(peer_left);
      if (waited > 200ms && (link.peer_said_goodbye || has_departed(peer))) link.fail(peer_left);
      // The extra 2 s let the failure detector report first if the peer is frozen and the network is not at fault.
      if (waited - 2s > internals(job_).config.liveness) link.fail("the library finds no way to it");
    }
  }

  // Closing the library may lose messages whose sends have completed. So each peer is sent a goodbye, once this rank no
  // longer `awaits_receipts` from it. Returns whether all have acknowledged theirs or have left. Call it until they
  // have.
  bool say_goodbye(auto awaits_receipts) {
    if (leaving_since_ == instant{}) leaving_since_ = clock::now();
    bool delivered = true;
    for (auto& [peer, link] : links_) {
      if (!link.said_goodbye && (link.peer_said_goodbye || !awaits_receipts(peer))) {
        while (link.receipts_due.size() > 1 && link.failure() == nullptr) link.send_empty();
        link.send({.kind = packet_header::type::goodbye});
        link.said_goodbye = true;
      }
      if (link.failure() != nullptr || (link.flushed_to_peer && !link.busy())) continue;
      if (clock::now() - leaving_since_ > 150ms && has_departed(peer)) link.fail(peer_left);
      delivered = false;
    }
    return delivered;
  }

  // A rank that is leaving too sends no acknowledgement: its own goodbye serves.
  void on_goodbye(const packet_header& header) {
    packet_link& link = to(static_cast<int>(header.from));
    link.flushed_to_peer = true;
    if (header.kind != packet_header::type::goodbye) return;
    link.peer_said_goodbye = true;
    if (leaving_since_ == instant{}) link.send({.kind = packet_header::type::goodbye_ack});
  }

 private:
  static constexpr const char* peer_left = "it has left";

  packet_channel channel_;
  const transport::context& job_;
  wireup& wireup_;
  std::map<int, packet_link> links_;  // by peer
  std::vector<packet_link*> busy_;
  instant leaving_since_;
  stopwatch awake_;  // the clock of `blocked_since`
};

}  // namespace rondo::detail
