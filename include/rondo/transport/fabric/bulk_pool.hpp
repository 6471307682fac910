// A rank's pool of bulk endpoints. It assigns long messages to them, exchanges their addresses and receipts with peers,
// and cancels their transfers.
//
// The pool grows to the number of communicators that have long messages in flight at once, which is usually one.
#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <rondo/transport/fabric/bulk_endpoint.hpp>
#include <rondo/transport/fabric/packet_links.hpp>
#include <set>
#include <string>
#include <utility>

namespace rondo::detail {

class bulk_pool {
 public:
  bulk_pool(wireup& connected, packet_links& links) : wireup_{connected}, links_{links} {}

  [[nodiscard]] bool busy() const {
    return std::ranges::any_of(endpoints_, [](const bulk_endpoint& endpoint) { return !endpoint.transfers.empty(); });
  }

  [[gnu::noinline]] bool advance(bool idle_ones_too) {
    bool moved = false;
    for (bulk_endpoint& endpoint : endpoints_)
      if (idle_ones_too || !endpoint.transfers.empty())
        moved |= endpoint.advance([this](const bulk_transfer& transfer) { issue_receipt(transfer); });
    return moved;
  }

  // Returns false unless a descriptor in the set will signal whatever any endpoint has to do.
  bool arm(os::poll_set& set) {
    return std::ranges::all_of(endpoints_, [&](bulk_endpoint& endpoint) { return endpoint.arm(set); });
  }

  // Posts the receives for message `number`, and sends its CTS.
  [[gnu::noinline]] void post_receive(transport::transfer& item, std::uint32_t number) {
    bulk_endpoint* const endpoint = endpoint_for(item);
    if (endpoint == nullptr) return;
    if (const auto peer = static_cast<std::size_t>(item.peer); !endpoint->announced_to[peer]) {
      announce(*endpoint, item.peer, 0);
      endpoint->announced_to[peer] = true;
    }
    last_transfer_id_ = std::max(last_transfer_id_ + 1, 1U);
    const bulk_target target{next_tag_, endpoint->id, last_transfer_id_};
    next_tag_ += endpoint->add_receive(item, target, number);
    links_.to(item.peer).send({.label = item.label, .number = number, .kind = type::cts},
                              std::as_bytes(std::span{&target, 1}));
  }

  [[gnu::noinline]] void post_send(transport::transfer& item, bulk_target target) {
    const auto address = remote_addresses_.find({item.peer, target.endpoint_id});
    if (address == remote_addresses_.end()) wire::reader::malformed();
    bulk_endpoint* const endpoint = endpoint_for(item);
    if (endpoint == nullptr) return links_.to(item.peer).send({.number = target.transfer_id, .kind = type::cancelled});
    // Have the receiver connect back. UCX releases a matched receive only when a connection that the receiving side has
    // created is closed.
    if (!endpoint->is_connected_to(address->second)) announce(*endpoint, item.peer, target.endpoint_id);
    endpoint->add_send(item, target, endpoint->connect_to(address->second));
  }

  // The receive that has been cleared for the message of that header, or null.
  [[nodiscard]] transport::transfer* find_receive(const packet_header& header) const {
    for (const bulk_endpoint& endpoint : endpoints_)
      for (const bulk_transfer& each : endpoint.transfers)
        if (!each.is_send() && std::cmp_equal(each.item->peer, header.from) && each.number == header.number &&
            each.item->label.same_queue(header.label))
          return each.item;
    return nullptr;
  }

  [[gnu::noinline]] void on_receipt(int peer, std::uint32_t transfer_id) {
    for (bulk_endpoint& endpoint : endpoints_)
      if (endpoint.awaited_receipts.erase({peer, transfer_id}) != 0) return;
    if (const auto [endpoint, transfer] = find(peer, transfer_id, true); transfer != nullptr)
      transfer->has_receipt = true;
  }

  // Handles a `receipt_request`, `cancel` or `cancelled` packet.
  void on_control_packet(const packet_header& header) {
    const auto peer = static_cast<int>(header.from);
    const auto [endpoint, transfer] = find(peer, header.number, header.kind == type::cancel);
    if (transfer == nullptr) {
      if (header.kind == type::receipt_request) links_.to(peer).send({.receipt = header.number});
    } else if (header.kind == type::receipt_request) {
      transfer->receipt_is_requested = true;
    } else if (header.kind == type::cancel) {
      cancel_transfer(*endpoint, *transfer);
    } else if (header.label.bytes == lost_with_endpoint) {
      transfer->cause = "a long message was lost when another communicator failed there";
    } else {
      endpoint->truncate(*transfer, header.label.bytes);
    }
  }

