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
struct shipment {
  transport::transfer* item;
  std::uint32_t offer;
  std::uint64_t ticket;
  std::uint64_t fragments;         // all of the message's, or as many as a sender that has halted had started
  std::optional<port::link> to{};  // for a send
  bool acknowledged = false;       // likewise
  bool halted = false;             // by either end, so it will never be done
  const char* cause = nullptr;     // of the library's failure
  bool overdue = false;            // it had failed or halted at the last review
  std::uint64_t started = 0, ended = 0;
  std::array<operation, 4> window{};

  // The library has none of it, and will be given no more.
  [[nodiscard]] bool at_rest() const { return ended == started && (started >= fragments || cause != nullptr); }
};

class dock {
 public:
  dock(std::unique_ptr<port> door, std::uint32_t identity, int ranks, std::uint64_t fragment_bytes)
      : number{identity},
        known_to(static_cast<std::size_t>(ranks)),
        fragment_{fragment_bytes},
        port_{std::move(door)} {}

  [[nodiscard]] port& door() const { return *port_; }
  [[nodiscard]] std::uint64_t fragments(const transport::transfer& item) const {
    return (item.label.bytes + fragment_ - 1) / fragment_;
  }

  // `address` stays where it is.
  [[nodiscard]] bool is_linked_to(const std::string& address) const { return links_.contains(&address); }
  port::link link_to(const std::string& address) {
    const auto known = links_.find(&address);
    return known != links_.end() ? known->second : links_[&address] = port_->connect(address);
  }

  void add(const shipment& s) {
    owner = s.item->label.communicator;
    idle_since = {};
    stirred_ |= !feed(shipments.emplace_back(s));
  }

  // Null if there is none. The next `advance` looks at it.
  shipment* find(int peer, std::uint32_t offer, bool sends) {
    for (shipment& s : shipments)
      if (s.to.has_value() == sends && s.item->peer == peer && s.offer == offer) return stirred_ = true, &s;
    return nullptr;
  }

  // Only so many fragments are sent.
  [[gnu::cold]] void abort_internally(shipment& s, std::uint64_t count) {
    s.halted = stirred_ = true;
    s.fragments = std::min(s.fragments, count);
    for (std::uint64_t i = std::max(s.ended, s.fragments); i < s.started; ++i)
      if (operation& op = s.window[i % s.window.size()]; op.state == operation::status::pending) port_->recall(op);
  }

  // Gives `arrived` each receive that has all its bytes. A send is done once its receiver has said so.
  bool advance(auto arrived) {
    bool moved = port_->poll();
    const bool ended_some = std::exchange(endings_seen_, port_->endings()) != port_->endings();
    if (!std::exchange(stirred_, false) && !ended_some) return moved;
    moved |= ended_some;
    moved |= 0 != shipments.remove_if([&](shipment& s) {
      stirred_ |= !feed(s);
      if (s.halted || s.ended != s.fragments || (s.to ? !s.acknowledged : s.cause != nullptr)) return false;
      s.to ? static_cast<void>(s.item->state = transport::transfer::status::done) : arrived(s);
      return true;
    });
    return moved;
  }

  // A send may fail only because its receiver has everything and has gone, so a failure waits for the next review. The
  // shipment stays until it is cancelled, since the library may still have some of it.
  [[gnu::cold]] void review() {
    for (shipment& s : shipments)
      if ((s.cause != nullptr || s.halted) && std::exchange(s.overdue, true)) s.item->lose(s.cause);
  }

  const std::uint32_t number;
  std::uint64_t owner = 0;     // the communicator, while there are shipments
  std::vector<bool> known_to;  // which ranks have been sent its address
  std::list<shipment> shipments;
  instant idle_since;  // kept by the owner

 private:
  // False if the library had no room. It starts one window at most, or operations that end at once would keep it here.
  bool feed(shipment& s) {
    transport::transfer& item = *s.item;
    const std::uint64_t enough = std::min(s.fragments, s.started + s.window.size());
    for (;;) {
      const operation& oldest = s.window[s.ended % s.window.size()];
      if (s.ended < s.started && oldest.state != operation::status::pending) {
        const bool wanted = s.ended < s.fragments && s.cause == nullptr;
        if (wanted) s.cause = oldest.cause;
        if (wanted && s.cause == nullptr && !s.to && oldest.bytes != fragment(s, s.ended).bytes)
          s.cause = "a message was short";
        ++s.ended, ++item.steps;
        continue;
      }
      if (s.cause != nullptr || s.started >= std::min(enough, s.ended + s.window.size())) return true;
      operation& next = s.window[s.started % s.window.size()];
      const cargo part = fragment(s, s.started);
      if (!(s.to ? port_->send(*s.to, part, next) : port_->receive(part, next))) return false;
      ++s.started;
    }
  }

  [[nodiscard]] cargo fragment(const shipment& s, std::uint64_t index) const {
    const std::uint64_t first = index * fragment_;
    return {(s.ticket + index) % (std::uint64_t{1} << tag_bits), s.item->data + first,
            std::min(fragment_, s.item->label.bytes - first), s.item->where};
  }

  std::uint64_t fragment_;
  std::map<const std::string*, port::link> links_;
  std::uint64_t endings_seen_ = 0;
  bool stirred_ = false;        // a shipment needs a look although no operation has ended
  std::unique_ptr<port> port_;  // last, so that it lets go of the rest first
};

}  // namespace rondo::detail
