// The sending half of a stream. Payloads go straight from the user's buffer, several frames to a write.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <rondo/transport/stream/frame.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class send_queue {
 public:
  explicit send_queue(credit allowance, bulk_path* bulk = nullptr)
      : bulk_{bulk}, allowance_{allowance}, credit_{allowance} {}

  void send(transport::transfer& item) { unframed_.push_back(&item); }
  void add_credit(credit returned) {
    if (returned.bytes > allowance_.bytes - credit_.bytes || returned.messages > allowance_.messages - credit_.messages)
      wire::reader::malformed();
    credit_ += returned;
  }

  void queue_cts(std::uint32_t rts_id, bulk_target target = {}) {
    queue({.label = {.call = target.endpoint_id, .signature = target.first_tag},
           .kind = frame::type::cts,
           .rts_id = rts_id});
  }

  // The receive is done only once this is written, or its sender would be left waiting.
  void queue_fin(std::uint32_t rts_id, transport::transfer& item) {
    queue({.kind = frame::type::fin, .rts_id = rts_id}, &item, item.label.bytes);
  }

  // The peer's eager message has been taken.
  void return_credit(std::uint64_t bytes) { credit_to_return_ += {static_cast<std::uint32_t>(bytes), 1}; }

  void queue_cancel(std::uint32_t rts_id) { queue({.kind = frame::type::cancel, .rts_id = rts_id}); }
  void queue_cancelled(std::uint32_t rts_id, std::uint64_t fragments) {
    queue({.label = {.signature = fragments}, .kind = frame::type::cancelled, .rts_id = rts_id});
  }

  void on_cts(const frame& header) {
    const std::uint32_t rts_id = header.rts_id;
    const auto found = std::ranges::find(awaiting_cts_, rts_id, [](const entry& e) { return e.header.rts_id; });
    if (found == awaiting_cts_.end()) return bulk_ != nullptr ? queue_cancelled(rts_id, 0) : void();  // cancelled
    transport::transfer& item = *found->item;
    awaiting_cts_.erase(found);
    bulk_path::carries(bulk_, item) ? bulk_->post_send(item, rts_id, {header.label.call, header.label.signature})
                                    : queue_fragment(rts_id, item, 0);
  }

  [[nodiscard]] bool wants_to_write() const { return !unframed_.empty() || !framed_.empty() || should_return_credit(); }
  [[nodiscard]] bool awaits_cts() const { return !awaiting_cts_.empty(); }

  // Reading first may save an offer. Before a long message it also clears a credit frame that may have come.
  [[nodiscard]] bool should_read_credit() const {
    constexpr std::uint64_t long_message = 8 << 10;
    credit left = credit_;
    return !std::ranges::all_of(unframed_, [&](const transport::transfer* t) {
      return left.spend(t->label.bytes) && (t->label.bytes < long_message || !is_half_of_allowance(spent()));
    });
  }

  // Nothing, with errno set, if a message can no longer be sent.
  os::io_result push(byte_stream& link) {
    frame_messages();
    if (framed_.empty()) return 0;
    std::array<iovec, 2 * frames_per_write> buffers;
    std::size_t used = 0;
    std::size_t skip = written_;
    const auto add = [&](void* data, std::size_t bytes) {
      if (skip < bytes) buffers[used++] = {static_cast<std::byte*>(data) + skip, bytes - skip};
      skip -= std::min(skip, bytes);
    };
    for (entry& e : std::span{framed_}.first(std::min(framed_.size(), frames_per_write))) {
      add(&e.header, sizeof e.header);
      add(e.data, e.header.payload_bytes());
    }
    const os::io_result sent = link.write({buffers.data(), used});
    if (sent) retire(*sent);
    return sent;
  }

  [[gnu::cold]] void lose(const char* cause = nullptr) {
    for (transport::transfer* const item : unframed_) item->lose(cause);
    for (const std::vector<entry>* list : {&framed_, &awaiting_cts_})
      for (const entry& e : *list)
        if (e.item != nullptr) e.item->lose(cause);
    unframed_.clear();
    framed_.clear();
    awaiting_cts_.clear();
    written_ = 0;
    credit_to_return_ = {};
  }

  // The pipe goes on serving other communicators, so a frame that is half written is finished from a copy.
  [[gnu::cold]] void cancel(std::uint64_t communicator) {
    const auto is_cancelled = [&](const transport::transfer* t) {
      return t != nullptr && t->label.communicator == communicator;
    };
    std::erase_if(unframed_, is_cancelled);
    std::erase_if(awaiting_cts_, [&](const entry& e) { return is_cancelled(e.item); });
    for (entry& e : framed_) {
      if (!is_cancelled(e.item)) continue;
      if (&e == framed_.data() && written_ != 0) {
        cancelled_payload_.assign(e.data, e.data + e.header.payload_bytes());
        e = {e.header, nullptr, cancelled_payload_.data()};
      } else {
        if (e.header.kind == frame::type::eager) credit_ += {static_cast<std::uint32_t>(e.header.label.bytes), 1};
        e = {{.returned = e.header.returned}};
      }
    }
  }

  // The kernel goes on sending for a peer that has exited, but only while no input reaches that socket or lies unread
  // in it. So a frame that only returns bytes of credit waits until the peer's data pauses.
  bool peer_is_sending = false;

  std::optional<transport::envelope> last_message;  // if the last frame was a user's eager message

 private:
  static constexpr std::size_t frames_per_write = 16;

  struct entry {
    frame header;
    transport::transfer* item = nullptr;
    std::byte* data = nullptr;
  };

  [[nodiscard]] credit spent() const {
    return {allowance_.bytes - credit_.bytes, allowance_.messages - credit_.messages};
  }

  [[nodiscard]] bool is_half_of_allowance(credit amount) const {
    return amount.bytes >= allowance_.bytes / 2 || amount.messages >= allowance_.messages / 2;
  }

  [[nodiscard]] bool should_return_credit() const {
    return is_half_of_allowance({peer_is_sending ? 0 : credit_to_return_.bytes, credit_to_return_.messages});
  }

  void queue(frame header, transport::transfer* item = nullptr, std::size_t offset = 0) {
    header.returned = std::exchange(credit_to_return_, {});
    last_message.reset();
    framed_.push_back({header, item, item != nullptr ? item->data + offset : nullptr});
  }

  void queue_fragment(std::uint32_t rts_id, transport::transfer& item, std::size_t offset) {
    frame header{.label = item.label, .kind = frame::type::payload, .rts_id = rts_id};
    header.label.bytes = std::min(item.label.bytes - offset, frame::max_fragment_bytes);
    queue(header, &item, offset);
  }

  void frame_messages() {
    for (transport::transfer* const item : unframed_) {
      if (!bulk_path::carries(bulk_, *item) && credit_.spend(item->label.bytes)) {
        queue({.label = item->label, .kind = frame::type::eager}, item);
        if ((item->label.tag & p2p_tag_bit) != 0) last_message = item->label;
      } else {
        awaiting_cts_.push_back({{.label = item->label, .kind = frame::type::rts, .rts_id = ++last_rts_id_}, item});
        queue(awaiting_cts_.back().header);
      }
    }
    unframed_.clear();
    if (should_return_credit()) queue({});
  }

  void retire(std::size_t bytes) {
    written_ += bytes;
    if (transport::transfer* const first = framed_.front().item; first != nullptr && bytes != 0) ++first->steps;
    std::size_t ended = 0;
    for (; ended < framed_.size() && written_ >= sizeof(frame) + framed_[ended].header.payload_bytes(); ++ended) {
      const auto [header, item, data] = framed_[ended];
      written_ -= sizeof(frame) + header.payload_bytes();
      if (item == nullptr) continue;
      const std::size_t sent = static_cast<std::size_t>(data - item->data) + header.payload_bytes();
      if (sent < item->label.bytes) {
        queue_fragment(header.rts_id, *item, sent);
      } else {
        item->state = transport::transfer::status::done;
      }
    }
    framed_.erase(framed_.begin(), framed_.begin() + static_cast<std::ptrdiff_t>(ended));
  }

  bulk_path* bulk_;
  credit allowance_, credit_, credit_to_return_;
  std::vector<transport::transfer*> unframed_;
  std::vector<entry> framed_, awaiting_cts_;
  std::size_t written_ = 0;  // of the first in framed_
  std::uint32_t last_rts_id_ = 0;
  std::vector<std::byte> cancelled_payload_;
};

}  // namespace rondo::detail
