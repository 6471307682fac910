// A rank's pool of bulk endpoints. It assigns rendezvous payloads to them, exchanges their addresses with peers, and
// cancels their transfers.
//
// The pool grows to the number of communicators that have long messages in flight at once, which is usually one.
#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <rondo/transport/fabric/bulk_endpoint.hpp>
#include <rondo/transport/fabric/peers.hpp>
#include <rondo/transport/protocol/bulk_path.hpp>
#include <string>
#include <utility>

namespace rondo::detail {

class bulk_pool final : public bulk_path {
 public:
  bulk_pool(const wireup& connected, fabric_peers& peers) : wireup_{connected}, peers_{peers} {
    min_bytes = connected.limits.eager_bytes + 1;
  }

  [[nodiscard]] bool busy() const {
    return std::ranges::any_of(endpoints_, [](const bulk_endpoint& endpoint) { return !endpoint.transfers.empty(); });
  }

  bool advance(bool idle_ones_too) {
    bool moved = false;
    for (bulk_endpoint& endpoint : endpoints_)
      if (idle_ones_too || !endpoint.transfers.empty())
        moved |= endpoint.advance([this](const bulk_transfer& transfer) {
          peers_.stream_to(transfer.item->peer).out.queue_fin(transfer.rts_id, *transfer.item);
        });
    return moved;
  }

  bulk_target post_receive(transport::transfer& item, std::uint32_t rts_id) override {
    bulk_endpoint& endpoint = endpoint_for(item);
    if (const auto peer = static_cast<std::size_t>(item.peer); !endpoint.announced_to[peer]) {
      announce(endpoint, item.peer, 0);
      endpoint.announced_to[peer] = true;
    }
    const std::uint64_t first_tag = std::exchange(next_tag_, next_tag_ + endpoint.fragment_count(item));
    endpoint.add({.item = &item, .rts_id = rts_id, .first_tag = first_tag, .fragments = endpoint.fragment_count(item)});
    return {endpoint.id, first_tag};
  }

  void post_send(transport::transfer& item, std::uint32_t rts_id, bulk_target target) override {
    const auto address = remote_addresses_.find({item.peer, target.endpoint_id});
    if (address == remote_addresses_.end()) wire::reader::malformed();
    bulk_endpoint& endpoint = endpoint_for(item);
    // Have the receiver connect back. UCX releases a matched receive only when a connection that the receiving side has
    // created is closed.
    if (!endpoint.is_connected_to(address->second)) {
      announce(endpoint, item.peer, target.endpoint_id);
      peers_.link_of(item.peer).flush();
    }
    endpoint.add({.item = &item,
                  .rts_id = rts_id,
                  .first_tag = target.first_tag,
                  .fragments = endpoint.fragment_count(item),
                  .destination = endpoint.connect_to(address->second)});
  }

  void on_control_frame(int peer, const frame& header) override {
    const bool is_about_send = header.kind != frame::type::cancelled;  // the other two come from a receiver
    for (bulk_endpoint& endpoint : endpoints_) {
      bulk_transfer* const transfer = endpoint.find(peer, header.rts_id, is_about_send);
      if (transfer == nullptr) continue;
      if (header.kind == frame::type::fin) transfer->fin_received = true;
      if (header.kind == frame::type::cancel) cancel_transfer(endpoint, *transfer);
      if (header.kind == frame::type::cancelled) endpoint.truncate(*transfer, header.label.signature);
    }
  }

  // Handles the packet that a peer's `announce` has sent.
  void on_bulk_address(int peer, wire::reader in) {
    const std::uint64_t remote_id = in.number();
    const std::string& address = remote_addresses_.emplace(std::pair{peer, remote_id}, in.bytes()).first->second;
    const auto own = std::ranges::find(endpoints_, in.number(), &bulk_endpoint::id);
    if (own != endpoints_.end()) own->connect_to(address);
  }

