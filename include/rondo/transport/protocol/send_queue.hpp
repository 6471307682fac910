// The sending side of the protocol for one peer. It chooses between eager and rendezvous, and keeps the credit
// accounts. Payloads are written directly from the user's buffers, with several frames in one gathering write.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <rondo/transport/match_queue.hpp>
#include <rondo/transport/protocol/byte_stream.hpp>
#include <rondo/transport/protocol/frame.hpp>
#include <rondo/util/fifo.hpp>
#include <rondo/wire/codec.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail {

class send_queue {
 public:
  explicit send_queue(credit allowance) : allowance_{allowance}, credit_{allowance} {}

  // The protocol is chosen only in `push`, by when more credit may have come back.
  void send(transport::transfer& item) { unframed_.push_back(&item); }

  // Takes back credit that the peer has returned.
  void add_credit(credit returned) {
    if (returned.bytes > allowance_.bytes - credit_.bytes || returned.messages > allowance_.messages - credit_.messages)
      wire::reader::malformed();
    credit_ += returned;
  }

  void queue_cts(std::uint32_t rts_id) { queue({.kind = frame::type::cts, .rts_id = rts_id}); }

  // Notes that an eager message from the peer has been consumed. The next frame carries its credit back.
  void return_credit(std::uint64_t bytes) { credit_to_return_ += {static_cast<std::uint32_t>(bytes), 1}; }

  // Starts sending the payload that the peer has cleared.
  void on_cts(const frame& header) {
    auto* const found = awaiting_cts_.find({.number = header.rts_id});
    if (found == nullptr) return;  // the send has been cancelled
    transport::transfer& item = *found->item;
    awaiting_cts_.erase(*found);
    queue_fragment(header.rts_id, item, 0);
  }

  [[nodiscard]] bool wants_to_write() const {
    return !unframed_.empty() || !framed_.empty() || !lent_.empty() || should_return_credit();
  }
  [[nodiscard]] bool awaits_cts() const { return !awaiting_cts_.empty(); }

  // Whether to read before the next `push`. Credit that has come back may save a rendezvous. Before a long message,
  // reading also clears a credit frame out of the socket; `peer_is_sending` says why unread input matters.
  [[nodiscard]] bool should_read_credit() const {
    constexpr std::uint64_t long_message = 8 << 10;
    credit left = credit_;
    return !std::ranges::all_of(unframed_, [&](const transport::transfer* t) {
      return left.spend(t->label.bytes) && (t->label.bytes < long_message || !is_half_of_allowance(spent()));
    });
  }

  // Writes as much as the stream takes. Returns zero if nothing happened, or nullopt if the stream has ended.
  os::io_result push(byte_stream& link) {
    frame_messages();
    if (!link.borrows) return write_frames(link);
    const os::io_result flushed = link.resume_writing();
    const os::io_result sent = flushed ? write_frames(link) : flushed;
    bool moved = flushed.value_or(0) != 0;
    std::size_t released = 0;
    for (const std::span lent = lent_.items(); released < lent.size() && link.release(lent[released].end, moved);
         ++released)
      lent[released].item->state = transport::transfer::status::done;
    lent_.pop(released);
    if (moved && !lent_.empty()) ++lent_.items().front().item->steps;
    return sent == 0 && (moved || released != 0) ? 1 : sent;
  }

  // Counts as progress of every pending send. They all wait behind the bytes that are moving.
  void note_progress() {
    for_each_send([](transport::transfer& item) { ++item.steps; });
  }

  // Fails all pending transfers, because the stream has ended.
  void lose(const char* cause = nullptr) {
    for_each_send([&](transport::transfer& item) { item.lose(cause); });
    lent_.clear();
    unframed_.clear();
    framed_.clear();
    awaiting_cts_.clear();
    written_ = 0;
    credit_to_return_ = {};
  }

  // Drops a communicator's sends. Other communicators go on using the stream, so a half-written frame is finished from
  // a copy. An unwritten frame becomes a credit frame, so that the credit which it carries is not lost.
  [[gnu::cold]] void cancel(std::uint64_t communicator, byte_stream* link = nullptr) {
    const auto is_cancelled = [&](const transport::transfer* t) {
      return t != nullptr && t->label.communicator == communicator;
    };
    const bool had_lent = lent_.erase_if([&](const lent_send& each) { return is_cancelled(each.item); }) != 0;
    if (link != nullptr && link->borrows &&
        (had_lent || std::ranges::any_of(framed_.items(), is_cancelled, &entry::item)))
      link->copy_borrowed();
    std::erase_if(unframed_, is_cancelled);
    awaiting_cts_.erase_if([&](const posted_transfer& each) { return is_cancelled(each.item); });
    for (entry& e : framed_.items()) {
      if (!is_cancelled(e.item)) continue;
      if (&e == framed_.items().data() && written_ != 0) {
        cancelled_payload_.assign(e.data, e.data + e.header.payload_bytes());
        e = {e.header, nullptr, cancelled_payload_.data()};
      } else {
        if (e.header.kind == frame::type::eager) credit_ += {static_cast<std::uint32_t>(e.header.label.bytes), 1};
        e = {{.returned = e.header.returned}};
      }
    }
  }

  // True while a frame from the peer is partly received. A frame that would only return bytes of credit then waits. The
  // peer may have exited, and its kernel goes on sending its data only while no input reaches that TCP socket or lies
  // unread in it.
  bool peer_is_sending = false;

