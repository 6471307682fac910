// A rank's docks: which one a long message takes, how peers learn of them, and how their messages are ended early.
//
// There are as many as there are communicators with long messages under way at once, which is usually one.
#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <rondo/transport/fabric/bulk_endpoint.hpp>
#include <rondo/transport/fabric/peers.hpp>
#include <string>
#include <utility>

namespace rondo::detail {

class harbour final : public freight {
 public:
  harbour(const meeting& met, correspondents& lines) : met_{met}, lines_{lines} {
    lightest = met.limits.eager_bytes + 1;
  }

  [[nodiscard]] bool busy() const {
    return std::ranges::any_of(docks_, [](const dock& d) { return !d.shipments.empty(); });
  }

  bool advance(bool idle_ones_too) {
    bool moved = false;
    for (dock& d : docks_)
      if (idle_ones_too || !d.shipments.empty())
        moved |= d.advance([this](const shipment& s) { lines_.to(s.item->peer).out.acknowledge(s.offer, *s.item); });
    return moved;
  }

  berth collect(transport::transfer& item, std::uint32_t offer) override {
    dock& d = dock_for(item);
    if (const auto peer = static_cast<std::size_t>(item.peer); !d.known_to[peer]) {
      lines_.pipe_to(item.peer).note(letter::type::dock, wire::pack(d.number, d.door().address(), 0));
      d.known_to[peer] = true;
    }
    const std::uint64_t ticket = std::exchange(tickets_, tickets_ + d.fragments(item));
    d.add({.item = &item, .offer = offer, .ticket = ticket, .fragments = d.fragments(item)});
    return {d.number, ticket};
  }

  void ship(transport::transfer& item, std::uint32_t offer, berth to) override {
    const auto address = far_docks_.find({item.peer, to.dock});
    if (address == far_docks_.end()) wire::reader::malformed();
    dock& d = dock_for(item);
    // The receiver links back, since UCX gives up a receive only when an endpoint that it was asked for is closed.
    if (!d.is_linked_to(address->second)) {
      lines_.pipe_to(item.peer).note(letter::type::dock, wire::pack(d.number, d.door().address(), to.dock));
      lines_.pipe_to(item.peer).flush();
    }
    d.add({.item = &item,
           .offer = offer,
           .ticket = to.ticket,
           .fragments = d.fragments(item),
           .to = d.link_to(address->second)});
  }

  void hear(int peer, const frame& head) override {
    for (dock& d : docks_) {
      shipment* const s = d.find(peer, head.offer, head.kind != frame::type::halted);
      if (s == nullptr) continue;
      if (head.kind == frame::type::receipt) s->acknowledged = true;
      if (head.kind == frame::type::halt) halt(d, *s);
      if (head.kind == frame::type::halted) d.abort_internally(*s, head.label.signature);
    }
  }

  [[gnu::cold]] void read_note(int peer, wire::reader in) {
    const std::uint64_t number = in.number();
    const std::string& address = far_docks_.emplace(std::pair{peer, number}, in.bytes()).first->second;
    const auto own = std::ranges::find(docks_, in.number(), &dock::number);
    if (own != docks_.end()) own->link_to(address);
  }

  // Providers do not all survive being closed in mid-message, so live peers get a moment to end what has begun.
  [[gnu::cold]] void cancel(std::uint64_t communicator, auto poll) {
    const auto d = std::ranges::find_if(
        docks_, [&](const dock& one) { return !one.shipments.empty() && one.owner == communicator; });
    if (d == docks_.end()) return;
    for (shipment& s : d->shipments) halt(*d, s);
    const auto awaited = [&](const shipment& s) { return !s.at_rest() && !lines_.gone(s.item->peer); };
    try {
      for (const instant limit = clock::now() + 400ms; clock::now() < limit;) {
        if (poll()) continue;
        if (std::ranges::none_of(d->shipments, awaited)) break;
        os::sleep_for(200us);
      }
    } catch (const error&) {  // NOLINT(bugprone-empty-catch)
      // The communicator has a failure already, and the others will meet this one.
    }
    if (std::ranges::all_of(d->shipments, [](const shipment& s) { return s.at_rest() && s.cause == nullptr; }))
      return d->shipments.clear();
    docks_.erase(d);
  }

  // One dock stays, and the others go when they have long been idle.
  [[gnu::cold]] void review() {
    const instant now = clock::now();
    for (dock& d : docks_) {
      d.review();
      if (d.shipments.empty() && d.idle_since == instant{}) d.idle_since = now;
    }
    docks_.remove_if(
        [&](const dock& d) { return &d != &docks_.front() && d.shipments.empty() && now - d.idle_since > linger; });
  }

 private:
  static constexpr interval linger = 5s;

  dock& dock_for(const transport::transfer& item) {
    dock* idle = nullptr;
    for (dock& d : docks_) {
      if (!d.shipments.empty() && d.owner == item.label.communicator) return d;
      if (d.shipments.empty() && idle == nullptr) idle = &d;
    }
    if (idle != nullptr) return *idle;
    return docks_.emplace_back(met_.library->open_port(), ++docks_opened_, static_cast<int>(met_.addresses.size()),
                               met_.limits.fragment_bytes);
  }

  [[gnu::cold]] void halt(dock& d, shipment& s) {
    if (std::exchange(s.halted, true)) return;
    outbox& out = lines_.to(s.item->peer).out;
    if (!s.to) return out.halt(s.offer);
    d.abort_internally(s, s.started);
    out.halted(s.offer, s.started);
  }

  const meeting& met_;
  correspondents& lines_;
  std::map<std::pair<int, std::uint64_t>, std::string> far_docks_;  // by rank and number
  std::list<dock> docks_;
  std::uint32_t docks_opened_ = 0;
  std::uint64_t tickets_ = 0;
};

}  // namespace rondo::detail
