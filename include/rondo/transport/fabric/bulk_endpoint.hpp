// A port for long messages, which go from and to the user's buffers in fragments.
//
// It serves one communicator at a time. So if that fails and a peer cannot help to end what has begun, the whole port
// can be destroyed, and no other communicator suffers.
#pragma once

#include <algorithm>
#include <array>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <rondo/transport/fabric/endpoint.hpp>
#include <rondo/transport/policy.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

// One message's way through a dock. Fragment i has the tag `ticket + i`.
struct bulk_transfer {
  transport::transfer* item;
  std::uint32_t rts_id;
  std::uint64_t first_tag;
  std::uint64_t fragments;  // all of the message's, or as many as a sender that has halted had started
  std::optional<fabric_endpoint::peer_handle> destination{};  // for a send
  bool fin_received = false;                                  // likewise
  bool cancelled = false;                                     // by either end, so it will never be done
  const char* cause = nullptr;                                // of the library's failure
  bool overdue = false;                                       // it had failed or halted at the last review
  std::uint64_t started = 0, completed = 0;
  std::array<fabric_request, 4> window{};

  // The library has none of it, and will be given no more.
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
  [[nodiscard]] std::uint64_t fragment_count(const transport::transfer& item) const {
    return (item.label.bytes + fragment_bytes_ - 1) / fragment_bytes_;
  }

  // `address` stays where it is.
  [[nodiscard]] bool is_connected_to(const std::string& address) const { return connections_.contains(&address); }
  fabric_endpoint::peer_handle connect_to(const std::string& address) {
    const auto known = connections_.find(&address);
    return known != connections_.end() ? known->second : connections_[&address] = endpoint_->connect(address);
  }

  void add(const bulk_transfer& transfer) {
    owner = transfer.item->label.communicator;
    idle_since = {};
    needs_scan_ |= !advance_window(transfers.emplace_back(transfer));
  }

  // Null if there is none. The next `advance` looks at it.
  bulk_transfer* find(int peer, std::uint32_t rts_id, bool sends) {
    for (bulk_transfer& transfer : transfers)
      if (transfer.destination.has_value() == sends && transfer.item->peer == peer && transfer.rts_id == rts_id)
        return needs_scan_ = true, &transfer;
    return nullptr;
  }

  // Only so many fragments are sent.
  [[gnu::cold]] void truncate(bulk_transfer& transfer, std::uint64_t count) {
    transfer.cancelled = needs_scan_ = true;
    transfer.fragments = std::min(transfer.fragments, count);
    for (std::uint64_t i = std::max(transfer.completed, transfer.fragments); i < transfer.started; ++i)
      if (fabric_request& request = transfer.window[i % transfer.window.size()];
          request.state == fabric_request::status::pending)
        endpoint_->cancel_receive(request);
  }

  // Gives `on_received` each receive that has all its bytes. A send is done once its receiver has said so.
  bool advance(auto on_received) {
    bool moved = endpoint_->poll();
    const bool any_completed = std::exchange(completions_seen_, endpoint_->completions()) != endpoint_->completions();
    if (!std::exchange(needs_scan_, false) && !any_completed) return moved;
    moved |= any_completed;
    moved |= 0 != transfers.remove_if([&](bulk_transfer& transfer) {
      needs_scan_ |= !advance_window(transfer);
      if (transfer.cancelled || transfer.completed != transfer.fragments ||
          (transfer.destination ? !transfer.fin_received : transfer.cause != nullptr))
        return false;
      transfer.destination ? static_cast<void>(transfer.item->state = transport::transfer::status::done)
                           : on_received(transfer);
      return true;
    });
    return moved;
  }

  // A send may fail only because its receiver has everything and has gone, so a failure waits for the next review. The
  // shipment stays until it is cancelled, since the library may still have some of it.
  [[gnu::cold]] void check_timeouts() {
    for (bulk_transfer& transfer : transfers)
      if ((transfer.cause != nullptr || transfer.cancelled) && std::exchange(transfer.overdue, true))
        transfer.item->lose(transfer.cause);
  }

  const std::uint32_t id;
  std::uint64_t owner = 0;         // the communicator, while there are shipments
  std::vector<bool> announced_to;  // which ranks have been sent its address
  std::list<bulk_transfer> transfers;
  instant idle_since;  // kept by the owner

 private:
  // False if the library had no room. It starts one window at most, or operations that end at once would keep it here.
  bool advance_window(bulk_transfer& transfer) {
    transport::transfer& item = *transfer.item;
    const std::uint64_t start_limit = std::min(transfer.fragments, transfer.started + transfer.window.size());
    for (;;) {
      const fabric_request& oldest = transfer.window[transfer.completed % transfer.window.size()];
      if (transfer.completed < transfer.started && oldest.state != fabric_request::status::pending) {
        const bool wanted = transfer.completed < transfer.fragments && transfer.cause == nullptr;
        if (wanted) transfer.cause = oldest.cause;
        if (wanted && transfer.cause == nullptr && !transfer.destination &&
            oldest.bytes != fragment(transfer, transfer.completed).bytes)
          transfer.cause = "a message was short";
        ++transfer.completed, ++item.steps;
        continue;
      }
      if (transfer.cause != nullptr ||
          transfer.started >= std::min(start_limit, transfer.completed + transfer.window.size()))
        return true;
      fabric_request& next = transfer.window[transfer.started % transfer.window.size()];
      const tagged_buffer part = fragment(transfer, transfer.started);
      if (!(transfer.destination ? endpoint_->send(*transfer.destination, part, next) : endpoint_->receive(part, next)))
        return false;
      ++transfer.started;
    }
  }

  [[nodiscard]] tagged_buffer fragment(const bulk_transfer& transfer, std::uint64_t index) const {
    const std::uint64_t first = index * fragment_bytes_;
    return {(transfer.first_tag + index) % (std::uint64_t{1} << tag_bits), transfer.item->data + first,
            std::min(fragment_bytes_, transfer.item->label.bytes - first), transfer.item->where};
  }

  std::uint64_t fragment_bytes_;
  std::map<const std::string*, fabric_endpoint::peer_handle> connections_;
  std::uint64_t completions_seen_ = 0;
  bool needs_scan_ = false;                    // a shipment needs a look although no operation has ended
  std::unique_ptr<fabric_endpoint> endpoint_;  // last, so that it lets go of the rest first
};

}  // namespace rondo::detail