  // Makes the library release a communicator's buffers, by destroying their endpoint if need be. Some providers do not
  // survive being closed in mid-message, so live peers first get 400 ms to finish the fragments in flight. `poll`
  // drives the whole transport meanwhile.
  [[gnu::cold]] void cancel(std::uint64_t communicator, auto poll) {
    const auto endpoint = std::ranges::find_if(
        endpoints_, [&](const bulk_endpoint& each) { return !each.transfers.empty() && each.owner == communicator; });
    if (endpoint == endpoints_.end()) return;
    for (bulk_transfer& transfer : endpoint->transfers) cancel_transfer(*endpoint, transfer);
    const auto awaited = [&](const bulk_transfer& transfer) {
      return !transfer.quiescent() && !peers_.has_departed(transfer.item->peer);
    };
    try {
      for (const instant limit = clock::now() + 400ms; clock::now() < limit;) {
        if (poll()) continue;
        if (std::ranges::none_of(endpoint->transfers, awaited)) break;
        os::sleep_for(200us);
      }
    } catch (const error&) {  // NOLINT(bugprone-empty-catch)
      // This communicator has failed already, and the others will hit the same error when they poll.
    }
    const auto ended_cleanly = [](const bulk_transfer& transfer) {
      return transfer.quiescent() && transfer.cause == nullptr;
    };
    if (std::ranges::all_of(endpoint->transfers, ended_cleanly)) {
      endpoint->transfers.clear();
    } else {
      endpoints_.erase(endpoint);
    }
  }

  // Reports failed transfers, and closes the endpoints that have long been idle, except the first.
  void check_timeouts() {
    const instant now = clock::now();
    for (bulk_endpoint& endpoint : endpoints_) {
      endpoint.check_timeouts();
      if (endpoint.transfers.empty() && endpoint.idle_since == instant{}) endpoint.idle_since = now;
    }
    endpoints_.remove_if([&](const bulk_endpoint& endpoint) {
      return &endpoint != &endpoints_.front() && endpoint.transfers.empty() &&
             now - endpoint.idle_since > idle_lifetime;
    });
  }

 private:
  static constexpr interval idle_lifetime = 5s;

  // Tells a peer an endpoint's address. Unless `connect_back_from` is 0, the peer's endpoint of that id connects to it.
  void announce(const bulk_endpoint& endpoint, int peer, std::uint32_t connect_back_from) {
    peers_.link_of(peer).queue_control(packet::type::bulk_address,
                                       wire::pack(endpoint.id, endpoint.underlying().address(), connect_back_from));
  }

  // Returns the endpoint that the communicator is using, or else an idle one, or else a new one.
  bulk_endpoint& endpoint_for(const transport::transfer& item) {
    bulk_endpoint* idle = nullptr;
    for (bulk_endpoint& endpoint : endpoints_) {
      if (!endpoint.transfers.empty() && endpoint.owner == item.label.communicator) return endpoint;
      if (endpoint.transfers.empty() && idle == nullptr) idle = &endpoint;
    }
    if (idle != nullptr) return *idle;
    ++endpoints_opened_;
    return endpoints_.emplace_back(wireup_.library->open_endpoint(), endpoints_opened_,
                                   static_cast<int>(wireup_.addresses.size()), wireup_.limits.fragment_bytes);
  }

  // A sender stops, and tells the receiver how far it has got. A receiver can only ask the sender to do that.
  void cancel_transfer(bulk_endpoint& endpoint, bulk_transfer& transfer) {
    if (std::exchange(transfer.cancelled, true)) return;
    send_queue& out = peers_.stream_to(transfer.item->peer).out;
    if (transfer.is_send()) {
      endpoint.truncate(transfer, transfer.started);
      out.queue_cancelled(transfer.rts_id, transfer.started);
    } else {
      out.queue_cancel(transfer.rts_id);
    }
  }

  const wireup& wireup_;
  fabric_peers& peers_;
  std::map<std::pair<int, std::uint64_t>, std::string> remote_addresses_;  // by rank and endpoint id
  std::list<bulk_endpoint> endpoints_;
  std::uint32_t endpoints_opened_ = 0;
  std::uint64_t next_tag_ = 0;
};

}  // namespace rondo::detail
