// An endpoint for long messages, which move between the users' buffers as tagged fragments.
//
// It serves one communicator at a time. If that communicator fails, and a peer cannot help to finish the requests in
// flight, the whole endpoint can be destroyed without affecting any other communicator.
#pragma once

#include <algorithm>
#include <array>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <rondo/core/alignment.hpp>
#include <rondo/core/duration.hpp>
#include <rondo/core/scan_limiter.hpp>
#include <rondo/transport/fabric/endpoint.hpp>
#include <rondo/transport/fabric/packet.hpp>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace rondo::detail {

// One side of one long message. Fragment i has the tag `first_tag + i`.
struct bulk_transfer {
  // A receiver keeps twice as many fragments posted as its sender has in flight, so that none arrives unexpected.
  static constexpr std::size_t send_window = 4, receive_window = 2 * send_window;

  transport::transfer* item;
  std::uint64_t bytes;  // the item's, which change if it is refused
  std::uint32_t id;     // given by the receiver
  std::uint64_t first_tag;
  std::uint64_t fragments;  // all of the message's or, after a cancellation, as many as the sender had started
  std::optional<fabric_endpoint::peer_handle> destination{};  // empty in a receive
  std::uint32_t number = 0;                                   // of a receive's message
  bool has_receipt = false, receipt_is_requested = false;     // in a send, and in a receive
  bool cancelled = false;                                     // by either end, so `item` will never be done
  const char* cause = nullptr;                                // why the library has failed it
  bool overdue = false;                      // it was already failed or cancelled at the last timeout check
  std::uint64_t started = 0, completed = 0;  // fragments
  std::array<fabric_request, receive_window> requests{};

  [[nodiscard]] bool is_send() const { return destination.has_value(); }
  [[nodiscard]] std::size_t window() const { return is_send() ? send_window : receive_window; }
  fabric_request& request_of(std::uint64_t fragment) { return requests[fragment % requests.size()]; }

  // A receipt outweighs an error, which then only means that the receiver has got everything and left.
  [[nodiscard]] bool succeeded() const {
    return !cancelled && completed == fragments && (cause == nullptr || has_receipt);
  }

  // Whether the library holds none of the buffer, and will be given no more of it.
  [[nodiscard]] bool quiescent() const { return completed == started && (started >= fragments || cause != nullptr); }
};

class bulk_endpoint {
 public:
  bulk_endpoint(std::unique_ptr<fabric_endpoint> endpoint, std::uint32_t endpoint_id, int ranks,
                std::uint64_t fragment_bytes)
      : id{endpoint_id},
        announced_to(static_cast<std::size_t>(ranks)),
        fragment_bytes_{fragment_bytes},
        endpoint_{std::move(endpoint)} {}

  [[nodiscard]] fabric_endpoint& underlying() const { return *endpoint_; }

  // Connections are looked up by the string's location, so `address` must not move while this endpoint lives.
  [[nodiscard]] bool is_connected_to(const std::string& address) const { return connections_.contains(&address); }
  fabric_endpoint::peer_handle connect_to(const std::string& address) {
    const auto known = connections_.find(&address);
    if (known != connections_.end()) return known->second;
    const fabric_endpoint::peer_handle peer = endpoint_->connect(address);
    connections_[&address] = peer;
    return peer;
  }

  // Returns the number of fragments.
  std::uint64_t add_receive(transport::transfer& item, bulk_target target, std::uint32_t number) {
    bulk_transfer& added = add(item, target, false);
    added.number = number;
    needs_scan_ |= !advance_window(added) || added.quiescent();
    return added.fragments;
  }

  void add_send(transport::transfer& item, bulk_target target, fabric_endpoint::peer_handle to) {
    bulk_transfer& added = add(item, target, true);
    added.destination = to;
    needs_scan_ |= !advance_window(added) || added.quiescent();
  }

  // Returns null if there is no such transfer. The caller may change it, so the next `advance` rescans.
  bulk_transfer* find(int peer, std::uint32_t transfer_id, bool is_send) {
    const auto found = index_.find({peer, transfer_id, is_send});
    if (found == index_.end()) return nullptr;
    needs_scan_ = true;
    return found->second;
  }

  // Call it once the library holds none of their buffers.
  void forget_transfers() {
    index_.clear();
    transfers.clear();
  }

  // Cancels a transfer whose sender stops after `count` fragments. Receives posted for later fragments are cancelled.
  void truncate(bulk_transfer& transfer, std::uint64_t count) {
    transfer.cancelled = true;
    needs_scan_ = true;
    transfer.fragments = std::min(transfer.fragments, count);
    for (std::uint64_t i = std::max(transfer.completed, transfer.fragments); i < transfer.started; ++i) {
      fabric_request& request = transfer.request_of(i);
      if (request.state == fabric_request::status::pending) endpoint_->cancel_receive(request);
    }
  }

  // Polls the library, marks the transfers that have succeeded as done, and removes them. It passes the receives among
  // them to `on_received`. Returns whether anything moved.
  bool advance(auto on_received) {
    const bool moved = endpoint_->poll();
    const bool any_completed = completions_seen_ != endpoint_->completions();
    if (moved || any_completed) quiet_since_ = {};
    if (!needs_scan_ && !any_completed) return moved;
    completions_seen_ = endpoint_->completions();
    needs_scan_ = false;
    const std::size_t before = transfers.size();
    const auto finish = [&](bulk_transfer& transfer) {
      if (!advance_window(transfer)) needs_scan_ = true;
      if (!transfer.succeeded()) return false;
      index_.erase({transfer.item->peer, transfer.id, transfer.is_send()});
      transfer.item->state = transport::transfer::status::done;
      if (!transfer.is_send()) {
        on_received(transfer);
      } else if (!transfer.has_receipt) {
        awaited_receipts.emplace(std::pair{transfer.item->peer, transfer.id}, false);
      }
      return true;
    };
    if (!limiter_.run(before, [&] { transfers.remove_if(finish); })) {
      while (!transfers.empty() && finish(transfers.front())) transfers.pop_front();
      needs_scan_ = true;
    }
    return moved || any_completed || transfers.size() != before;
  }

