// The transport over a fabric library, which is UCX or libfabric. Short messages and control travel in packets, through
// bounce buffers. Long payloads go between the users' buffers, on bulk endpoints. packet.hpp shows the protocol.
//
// Neither library can cancel a transfer. With a bulk endpoint to itself, one communicator can fail and get its buffers
// back while the others carry on.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <rondo/transport/fabric/message_receiver.hpp>
#include <rondo/transport/fabric/message_sender.hpp>
#include <rondo/transport/fabric/startup/path_test.hpp>
#include <string_view>
#include <vector>

namespace rondo::detail {

class fabric_transport : packet_handler {
 public:
  // Collective. If the library is missing, or its adapters have no connectivity, every rank throws.
  fabric_transport(transport::context& job, std::string_view name, fabric_opener opener)
      : job_{job},
        wireup_{job, name, opener},
        links_{job, wireup_, *this},
        bulk_{wireup_, links_},
        peers_(static_cast<std::size_t>(job.size())) {
    std::string rate;
    if (wireup_.on_hardware) {
      wireup_.limits.costs = test_paths(job, name, *this, [&](int peer) { return links_.to(peer).path(); });
      rate = text(", at ", (wireup_.limits.costs.megabytes_per_second + 62) / 125, " Gbit/s");
    }
    if (wireup_.limits.costs.latency_ns < kernel_costs.latency_ns) polls_in_a_round_ = 32;
    job.remark(text(name, ": ", wireup_.library->description, rate));
  }
  fabric_transport(const fabric_transport&) = delete;
  fabric_transport& operator=(const fabric_transport&) = delete;
  virtual ~fabric_transport() = default;

  [[nodiscard]] transport::link_costs costs() const { return wireup_.limits.costs; }

  [[gnu::flatten]] void send(transport::transfer& item) {
    peer_state& peer = state_of(item.peer);
    peer.out.send(item);
    activate_if_waiting(peer);
  }

  [[gnu::flatten]] void receive(transport::transfer& item) {
    peer_state& peer = state_of(item.peer);
    peer.in.receive(item);
    activate_if_waiting(peer);
  }

  [[nodiscard]] std::optional<transport::envelope> peek(const transport::message_filter& wanted) const {
    const std::unique_ptr<peer_state>& peer = peers_[static_cast<std::size_t>(wanted.peer)];
    return peer ? peer->in.peek(wanted) : std::nullopt;
  }

  bool withdraw(transport::transfer& item) { return state_of(item.peer).in.withdraw(item); }

  // Polling the library costs much less than a round of the caller's loop, so this tries several times.
  [[gnu::flatten]] bool progress() {
    if (!busy()) return false;
    bool moved = false;
    for (int attempt = 0; attempt < polls_in_a_round_ && !moved; ++attempt) moved = poll_endpoints(false);
    // An idle bulk endpoint may still hold the end of a message that it has reported as sent.
    constexpr unsigned rounds_between_full_polls = 16;
    if (!moved && ++fruitless_rounds_ % rounds_between_full_polls == 0) return poll(true);
    return update_active_peers() || moved;
  }

  // Returns false if the library cannot signal all that it has to do, and must be polled.
  bool watch(os::poll_set& set) {
    if (!busy()) return true;
    fruitless_rounds_ = ~0U;  // so the poll before the sleep covers every endpoint
    return links_.arm(set) && bulk_.arm(set);
  }

  void cancel(std::uint64_t communicator) {
    constexpr std::size_t max_remembered = 32;
    std::erase(recently_cancelled_, communicator);
    if (recently_cancelled_.size() == max_remembered) recently_cancelled_.erase(recently_cancelled_.begin());
    recently_cancelled_.push_back(communicator);
    links_.cancel(communicator);
    for (peer_state* const peer : known_) {
      peer->out.cancel(communicator);
      peer->in.cancel(communicator);
    }
    bulk_.cancel(communicator, [this] { return poll(true); });
  }

  // GPU memory can take only the bulk path, because the CPU copies packets.
  [[nodiscard]] std::optional<std::uint64_t> takes_device_memory(const transport::transfer& sample) const {
    if (!links_.endpoint().supports_memory({0, sample.data, sample.label.bytes, sample.where})) return std::nullopt;
    return wireup_.limits.eager_bytes + 1;
  }

  // Many providers make connections and move data only while they are polled, so this polls until they are quiet.
  // But a long message in flight is left to the thread that waits for it: the control thread has heartbeats to send.
  void drain() {
    int quiet_polls = 0;
    for (int polls = 0; polls < (bulk_.busy() ? 4 : 1024) && quiet_polls < 4; ++polls)
      quiet_polls = poll(true) ? 0 : quiet_polls + 1;
    links_.check_timeouts();
    bulk_.check_timeouts(internals(job_).config.liveness);
    for (peer_state* const peer : active_) peer->out.check_stalls();
    // Messages that arrive late for a cancelled communicator would hold their sender's credit for ever.
    for (peer_state* const peer : known_)
      if (peer->in.has_unexpected())
        for (const std::uint64_t communicator : recently_cancelled_) peer->in.discard_unexpected(communicator);
  }