  // The envelope of the last frame, if that was an eager point-to-point message. It is reported if the peer leaves
  // without reading it.
  std::optional<transport::envelope> last_message;

 private:
  static constexpr std::size_t frames_per_write = 16;

  struct entry {
    frame header;
    transport::transfer* item = nullptr;  // the transfer that writing this frame advances, if any
    std::byte* data = nullptr;            // the frame's payload
  };

  // A send that has been written, and whose buffer the stream is still using.
  struct lent_send {
    transport::transfer* item;
    std::uint64_t end;  // its position in the stream
  };

  [[nodiscard]] credit spent() const {
    return {allowance_.bytes - credit_.bytes, allowance_.messages - credit_.messages};
  }

  [[nodiscard]] bool is_half_of_allowance(credit amount) const {
    return amount.bytes >= allowance_.bytes / 2 || amount.messages >= allowance_.messages / 2;
  }

  // Whether enough credit is due to be worth a frame of its own.
  [[nodiscard]] bool should_return_credit() const {
    return is_half_of_allowance({peer_is_sending ? 0 : credit_to_return_.bytes, credit_to_return_.messages});
  }

  void queue(frame header, transport::transfer* item = nullptr, std::size_t offset = 0) {
    header.returned = std::exchange(credit_to_return_, {});
    last_message.reset();
    framed_.push({header, item, item != nullptr ? item->data + offset : nullptr});
  }

  void queue_fragment(std::uint32_t rts_id, transport::transfer& item, std::size_t offset) {
    frame header{.label = item.label, .kind = frame::type::payload, .rts_id = rts_id};
    header.label.bytes = std::min(item.label.bytes - offset, frame::max_fragment_bytes);
    queue(header, &item, offset);
  }

  // Turns each new send into an eager frame or an RTS.
  void frame_messages() {
    for (transport::transfer* const item : unframed_) {
      if (credit_.spend(item->label.bytes)) {
        queue({.label = item->label, .kind = frame::type::eager}, item);
        if ((item->label.tag & p2p_tag_bit) != 0) last_message = item->label;
      } else {
        ++last_rts_id_;
        awaiting_cts_.push({.number = last_rts_id_}, {item});
        queue({.label = item->label, .kind = frame::type::rts, .rts_id = last_rts_id_});
      }
    }
    unframed_.clear();
    if (should_return_credit()) queue({});
  }

  void for_each_send(auto action) {
    for (transport::transfer* const item : unframed_) action(*item);
    for (const entry& e : framed_.items())
      if (e.item != nullptr) action(*e.item);
    for (const posted_transfer& each : awaiting_cts_) action(*each.item);
    for (const lent_send& each : lent_.items()) action(*each.item);
  }

  os::io_result write_frames(byte_stream& link) {
    if (framed_.empty()) return 0;
    std::array<iovec, 2 * frames_per_write> buffers;
    std::size_t used = 0;
    std::size_t skip = written_;
    const auto add = [&](void* data, std::size_t bytes) {
      if (skip < bytes) {
        buffers[used] = {static_cast<std::byte*>(data) + skip, bytes - skip};
        ++used;
      }
      skip -= std::min(skip, bytes);
    };
    for (entry& e : framed_.items().first(std::min(framed_.items().size(), frames_per_write))) {
      add(&e.header, sizeof e.header);
      add(e.data, e.header.payload_bytes());
    }
    const os::io_result sent = link.write({buffers.data(), used});
    if (sent) retire(*sent, link.borrows);
    return sent;
  }

  // Removes the frames that a write has finished. A message's next fragment is queued only now, behind all other
  // frames, which lets them pass it.
  void retire(std::size_t bytes, bool borrowed) {
    written_ += bytes;
    if (transport::transfer* const first = framed_.items().front().item; first != nullptr && bytes != 0) ++first->steps;
    std::size_t ended = 0;
    for (; ended < framed_.items().size(); ++ended) {
      const auto [header, item, data] = framed_.items()[ended];
      if (written_ < sizeof(frame) + header.payload_bytes()) break;
      written_ -= sizeof(frame) + header.payload_bytes();
      retired_ += sizeof(frame) + header.payload_bytes();
      if (item == nullptr) continue;
      const std::size_t sent = static_cast<std::size_t>(data - item->data) + header.payload_bytes();
      if (sent < item->label.bytes) {
        queue_fragment(header.rts_id, *item, sent);
      } else if (borrowed) {
        lent_.push({item, retired_});
      } else {
        item->state = transport::transfer::status::done;
      }
    }
    framed_.pop(ended);
  }

  credit allowance_;
  credit credit_;  // what this rank may still send eagerly
  credit credit_to_return_;
  std::vector<transport::transfer*> unframed_;  // sends whose protocol is not yet chosen
  fifo<entry> framed_;                          // frames to write, in order
  match_queue<posted_transfer> awaiting_cts_;   // by the number of their RTS
  fifo<lent_send> lent_;
  std::uint64_t retired_ = 0;  // bytes of all earlier frames
  std::size_t written_ = 0;    // bytes of the first frame in framed_
  std::uint32_t last_rts_id_ = 0;
  std::vector<std::byte> cancelled_payload_;
};

}  // namespace rondo::detail
