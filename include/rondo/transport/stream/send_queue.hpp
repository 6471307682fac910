// The sending half of a stream. Payloads go straight from the user's buffer, several frames to a write.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <rondo/transport/stream/frame.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class outbox {
 public:
  explicit outbox(credit allowance, freight* heavy = nullptr)
      : heavy_{heavy}, allowance_{allowance}, credit_{allowance} {}

  void send(transport::transfer& item) { unframed_.push_back(&item); }
  void earn(credit returned) {
    if (returned.bytes > allowance_.bytes - credit_.bytes || returned.messages > allowance_.messages - credit_.messages)
      wire::reader::malformed();
    credit_ += returned;
  }

  void grant(std::uint32_t offer, berth at = {}) {
    queue({.label = {.call = at.dock, .signature = at.ticket}, .kind = frame::type::grant, .offer = offer});
  }

  // The receive is done only once this is written, or its sender would be left waiting.
  void acknowledge(std::uint32_t offer, transport::transfer& item) {
    queue({.kind = frame::type::receipt, .offer = offer}, &item, item.label.bytes);
  }

  // The peer's eager message has been taken.
  void owe(std::uint64_t bytes) { owed_ += {static_cast<std::uint32_t>(bytes), 1}; }

  void halt(std::uint32_t offer) { queue({.kind = frame::type::halt, .offer = offer}); }
  void halted(std::uint32_t offer, std::uint64_t fragments) {
    queue({.label = {.signature = fragments}, .kind = frame::type::halted, .offer = offer});
  }

  void granted(const frame& head) {
    const std::uint32_t offer = head.offer;
    const auto found = std::ranges::find(offered_, offer, [](const entry& e) { return e.head.offer; });
    if (found == offered_.end()) return heavy_ != nullptr ? halted(offer, 0) : void();  // cancelled
    transport::transfer& item = *found->item;
    offered_.erase(found);
    freight::takes(heavy_, item) ? heavy_->ship(item, offer, {head.label.call, head.label.signature})
                                 : queue_fragment(offer, item, 0);
  }

  [[nodiscard]] bool wants_to_write() const { return !unframed_.empty() || !framed_.empty() || owes_much(); }
  [[nodiscard]] bool awaits_grant() const { return !offered_.empty(); }

  // Reading first may save an offer. Before a long message it also clears a credit frame that may have come.
  [[nodiscard]] bool should_read_credit() const {
    constexpr std::uint64_t long_message = 8 << 10;
    credit left = credit_;
    return !std::ranges::all_of(unframed_, [&](const transport::transfer* t) {
      return left.spend(t->label.bytes) && (t->label.bytes < long_message || !is_much(spent()));
    });
  }

  // Nothing, with errno set, if a message can no longer be sent.
  os::io_result push(pipe& line) {
    frame_messages();
    if (framed_.empty()) return 0;
    std::array<iovec, 2 * frames_per_write> pieces;
    std::size_t used = 0;
    std::size_t skip = written_;
    const auto add = [&](void* data, std::size_t bytes) {
      if (skip < bytes) pieces[used++] = {static_cast<std::byte*>(data) + skip, bytes - skip};
      skip -= std::min(skip, bytes);
    };
    for (entry& e : std::span{framed_}.first(std::min(framed_.size(), frames_per_write))) {
      add(&e.head, sizeof e.head);
      add(e.data, e.head.payload_bytes());
    }
    const os::io_result sent = line.write({pieces.data(), used});
    if (sent) retire(*sent);
    return sent;
  }

  [[gnu::cold]] void lose(const char* cause = nullptr) {
    for (transport::transfer* const item : unframed_) item->lose(cause);
    for (const std::vector<entry>* list : {&framed_, &offered_})
      for (const entry& e : *list)
        if (e.item != nullptr) e.item->lose(cause);
    unframed_.clear();
    framed_.clear();
    offered_.clear();
    written_ = 0;
    owed_ = {};
  }

  // The pipe goes on serving other communicators, so a frame that is half written is finished from a copy.
  [[gnu::cold]] void cancel(std::uint64_t communicator) {
    const auto theirs = [&](const transport::transfer* t) {
      return t != nullptr && t->label.communicator == communicator;
    };
    std::erase_if(unframed_, theirs);
    std::erase_if(offered_, [&](const entry& e) { return theirs(e.item); });
    for (entry& e : framed_) {
      if (!theirs(e.item)) continue;
      if (&e == framed_.data() && written_ != 0) {
        orphan_.assign(e.data, e.data + e.head.payload_bytes());
        e = {e.head, nullptr, orphan_.data()};
      } else {
        if (e.head.kind == frame::type::eager) credit_ += {static_cast<std::uint32_t>(e.head.label.bytes), 1};
        e = {{.returned = e.head.returned}};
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
    frame head;
    transport::transfer* item = nullptr;
    std::byte* data = nullptr;
  };

  [[nodiscard]] credit spent() const {
    return {allowance_.bytes - credit_.bytes, allowance_.messages - credit_.messages};
  }

  [[nodiscard]] bool is_much(credit some) const {
    return some.bytes >= allowance_.bytes / 2 || some.messages >= allowance_.messages / 2;
  }

  [[nodiscard]] bool owes_much() const { return is_much({peer_is_sending ? 0 : owed_.bytes, owed_.messages}); }

  void queue(frame head, transport::transfer* item = nullptr, std::size_t offset = 0) {
    head.returned = std::exchange(owed_, {});
    last_message.reset();
    framed_.push_back({head, item, item != nullptr ? item->data + offset : nullptr});
  }

  void queue_fragment(std::uint32_t offer, transport::transfer& item, std::size_t offset) {
    frame head{.label = item.label, .kind = frame::type::payload, .offer = offer};
    head.label.bytes = std::min(item.label.bytes - offset, frame::longest_fragment);
    queue(head, &item, offset);
  }

  void frame_messages() {
    for (transport::transfer* const item : unframed_) {
      if (!freight::takes(heavy_, *item) && credit_.spend(item->label.bytes)) {
        queue({.label = item->label, .kind = frame::type::eager}, item);
        if ((item->label.tag & p2p_tag_bit) != 0) last_message = item->label;
      } else {
        offered_.push_back({{.label = item->label, .kind = frame::type::offer, .offer = ++offers_}, item});
        queue(offered_.back().head);
      }
    }
    unframed_.clear();
    if (owes_much()) queue({});
  }

  void retire(std::size_t bytes) {
    written_ += bytes;
    if (transport::transfer* const first = framed_.front().item; first != nullptr && bytes != 0) ++first->steps;
    std::size_t ended = 0;
    for (; ended < framed_.size() && written_ >= sizeof(frame) + framed_[ended].head.payload_bytes(); ++ended) {
      const auto [head, item, data] = framed_[ended];
      written_ -= sizeof(frame) + head.payload_bytes();
      if (item == nullptr) continue;
      const std::size_t sent = static_cast<std::size_t>(data - item->data) + head.payload_bytes();
      if (sent < item->label.bytes) {
        queue_fragment(head.offer, *item, sent);
      } else {
        item->state = transport::transfer::status::done;
      }
    }
    framed_.erase(framed_.begin(), framed_.begin() + static_cast<std::ptrdiff_t>(ended));
  }

  freight* heavy_;
  credit allowance_, credit_, owed_;
  std::vector<transport::transfer*> unframed_;
  std::vector<entry> framed_, offered_;
  std::size_t written_ = 0;  // of the first in framed_
  std::uint32_t offers_ = 0;
  std::vector<std::byte> orphan_;
};

}  // namespace rondo::detail
