// A transport over a library of tagged messages. It speaks the streams' protocol in letters, and ships what is long.
//
//   short    eager, with its payload ------------------------------->         letters
//   long     offer ----> <---- grant: which dock and tag                      letters
//            the user's bytes -------------------------------------->         dock to dock
//                                                       <---- receipt         a letter
#pragma once

#include <optional>
#include <rondo/transport/fabric/bulk_pool.hpp>
#include <string_view>

namespace rondo::detail {

class fabric_transport {
 public:
  // Collective. If it throws for want of the library or of a way through it, it does so on every rank.
  [[gnu::cold]] fabric_transport(transport::context& job, std::string_view name, fabric_opener opener)
      : wireup_{job, name, opener}, bulk_{wireup_, peers_}, peers_{job, wireup_, &bulk_} {
    if (context_access::requires_hardware(job)) test_connectivity(job, name, *this);
    job.remark(text(name, ": ", wireup_.library->description));
  }

  [[nodiscard]] transport::link_costs costs() const { return wireup_.limits.costs; }
  void send(transport::transfer& item) { peers_.stream_to(item.peer).out.send(item); }
  void receive(transport::transfer& item) { peers_.stream_to(item.peer).in.receive(item); }

  // A look at the library costs much less than the caller's loop, so there are several.
  bool progress() {
    const bool bulk_busy = bulk_.busy();
    if (peers_.streams.advance()) return poll(false), true;
    for (int attempt = 0; attempt < 4 && (bulk_busy || !peers_.streams.idle()); ++attempt, os::cpu_relax())
      if (poll(false)) return true;
    return false;
  }

  [[gnu::cold]] void cancel(std::uint64_t communicator) {
    peers_.streams.cancel(communicator);
    bulk_.cancel(communicator, [this] { return poll(true); });
  }

  [[nodiscard, gnu::cold]] std::optional<std::uint64_t> takes_device_memory(const transport::transfer& sample) const {
    if (!peers_.channel.endpoint().supports_memory({0, sample.data, sample.label.bytes, sample.where}))
      return std::nullopt;
    return wireup_.limits.eager_bytes + 1;
  }

  // Many libraries connect, and move anything at all, only while they are polled.
  [[gnu::cold]] void drain() {
    for (int quiet = 0, turns = 0; quiet < 4 && turns < 1024; ++turns) quiet = poll(true) ? 0 : quiet + 1;
    bulk_.check_timeouts();
    peers_.check_timeouts();
    peers_.streams.discard_cancelled();
  }

  friend void collect_unreceived(fabric_transport& self, std::vector<unreceived_message>& all) {
    self.peers_.streams.take_unreceived(all);
  }

  [[gnu::cold]] bool delivered() {
    do peers_.say_goodbye();
    while (poll(true));
    return peers_.streams.delivered([](int /*peer*/) { return false; });  // `say_goodbye` gives up on the lost
  }

 private:
  bool poll(bool everything) {
    bool moved = peers_.channel.poll([this](const packet& incoming) { on_packet(incoming); });
    moved |= bulk_.advance(everything);
    if (everything) peers_.flush_control_packets();
    return (moved || everything) && (peers_.streams.advance() || moved);
  }

  void on_packet(const packet& incoming) {
    peer_stream& s = peers_.stream_to(incoming.from);
    if (incoming.kind == packet::type::data) return s.in.feed(incoming.payload);
    if (incoming.kind != packet::type::bulk_address) return peers_.on_goodbye(incoming);
    bulk_.on_bulk_address(
        incoming.from, wire::reader{{reinterpret_cast<const char*>(incoming.payload.data()), incoming.payload.size()}});
  }

  wireup wireup_;
  bulk_pool bulk_;
  fabric_peers peers_;
};

}  // namespace rondo::detail
