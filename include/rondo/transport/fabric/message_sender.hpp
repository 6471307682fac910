// The sending side of the fabric protocol for one peer. It sends short messages while it has credit, and pairs each
// long one with its CTS.
#pragma once

#include <algorithm>
#include <rondo/transport/fabric/bulk_pool.hpp>
#include <rondo/transport/fabric/message_numbers.hpp>
#include <rondo/transport/match_queue.hpp>

namespace rondo::detail {

class message_sender {
 public:
  message_sender(packet_link& link, bulk_pool& bulk, const fabric_limits& limits)
      : link_{link}, bulk_{bulk}, limits_{limits} {}

  void send(transport::transfer& item) {
    const std::uint32_t number = is_collective(item.label) ? numbers_.take_next(item.label) : p2p_count_++;
    const bool is_short = item.label.bytes <= limits_.eager_bytes;
    if (is_short && limits_.credits_for(item.label.bytes) <= credits_) {
      send_eagerly(item, number);
    } else {
      waiting_.push(match_key::of(item.label, number), {&item, number});
      if (is_short || !is_collective(item.label)) send_rts(waiting_.back());
    }
    if (!early_.empty()) answer_early_cts(item.label, number);
  }

  void add_credits(std::uint32_t returned) {
    if (returned > fabric_limits::credits_per_peer - credits_) wire::reader::malformed();
    credits_ += returned;
  }

  // `is_live` is false if the communicator has been cancelled here.
  void on_cts(const packet_header& header, bulk_target target, bool is_live) {
    const clearance cts{header.label, header.number, target};
    if (answer(cts)) return;
    if (is_live && is_collective(cts.label) && !numbers_.is_taken(cts.label, cts.number)) {
      if (early_.size() > max_early) wire::reader::malformed();
      early_.push(match_key::of(cts.label, cts.number), cts);
    } else {
      decline(cts);
    }
  }

  // The receiver gives up a transfer, whose CTS may still be waiting for its send.
  void on_cancel(std::uint32_t transfer_id) {
    decline_early([&](const clearance& cts) { return cts.target.transfer_id == transfer_id; });
  }

  // Call it in each tick. If the receiver expects a short message where this rank has a long one, neither would ever
  // send anything. So a send that has long been waiting does send an RTS, which the receiver checks.
  void check_stalls() {
    constexpr int ticks_before_rts = 20;
    for (waiting_send& each : waiting_)
      if (!each.has_sent_rts && ++each.ticks == ticks_before_rts) send_rts(each);
  }

  [[nodiscard]] bool is_waiting() const { return !waiting_.empty(); }
  [[nodiscard]] bool is_low_on_credit() const { return credits_ < fabric_limits::credits_per_peer / 4; }

  [[gnu::cold, gnu::noinline]] void lose(const char* cause) {
    for (const waiting_send& each : waiting_) each.item->lose(cause);
    waiting_.clear();
    early_.clear();
  }

  [[gnu::cold]] void cancel(std::uint64_t communicator) {
    waiting_.erase_if([&](const waiting_send& each) { return each.item->label.communicator == communicator; });
    decline_early([&](const clearance& cts) { return cts.label.communicator == communicator; });
    numbers_.forget(communicator);
  }

 private:
  using type = packet_header::type;

  static constexpr std::size_t max_early = 1 << 20;

  struct waiting_send {
    transport::transfer* item = nullptr;
    std::uint32_t number = 0;
    int ticks = 0;
    bool has_sent_rts = false;
  };

  // What a CTS says.
  struct clearance {
    transport::envelope label;
    std::uint32_t number = 0;
    bulk_target target{};
  };

  void send_eagerly(transport::transfer& item, std::uint32_t number) {
    credits_ -= limits_.credits_for(item.label.bytes);
    packet_header header{.label = item.label, .number = number, .kind = type::eager};
    std::span<const std::byte> rest{item.data, item.label.bytes};
    for (const std::size_t most = link_.max_payload_bytes(); rest.size() > most; rest = rest.subspan(most)) {
      link_.send(header, rest.first(most));
      header.kind = type::continuation;
    }
    link_.send(header, rest, &item);
  }

  [[gnu::noinline]] void send_rts(waiting_send& which) {
    which.has_sent_rts = true;
    link_.send({.label = which.item->label, .number = which.number, .kind = type::rts});
  }

  // Returns false if no send is waiting for that CTS. If their envelopes differ, an RTS shows the receiver this one's.
  bool answer(const clearance& cts) {
    auto* const found = waiting_.find(match_key::of(cts.label, cts.number));
    if (found == nullptr) return false;
    if (found->item->label == cts.label) {
      transport::transfer& item = *found->item;
      waiting_.erase(*found);
      bulk_.post_send(item, cts.target);
    } else {
      if (!found->has_sent_rts) send_rts(*found);
      decline(cts);
    }
    return true;
  }

  [[gnu::noinline]] void answer_early_cts(const transport::envelope& label, std::uint32_t number) {
    auto* const found = early_.find(match_key::of(label, number));
    if (found == nullptr) return;
    const clearance cts = static_cast<const clearance&>(*found);
    early_.erase(*found);
    if (!answer(cts)) decline(cts);
  }

  // Tells the receiver that no fragment will come, so that it can take its receives back.
  void decline(const clearance& cts) { link_.send({.number = cts.target.transfer_id, .kind = type::cancelled}); }

  void decline_early(auto is_meant) {
    for (const clearance& cts : early_)
      if (is_meant(cts)) decline(cts);
    early_.erase_if(is_meant);
  }

  packet_link& link_;
  bulk_pool& bulk_;
  const fabric_limits& limits_;
  std::uint32_t credits_ = fabric_limits::credits_per_peer;
  std::uint32_t p2p_count_ = 0;  // numbers the messages that belong to no collective
  message_numbers numbers_;
  match_queue<waiting_send> waiting_;  // for their CTS
  match_queue<clearance> early_;       // those whose sends have not been posted yet
};

}  // namespace rondo::detail
