// The transport over a fabric library, which is UCX or libfabric. Frames travel in packets, through bounce buffers.
// Long payloads go between the users' buffers, on endpoints of their own.
//
//   eager        header and payload ------------------------------>    packets
//   rendezvous   RTS --------------------------------------------->    a packet
//                <-------------- CTS, with a bulk endpoint and tag     a packet
//                the payload, in tagged fragments ================>    bulk endpoints
//                <-------------------------------------------- FIN     a packet
//
// Both libraries have such protocols of their own, but cannot cancel a transfer. With these, one communicator can fail
// and get its buffers back while the others carry on.
#pragma once

#include <optional>
#include <rondo/transport/fabric/bulk_pool.hpp>
#include <string_view>

namespace rondo::detail {

class fabric_transport {
 public:
  // Collective. If the library is missing or has no connectivity, every rank throws.
  fabric_transport(transport::context& job, std::string_view name, fabric_opener opener)
      : wireup_{job, name, opener}, bulk_{wireup_, peers_}, peers_{job, wireup_, &bulk_} {
    if (internals(job).requires_hardware) test_connectivity(job, name, *this);
    job.remark(text(name, ": ", wireup_.library->description));
  }

  [[nodiscard]] transport::link_costs costs() const { return wireup_.limits.costs; }
  void send(transport::transfer& item) { peers_.stream_to(item.peer).out.send(item); }
  void receive(transport::transfer& item) { peers_.stream_to(item.peer).in.receive(item); }

  bool progress() {
    const bool bulk_busy = bulk_.busy();
    if (peers_.streams.advance()) {
      poll(false);
      return true;
    }
    // Polling the library costs much less than a round of the caller's loop, so try several times.
    for (int attempt = 0; attempt < 4 && (bulk_busy || !peers_.streams.idle()); ++attempt) {
      if (poll(false)) return true;
      os::cpu_relax();
    }
    return false;
  }

  void cancel(std::uint64_t communicator) {
    peers_.streams.cancel(communicator);
    bulk_.cancel(communicator, [this] { return poll(true); });
  }

  // GPU memory can take only the bulk path, because the CPU copies packets.
  [[nodiscard]] std::optional<std::uint64_t> takes_device_memory(const transport::transfer& sample) const {
    if (!peers_.channel.endpoint().supports_memory({0, sample.data, sample.label.bytes, sample.where}))
      return std::nullopt;
    return wireup_.limits.eager_bytes + 1;
  }

  // Many providers make connections and move data only while they are polled, so this polls until they are quiet.
  void drain() {
    int quiet_polls = 0;
    for (int polls = 0; polls < 1024 && quiet_polls < 4; ++polls) quiet_polls = poll(true) ? 0 : quiet_polls + 1;
    bulk_.check_timeouts();
    peers_.check_timeouts();
    peers_.streams.discard_cancelled();
  }

  friend void collect_unreceived(fabric_transport& self, std::vector<unreceived_message>& all) {
    self.peers_.streams.take_unreceived(all);
  }

  bool delivered() {
    do {
      peers_.say_goodbye();
    } while (poll(true));
    // `say_goodbye` has already failed the streams of departed peers, which makes them count as delivered.
    return peers_.streams.delivered([](int /*peer*/) { return false; });
  }

 private:
  // Returns whether anything moved. `everything` also covers the idle bulk endpoints and the queued control packets.
  bool poll(bool everything) {
    bool moved = peers_.channel.poll([this](const packet& incoming) { on_packet(incoming); });
    moved |= bulk_.advance(everything);
    if (everything) peers_.flush_control_packets();
    if (moved || everything) moved |= peers_.streams.advance();
    return moved;
  }

  void on_packet(const packet& incoming) {
    peer_stream& s = peers_.stream_to(incoming.from);
    if (incoming.kind == packet::type::data) {
      s.in.feed(incoming.payload);
    } else if (incoming.kind == packet::type::bulk_address) {
      const std::string_view bytes{reinterpret_cast<const char*>(incoming.payload.data()), incoming.payload.size()};
      bulk_.on_bulk_address(incoming.from, wire::reader{bytes});
    } else {
      peers_.on_goodbye(incoming);
    }
  }

  wireup wireup_;
  bulk_pool bulk_;
  fabric_peers peers_;
};

}  // namespace rondo::detail
