// A transport over a library of tagged messages. It speaks the streams' protocol in letters, and ships what is long.
//
//   short    eager, with its payload ------------------------------->         letters
//   long     offer ----> <---- grant: which dock and tag                      letters
//            the user's bytes -------------------------------------->         dock to dock
//                                                       <---- receipt         a letter
//
// A rank has as many docks as it has had communicators with long messages under way at once, which is usually one.
#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <memory>
#include <rondo/transport/fabric/dock.hpp>
#include <rondo/transport/fabric/letter_pipe.hpp>
#include <rondo/transport/fabric/meeting.hpp>
#include <rondo/transport/stream/stream_set.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class fabric_transport : freight {
 public:
  // Collective. If it throws for want of the library or of a way through it, it does so on every rank.
  [[gnu::cold]] fabric_transport(transport::context& job, std::string_view name, fabric_opener opener)
      : job_{job},
        met_{job, name, opener},
        mail_{std::move(met_.door), job.rank(), job.size(), met_.limits.letter_bytes},
        streams_{job.size(), this} {
    lightest = met_.limits.eager_bytes + 1;
    if (context_access::wants_hardware(job)) try_out(job, name, *this);
    job.remark(text(name, ": ", met_.library->description));
  }

  [[nodiscard]] transport::link_costs costs() const { return met_.limits.costs; }
  void send(transport::transfer& item) { stream_to(item.peer).out.send(item); }
  void receive(transport::transfer& item) { stream_to(item.peer).in.receive(item); }

  // A look at the library costs much less than the caller's loop, so there are several.
  bool progress() {
    const bool shipping = std::ranges::any_of(docks_, [](const dock& d) { return !d.shipments.empty(); });
    if (streams_.idle() && !shipping) return false;
    if (streams_.advance()) return poll(false), true;
    for (int look = 0; look < 4 && (shipping || !streams_.idle()); ++look)
      if (poll(false)) return true;
    return false;
  }

  [[gnu::cold]] void cancel(std::uint64_t communicator) {
    streams_.cancel(communicator);
    docks_.remove_if([&](const dock& d) { return !d.shipments.empty() && d.owner == communicator; });
  }

  [[nodiscard, gnu::cold]] std::optional<std::uint64_t> takes_device_memory(const transport::transfer& sample) const {
    if (!mail_.door().takes({0, sample.data, sample.label.bytes, sample.where})) return std::nullopt;
    return lightest;
  }

  // Many libraries connect, and move anything at all, only while they are polled.
  [[gnu::cold]] void drain() {
    for (int quiet = 0, turns = 0; quiet < 4 && turns < 1024; ++turns) quiet = poll(true) ? 0 : quiet + 1;
    for (dock& d : docks_) d.review();
    for (const int peer : peers_) review(peer);
  }

  // What the library has sent may be lost when it closes, so each peer is told farewell, and confirms that or leaves.
  [[gnu::cold]] bool delivered() {
    for (; farewells_ < peers_.size(); ++farewells_) pipe_to(peers_[farewells_]).note(letter::type::farewell);
    if (leaving_since_ == instant{}) leaving_since_ = clock::now();
    while (poll(true)) {
    }
    for (const int peer : peers_)
      if (letter_pipe& line = pipe_to(peer); !line.delivered() && clock::now() - leaving_since_ > 150ms && gone(peer))
        line.trouble = has_left;
    return streams_.delivered();
  }

 private:
  static constexpr const char* has_left = "it has left";

  stream& stream_to(int peer) {
    stream* const known = streams_.find(peer);
    return streams_.activate(known != nullptr ? *known : meet(peer));
  }

  [[gnu::cold]] stream& meet(int peer) {
    stream& s = streams_.create(peer);
    s.line = std::make_unique<letter_pipe>(mail_, std::move(met_.addresses[static_cast<std::size_t>(peer)]));
    peers_.push_back(peer);
    return s;
  }

  [[nodiscard]] letter_pipe& pipe_to(int peer) const { return static_cast<letter_pipe&>(*streams_.find(peer)->line); }
  [[nodiscard]] bool gone(int peer) const { return context_access::control(job_).is_gone(peer); }

  bool poll(bool everything) {
    bool moved = mail_.collect([this](const letter& l) { open(l); });
    for (dock& d : docks_)
      if (everything || !d.shipments.empty())
        moved |= d.advance([this](const shipment& s) { stream_to(s.item->peer).out.acknowledge(s.offer, *s.item); });
    if (everything)
      for (const int peer : peers_)
        if (letter_pipe& line = pipe_to(peer); line.flush() && line.parted) line.trouble = has_left;
    return (moved || everything) && (streams_.advance() || moved);
  }

  void open(const letter& l) {
    stream& s = stream_to(l.from);
    l.kind == letter::type::stream ? s.in.feed(l.body) : read_note(l, pipe_to(l.from));
  }

  [[gnu::cold]] void read_note(const letter& l, letter_pipe& line) {
    wire::reader in{{reinterpret_cast<const char*>(l.body.data()), l.body.size()}};
    if (l.kind == letter::type::dock) {
      const std::uint64_t number = in.number();
      const std::string& address = far_docks_.emplace(std::pair{l.from, number}, in.bytes()).first->second;
      const auto own = std::ranges::find(docks_, in.number(), &dock::number);
      if (own != docks_.end()) own->link_to(address);
      return;
    }
    if (l.kind > letter::type::confirmation) wire::reader::malformed();
    line.confirmed = true;
    if (l.kind != letter::type::farewell) return;
    line.parted = true;
    if (leaving_since_ == instant{}) line.note(letter::type::confirmation);
    line.flush();
  }

  // A library may try for ever to reach a peer that is dead, or that it has no route to.
  [[gnu::cold]] void review(int peer) {
    letter_pipe& line = pipe_to(peer);
    const instant now = clock::now();
    if (!line.blocked()) return static_cast<void>(line.blocked_since = {});
    if (line.blocked_since == instant{}) line.blocked_since = now;
    const interval waited = now - line.blocked_since;
    if (waited > 200ms && (line.parted || gone(peer))) line.trouble = has_left;
    // Later than the verdict on a rank that is only frozen.
    if (waited - 2s > context_access::chosen(job_).liveness) line.trouble = "the library finds no way to it";
  }

  dock& dock_for(const transport::transfer& item) {
    dock* idle = nullptr;
    for (dock& d : docks_) {
      if (!d.shipments.empty() && d.owner == item.label.communicator) return d;
      if (d.shipments.empty() && idle == nullptr) idle = &d;
    }
    if (idle != nullptr) return *idle;
    return docks_.emplace_back(met_.library->open_port(), ++docks_opened_, job_.size(), met_.limits.fragment_bytes);
  }

  berth collect(transport::transfer& item, std::uint32_t offer) override {
    dock& d = dock_for(item);
    if (const auto peer = static_cast<std::size_t>(item.peer); !d.known_to[peer]) {
      pipe_to(item.peer).note(letter::type::dock, wire::pack(d.number, d.door().address(), 0));
      d.known_to[peer] = true;
    }
    const std::uint64_t ticket = std::exchange(tickets_, tickets_ + d.fragments(item));
    d.add({.item = &item, .offer = offer, .ticket = ticket});
    return {d.number, ticket};
  }

  void ship(transport::transfer& item, std::uint32_t offer, berth to) override {
    const auto address = far_docks_.find({item.peer, to.dock});
    if (address == far_docks_.end()) wire::reader::malformed();
    dock& d = dock_for(item);
    // The receiver links back, since UCX gives up a receive only when an endpoint that it was asked for is closed.
    if (!d.is_linked_to(address->second)) {
      pipe_to(item.peer).note(letter::type::dock, wire::pack(d.number, d.door().address(), to.dock));
      pipe_to(item.peer).flush();
    }
    d.add({.item = &item, .offer = offer, .ticket = to.ticket, .to = d.link_to(address->second)});
  }

  void acknowledged(int peer, std::uint32_t offer) override {
    for (dock& d : docks_) d.acknowledge(peer, offer);
  }

  const transport::context& job_;
  meeting met_;
  mailroom mail_;
  stream_set streams_;
  std::vector<int> peers_;  // that have a stream
  std::map<std::pair<int, std::uint64_t>, std::string> far_docks_;
  std::list<dock> docks_;
  std::uint32_t docks_opened_ = 0;
  std::uint64_t tickets_ = 0;
  std::size_t farewells_ = 0;
  instant leaving_since_;
};

}  // namespace rondo::detail