  friend void collect_unreceived(fabric_transport& self, std::vector<unreceived_message>& all) {
    for (peer_state* const peer : self.known_)
      for (const transport::envelope& label : std::exchange(peer->in.unreceived, {}))
        all.push_back({peer->rank, true, label});
  }

  bool delivered() {
    bool all_have_answered = false;
    do {
      all_have_answered = links_.say_goodbye([this](int peer) { return bulk_.awaits_receipts(peer); });
    } while (poll(true));
    return all_have_answered;
  }

 private:
  using type = packet_header::type;

  struct peer_state {
    int rank;
    packet_link& link;
    message_sender out;
    message_receiver in;
    bool active = false;

    [[nodiscard]] bool is_waiting() const { return in.is_waiting() || out.is_waiting(); }
  };

  peer_state& state_of(int rank) {
    const std::unique_ptr<peer_state>& state = peers_[static_cast<std::size_t>(rank)];
    return state ? *state : add_peer(rank);
  }

  [[gnu::cold, gnu::noinline]] peer_state& add_peer(int rank) {
    packet_link& link = links_.to(rank);
    std::unique_ptr<peer_state>& state = peers_[static_cast<std::size_t>(rank)];
    state = std::make_unique<peer_state>(
        peer_state{rank, link, {link, bulk_, wireup_.limits}, {link, bulk_, wireup_.limits}});
    return *known_.emplace_back(state.get());
  }

  // A sender that is low on credit polls once more, since some may have come back.
  void activate_if_waiting(peer_state& peer) {
    if ((peer.is_waiting() || peer.out.is_low_on_credit()) && !std::exchange(peer.active, true))
      active_.push_back(&peer);
  }

  [[nodiscard]] bool busy() const { return !active_.empty() || links_.busy() || bulk_.busy(); }

  // These three return whether anything moved.
  [[gnu::noinline]] bool poll(bool idle_endpoints_too) {
    const bool moved = poll_endpoints(idle_endpoints_too);
    return update_active_peers() || moved;
  }

  bool poll_endpoints(bool idle_ones_too) {
    const bool moved = links_.poll();
    return ((idle_ones_too || bulk_.busy()) && bulk_.advance(idle_ones_too)) || moved;
  }

  // Fails the transfers whose link has failed, and drops the peers that have none left.
  bool update_active_peers() {
    bool any_failed = false;
    std::erase_if(active_, [&](peer_state* peer) {
      if (const char* const cause = peer->link.failure()) {
        peer->in.lose(cause);
        peer->out.lose(cause);
        any_failed = true;
      }
      peer->active = peer->is_waiting();
      return !peer->active;
    });
    return any_failed;
  }

  [[gnu::flatten]] void on_packet(const packet_header& header, std::span<const std::byte> payload) override {
    peer_state& peer = state_of(static_cast<int>(header.from));
    peer.out.add_credits(header.credits);
    if (header.receipt != 0) bulk_.on_receipt(peer.rank, header.receipt);
    if (header.kind == type::eager || header.kind == type::rts) {
      peer.in.on_message(header, payload);
    } else if (header.kind == type::continuation) {
      peer.in.on_continuation(payload);
    } else {
      on_control_packet(peer, header, payload);
    }
  }

  [[gnu::noinline]] void on_control_packet(peer_state& peer, const packet_header& header,
                                           std::span<const std::byte> payload) {
    switch (header.kind) {
      case type::empty: return;
      case type::cts:
        return peer.out.on_cts(header, read_struct<bulk_target>(payload),
                               std::ranges::count(recently_cancelled_, header.label.communicator) == 0);
      case type::cancel: peer.out.on_cancel(header.number); [[fallthrough]];
      case type::cancelled:
      case type::receipt_request: return bulk_.on_control_packet(header);
      case type::bulk_address:
        return bulk_.on_bulk_address(peer.rank,
                                     wire::reader{{reinterpret_cast<const char*>(payload.data()), payload.size()}});
      case type::goodbye:
      case type::goodbye_ack: return links_.on_goodbye(header);
      default: wire::reader::malformed();
    }
  }

  const transport::context& job_;
  wireup wireup_;
  packet_links links_;
  bulk_pool bulk_;
  std::vector<std::unique_ptr<peer_state>> peers_;  // by rank; null until the first message
  std::vector<peer_state*> known_, active_;         // those that exist, and those that have a transfer waiting
  std::vector<std::uint64_t> recently_cancelled_;   // communicators, oldest first
  int polls_in_a_round_ = 4;                        // more where a poll needs no system call
  unsigned fruitless_rounds_ = 0;
};

}  // namespace rondo::detail
