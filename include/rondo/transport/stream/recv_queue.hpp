// The receiving half of a stream: it matches messages with receives, whichever comes first.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <rondo/transport/stream/frame_parser.hpp>
#include <rondo/transport/stream/send_queue.hpp>
#include <vector>

namespace rondo::detail {

class inbox {
 public:
  inbox(credit allowance, outbox& replies, freight* heavy = nullptr, int peer = 0)
      : heavy_{heavy}, peer_{peer}, allowance_{allowance}, room_{allowance}, replies_{replies} {}

  void receive(transport::transfer& item) {
    const auto found =
        std::ranges::find_if(early_, [&](const arrival& a) { return a.head.label.same_queue(item.label); });
    if (found == early_.end()) return posted_.push_back(&item);
    if (!accept(found->head, item)) return;
    if (found->head.kind == frame::type::eager) {
      const bool still_coming = filling_early() && &*found == &early_.back();
      const std::size_t here = item.label.bytes - (still_coming ? bytes_.missing() : 0);
      if (here != 0) std::memcpy(item.data, found->data.get(), here);
      room_ += {static_cast<std::uint32_t>(item.label.bytes), 1};
      if (still_coming) {
        bytes_.expect(item.data + here, bytes_.missing(), &item);
      } else {
        item.state = transport::transfer::status::done;
      }
    }
    early_.erase(found);
  }

  [[nodiscard]] bool expecting() const { return !posted_.empty() || !granted_.empty() || bytes_.filling() != nullptr; }

  [[nodiscard]] bool in_mid_frame() const { return bytes_.in_mid_frame(); }

  os::io_result pull(pipe& line) {
    return bytes_.pull(line, [this](const frame& head) { return open(head); });
  }
  void feed(std::span<const std::byte> bytes) {
    bytes_.feed(bytes, [this](const frame& head) { return open(head); });
  }

  [[gnu::cold]] void lose(const char* cause = nullptr) {
    for (transport::transfer* const item : posted_) item->lose(cause);
    for (const grant& g : granted_) g.item->lose(cause);
    if (bytes_.filling() != nullptr) bytes_.filling()->lose(cause);
    if (filling_early()) early_.pop_back();
    posted_.clear();
    granted_.clear();
    bytes_.discard_rest();
  }

  [[gnu::cold]] void cancel(std::uint64_t communicator) {
    const auto theirs = [&](const transport::envelope& label) { return label.communicator == communicator; };
    if (bytes_.stores() && arriving_for_ == communicator) bytes_.discard_rest();
    std::erase_if(posted_, [&](const transport::transfer* t) { return theirs(t->label); });
    std::erase_if(granted_, [&](const grant& g) { return theirs(g.item->label); });
    for (const arrival& a : early_) {
      if (!theirs(a.head.label) || a.head.kind != frame::type::eager) continue;
      room_ += {static_cast<std::uint32_t>(a.head.label.bytes), 1};
      replies_.owe(a.head.label.bytes);
      if ((a.head.label.tag & p2p_tag_bit) != 0 && unreceived.size() < max_unreceived_warnings)
        unreceived.push_back(a.head.label);
    }
    std::erase_if(early_, [&](const arrival& a) { return theirs(a.head.label); });
  }

  // What comes for a communicator after it has ended here would keep its sender's credit for good.
  [[gnu::cold]] void discard(std::span<const std::uint64_t> ended) {
    if (!early_.empty())
      for (const std::uint64_t communicator : ended) cancel(communicator);
  }

  std::vector<transport::envelope> unreceived;  // the user's messages that have been thrown away

 private:
  static constexpr std::size_t most_offers = 1 << 20;  // 64 communicators, each with all the sends that it may have

  struct arrival {
    frame head;
    std::unique_ptr<std::byte[]> data;  // NOLINT(*-avoid-c-arrays): left uninitialised
  };

  // The payload under way is the last early arrival's.
  [[nodiscard]] bool filling_early() const { return bytes_.stores() && bytes_.filling() == nullptr; }

  // Each of these returns whether a receive has ended.
  bool open(const frame& head) {
    replies_.earn(head.returned);
    arriving_for_ = head.label.communicator;
    switch (head.kind) {
      case frame::type::credit: return false;
      case frame::type::grant: replies_.granted(head); return true;
      case frame::type::receipt:
      case frame::type::halt:
      case frame::type::halted:
        if (heavy_ == nullptr) break;
        heavy_->hear(peer_, head);
        return true;
      case frame::type::payload: return open_payload(head);
      case frame::type::eager:
      case frame::type::offer: return open_message(head);
    }
    wire::reader::malformed();
  }

  bool open_message(const frame& head) {
    const bool eager = head.kind == frame::type::eager;
    if (eager && head.label.bytes > allowance_.bytes) wire::reader::malformed();
    const auto found =
        std::ranges::find_if(posted_, [&](const transport::transfer* t) { return t->label.same_queue(head.label); });
    const bool awaited = found != posted_.end();
    if (awaited) {
      transport::transfer& item = **found;
      posted_.erase(found);
      if (accept(head, item)) return !eager || bytes_.expect(item.data, head.label.bytes, &item);
    }
    if (eager ? !room_.spend(head.label.bytes) : early_.size() > most_offers) wire::reader::malformed();
    // NOLINTNEXTLINE(*-avoid-c-arrays)
    early_.push_back({head, std::make_unique_for_overwrite<std::byte[]>(head.payload_bytes())});
    bytes_.expect(early_.back().data.get(), head.payload_bytes(), nullptr);
    return awaited;
  }

  bool open_payload(const frame& head) {
    if (head.label.bytes > frame::longest_fragment) wire::reader::malformed();
    const auto found = std::ranges::find(granted_, head.offer, &grant::offer);
    if (found == granted_.end()) return bytes_.expect(nullptr, head.label.bytes, nullptr);  // cancelled
    transport::transfer& item = *found->item;
    if (!head.label.same_queue(item.label) || head.label.bytes > item.label.bytes - found->received)
      wire::reader::malformed();
    std::byte* const target = item.data + found->received;
    found->received += head.label.bytes;
    const bool last = found->received == item.label.bytes;
    if (last) granted_.erase(found);
    return bytes_.expect(target, head.label.bytes, &item, last);
  }

  // Matches a message with its receive. False if that is refused.
  bool accept(const frame& head, transport::transfer& item) {
    if (head.label != item.label) {
      item.label = head.label;
      item.state = transport::transfer::status::refused;
      return false;
    }
    if (head.kind == frame::type::eager) {
      replies_.owe(head.label.bytes);
    } else if (freight::takes(heavy_, item)) {
      replies_.grant(head.offer, heavy_->collect(item, head.offer));
    } else {
      granted_.push_back({head.offer, &item});
      replies_.grant(head.offer);
    }
    return true;
  }

  struct grant {
    std::uint32_t offer;
    transport::transfer* item;
    std::size_t received = 0;
  };

  freight* heavy_;
  int peer_;
  credit allowance_;
  credit room_;  // for early arrivals
  outbox& replies_;
  std::vector<transport::transfer*> posted_;
  std::vector<grant> granted_;
  std::vector<arrival> early_;

  std::uint64_t arriving_for_ = 0;  // the communicator of the payload under way
  intake bytes_;
};

}  // namespace rondo::detail