  bool arm(os::poll_set& set) { return !needs_scan_ && endpoint_->arm(set); }

  // Reports a failed or cancelled transfer as lost, but only on the second call that sees it, since its receipt may be
  // on the way. A lost transfer stays in the list until its communicator is cancelled, since the library may still hold
  // part of its buffer.
  //
  // A receive may wait for a late sender, but a send has a receiver that is ready. So sends fail once nothing has moved
  // for `patience`. The extra 2 s let the failure detector report first if the peer is frozen.
  void check_timeouts(instant now, interval patience) {
    if (quiet_since_ == instant{}) quiet_since_ = now;
    const bool is_stuck = now - quiet_since_ - 2s > patience;
    for (bulk_transfer& transfer : transfers) {
      if (is_stuck && transfer.is_send() && transfer.cause == nullptr)
        transfer.cause = "a long message does not move, as when `ulimit -l` is too low";
      if (transfer.cause == nullptr && !transfer.cancelled) continue;
      if (transfer.overdue && transfer.item->state == transport::transfer::status::pending)
        transfer.item->lose(transfer.cause);
      transfer.overdue = true;
    }
  }

  // Call it after `check_timeouts`.
  [[nodiscard]] bool is_idle_for(interval length, instant now) const {
    return transfers.empty() && now - quiet_since_ > length;
  }

  const std::uint32_t id;
  std::uint64_t owner = 0;         // the communicator that `transfers` belong to
  std::vector<bool> announced_to;  // by rank: whether it has been sent this endpoint's address
  std::list<bulk_transfer> transfers;

  // The sends that are done, but might yet be lost if this endpoint were closed: for each peer and transfer id, whether
  // the receipt has been asked for.
  std::map<std::pair<int, std::uint32_t>, bool> awaited_receipts;

 private:
  bulk_transfer& add(transport::transfer& item, bulk_target target, bool is_send) {
    owner = item.label.communicator;
    quiet_since_ = {};
    bulk_transfer& added =
        transfers.emplace_back(bulk_transfer{.item = &item,
                                             .bytes = item.label.bytes,
                                             .id = target.transfer_id,
                                             .first_tag = target.first_tag,
                                             .fragments = divide_up(item.label.bytes, fragment_bytes_)});
    index_.emplace(std::tuple{item.peer, added.id, is_send}, &added);
    return added;
  }

  // Retires completed fragments in order, and starts more. Returns false if the library's queue was full. It starts at
  // most one window of fragments, because requests that complete at once would otherwise keep the caller here.
  bool advance_window(bulk_transfer& transfer) {
    const std::uint64_t start_limit = std::min(transfer.fragments, transfer.started + transfer.window());
    for (;;) {
      while (transfer.completed < transfer.started &&
             transfer.request_of(transfer.completed).state != fabric_request::status::pending)
        retire_fragment(transfer);
      if (transfer.cause != nullptr) return true;
      if (transfer.started >= std::min(start_limit, transfer.completed + transfer.window())) return true;
      fabric_request& request = transfer.request_of(transfer.started);
      const tagged_buffer buffer = fragment(transfer, transfer.started);
      const bool accepted = transfer.destination ? endpoint_->send(*transfer.destination, buffer, request)
                                                 : endpoint_->receive(buffer, request);
      if (!accepted) return false;
      ++transfer.started;
    }
  }

  // Records the outcome of the oldest fragment. Only the first failure counts, and none beyond a truncation.
  void retire_fragment(bulk_transfer& transfer) const {
    const fabric_request& request = transfer.request_of(transfer.completed);
    if (transfer.completed < transfer.fragments && transfer.cause == nullptr) {
      transfer.cause = request.cause;
      if (transfer.cause == nullptr && !transfer.is_send() &&
          request.bytes != fragment(transfer, transfer.completed).bytes)
        transfer.cause = "a message was short";
    }
    ++transfer.completed;
    ++transfer.item->steps;
  }

  [[nodiscard]] tagged_buffer fragment(const bulk_transfer& transfer, std::uint64_t index) const {
    const std::uint64_t first = index * fragment_bytes_;
    return {(transfer.first_tag + index) % (std::uint64_t{1} << tag_bits), transfer.item->data + first,
            std::min(fragment_bytes_, transfer.bytes - first), transfer.item->where};
  }

  std::uint64_t fragment_bytes_;
  std::map<const std::string*, fabric_endpoint::peer_handle> connections_;
  std::map<std::tuple<int, std::uint32_t, bool>, bulk_transfer*> index_;  // by peer, id and whether it is a send
  scan_limiter limiter_;
  std::uint64_t completions_seen_ = 0;
  instant quiet_since_;                        // set by `check_timeouts`, and cleared whenever anything happens
  bool needs_scan_ = false;                    // a transfer needs attention although no request has completed
  std::unique_ptr<fabric_endpoint> endpoint_;  // last, so that it is destroyed before the requests that it uses
};

}  // namespace rondo::detail