  // Handles the packet that a peer's `announce` has sent.
  void on_bulk_address(int peer, wire::reader in) {
    const std::uint64_t remote_id = in.number();
    const std::string& address = remote_addresses_.emplace(std::pair{peer, remote_id}, in.bytes()).first->second;
    const auto own = std::ranges::find(endpoints_, in.number(), &bulk_endpoint::id);
    if (own != endpoints_.end()) own->connect_to(address);
  }

  // Returns whether a receipt from that peer is outstanding, and asks for those that are.
  bool awaits_receipts(int peer) {
    bool awaits = false;
    for (bulk_endpoint& endpoint : endpoints_) {
      request_receipts(endpoint);
      const auto first = endpoint.awaited_receipts.lower_bound({peer, 0});
      awaits |= first != endpoint.awaited_receipts.end() && first->first.first == peer;
    }
    return awaits;
  }

  // Makes the library release a communicator's buffers, by destroying their endpoint if need be. Some providers do not
  // survive being closed in mid-message, so live peers first get 400 ms to finish the fragments in flight, and to
  // confirm earlier messages. `poll` drives the whole transport meanwhile.
  [[gnu::cold]] void cancel(std::uint64_t communicator, auto poll) {
    const auto endpoint = std::ranges::find_if(
        endpoints_, [&](const bulk_endpoint& each) { return !each.transfers.empty() && each.owner == communicator; });
    if (endpoint == endpoints_.end()) return;
    for (bulk_transfer& transfer : endpoint->transfers) cancel_transfer(*endpoint, transfer);
    request_receipts(*endpoint);
    const auto ended_cleanly = [&] {
      return std::ranges::all_of(endpoint->transfers,
                                 [](const bulk_transfer& each) { return each.quiescent() && each.cause == nullptr; });
    };
    try {
      for (const instant limit = clock::now() + 400ms; clock::now() < limit;) {
        if (poll()) continue;
        if (ended_cleanly() || !awaits_live_peer(*endpoint)) break;
        os::sleep_for(200us);
      }
    } catch (const error&) {  // NOLINT(bugprone-empty-catch)
      // This communicator has failed already, and the others will hit the same error when they poll.
    }
    for (const bulk_transfer& transfer : endpoint->transfers)
      if (!transfer.is_send()) issue_receipt(transfer);
    if (ended_cleanly()) {
      endpoint->forget_transfers();
    } else {
      // The end of an earlier message may be lost with the endpoint. Its receiver must then not wait for it.
      for (const auto& [receipt, is_requested] : endpoint->awaited_receipts)
        links_.to(receipt.first)
            .send({.label = {.bytes = lost_with_endpoint}, .number = receipt.second, .kind = type::cancelled});
      endpoints_.erase(endpoint);
    }
  }

  // Reports failed transfers, and closes the endpoints that have long been idle, except the first. A send fails if its
  // endpoint has been stuck for `patience`.
  void check_timeouts(interval patience) {
    const instant now{awake_.elapsed() + 1ns};
    for (bulk_endpoint& endpoint : endpoints_) {
      for (bulk_transfer& transfer : endpoint.transfers) check_peer(endpoint, transfer);
      std::erase_if(endpoint.awaited_receipts,
                    [&](const auto& receipt) { return links_.to(receipt.first.first).failure() != nullptr; });
      endpoint.check_timeouts(now, patience);
    }
    endpoints_.remove_if([&](bulk_endpoint& endpoint) {
      if (&endpoint == &endpoints_.front() || !endpoint.is_idle_for(idle_lifetime, now)) return false;
      request_receipts(endpoint);
      return endpoint.awaited_receipts.empty();
    });
  }

 private:
  using type = packet_header::type;

  static constexpr interval idle_lifetime = 5s;
  static constexpr std::uint64_t lost_with_endpoint = ~std::uint64_t{0};  // in place of a count of fragments

  // Returns nulls if there is no such transfer.
  std::pair<bulk_endpoint*, bulk_transfer*> find(int peer, std::uint32_t transfer_id, bool is_send) {
    for (bulk_endpoint& endpoint : endpoints_)
      if (const std::pair found{&endpoint, endpoint.find(peer, transfer_id, is_send)}; found.second != nullptr)
        return found;
    return {};
  }

  // Tells a peer an endpoint's address. Unless `connect_back_from` is 0, the peer's endpoint of that id connects to it.
  void announce(const bulk_endpoint& endpoint, int peer, std::uint32_t connect_back_from) {
    packet_link& link = links_.to(peer);
    const std::string payload = wire::pack(endpoint.id, endpoint.underlying().address(), connect_back_from);
    if (payload.size() > link.max_payload_bytes())
      fail(errc::transport, "an address of ", payload.size(), " bytes is too long");
    link.send({.kind = type::bulk_address}, std::as_bytes(std::span{payload}));
  }

  // A receipt travels with the next packet to that peer. In a one-way burst there is none, so a backlog gets its own.
  void issue_receipt(const bulk_transfer& transfer) {
    constexpr std::size_t max_backlog = 32;
    packet_link& link = links_.to(transfer.item->peer);
    link.receipts_due.push_back(transfer.id);
    if (transfer.receipt_is_requested || link.receipts_due.size() > max_backlog) link.send_empty();
  }

  void request_receipts(bulk_endpoint& endpoint) {
    for (auto& [receipt, is_requested] : endpoint.awaited_receipts)
      if (!std::exchange(is_requested, true))
        links_.to(receipt.first).send({.number = receipt.second, .kind = type::receipt_request});
  }

  [[nodiscard]] bool awaits_live_peer(const bulk_endpoint& endpoint) const {
    const auto is_moving = [&](const bulk_transfer& each) {
      return !each.quiescent() && !links_.has_departed(each.item->peer);
    };
    const auto will_come = [&](const auto& receipt) { return !links_.has_departed(receipt.first.first); };
    return std::ranges::any_of(endpoint.transfers, is_moving) ||
           std::ranges::any_of(endpoint.awaited_receipts, will_come);
  }

  // A transfer fails with its peer's link. A peer that has said goodbye has sent all that it will.
  void check_peer(bulk_endpoint& endpoint, bulk_transfer& transfer) {
    const packet_link& link = links_.to(transfer.item->peer);
    if (link.peer_said_goodbye && !transfer.is_send()) {
      if (!transfer.cancelled) endpoint.truncate(transfer, 0);
    } else if (transfer.cause == nullptr) {
      transfer.cause = link.failure();
    }
  }

  // Returns the endpoint that the communicator is using, or else an idle one, or else a new one. If none opens, it
  // fails `item` and returns null. An exception would go to the polling thread, whose call may be another
  // communicator's.
  bulk_endpoint* endpoint_for(transport::transfer& item) {
    bulk_endpoint* idle = nullptr;
    for (bulk_endpoint& endpoint : endpoints_) {
      if (!endpoint.transfers.empty() && endpoint.owner == item.label.communicator) return &endpoint;
      if (endpoint.transfers.empty() && idle == nullptr) idle = &endpoint;
    }
    if (idle != nullptr) return idle;
    try {
      return &endpoints_.emplace_back(wireup_.open_bulk_endpoint(), ++endpoints_opened_,
                                      static_cast<int>(wireup_.addresses.size()), wireup_.limits.fragment_bytes);
    } catch (const error& thrown) {
      item.lose(causes_.emplace(thrown.message()).first->c_str());
      return nullptr;
    }
  }

  // A sender stops, and tells the receiver how far it has got. A receiver can only ask the sender to do that.
  void cancel_transfer(bulk_endpoint& endpoint, bulk_transfer& transfer) {
    if (std::exchange(transfer.cancelled, true)) return;
    packet_link& link = links_.to(transfer.item->peer);
    if (transfer.is_send()) {
      endpoint.truncate(transfer, transfer.started);
      link.send({.label = {.bytes = transfer.started}, .number = transfer.id, .kind = type::cancelled});
    } else {
      link.send({.number = transfer.id, .kind = type::cancel});
    }
  }

  wireup& wireup_;
  packet_links& links_;
  std::map<std::pair<int, std::uint64_t>, std::string> remote_addresses_;  // by rank and endpoint id
  std::list<bulk_endpoint> endpoints_;
  std::set<std::string> causes_;  // why endpoints did not open; failed transfers point to these
  std::uint32_t endpoints_opened_ = 0, last_transfer_id_ = 0;
  std::uint64_t next_tag_ = 0;
  stopwatch awake_;
};

}  // namespace rondo::detail
