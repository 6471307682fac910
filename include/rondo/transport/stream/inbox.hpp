// The receiving half of a stream. One read takes a small message with its frame; a large one goes straight to its
// buffer.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <rondo/transport/stream/outbox.hpp>
#include <utility>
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
      const bool still_coming = filling_early_ && &*found == &early_.back();
      const std::size_t here = item.label.bytes - (still_coming ? missing_ : 0);
      if (here != 0) std::memcpy(item.data, found->data.get(), here);
      room_ += {static_cast<std::uint32_t>(item.label.bytes), 1};
      if (still_coming) {
        expect(item.data + here, missing_, &item);
      } else {
        item.state = transport::transfer::status::done;
      }
    }
    early_.erase(found);
  }

  [[nodiscard]] bool expecting() const { return !posted_.empty() || !granted_.empty() || filling_ != nullptr; }

  // Stops after the first receive that ends, so that its owner can post the next before that message is read.
  // Nothing, with errno set, if the pipe has ended and nothing more can be had from it.
  os::moved pull(pipe& line) {
    std::size_t moved = 0;
    for (bool ended_one = false; !ended_one;) {
      const std::size_t buffered = last_ - first_;
      if (missing_ == 0 && buffered >= sizeof(frame)) {
        frame head;
        std::memcpy(&head, &buffer_[first_], sizeof head);
        first_ += sizeof head;
        moved += sizeof head;
        ended_one = open(head);
      } else if (missing_ != 0 && buffered != 0) {
        const std::size_t bytes = std::min(missing_, buffered);
        if (target_ != nullptr) std::memcpy(target_, &buffer_[first_], bytes);
        first_ += bytes;
        moved += bytes;
        ended_one = fill(bytes);
      } else {
        const os::moved got = read(line, ended_one);
        if (!got || *got == 0) return moved != 0 ? moved : got;
        moved += *got;
      }
    }
    return moved;
  }

  // For a pipe that is handed its bytes, and is never pulled from.
  void feed(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      const std::size_t some = std::min(bytes.size(), missing_ != 0 ? missing_ : sizeof(frame) - last_);
      frame head;
      if (missing_ != 0) {
        if (target_ != nullptr) std::memcpy(target_, bytes.data(), some);
        fill(some);
      } else if (some == sizeof head) {
        std::memcpy(&head, bytes.data(), sizeof head);
        open(head);
      } else {
        std::memcpy(&buffer_[last_], bytes.data(), some);
        std::memcpy(&head, buffer_.data(), sizeof head);
        last_ = (last_ + some) % sizeof head;
        if (last_ == 0) open(head);
      }
      bytes = bytes.subspan(some);
    }
  }

  [[gnu::cold]] void lose(const char* cause = nullptr) {
    for (transport::transfer* const item : posted_) item->lose(cause);
    for (const grant& g : granted_) g.item->lose(cause);
    if (filling_ != nullptr) filling_->lose(cause);
    if (filling_early_) early_.pop_back();
    posted_.clear();
    granted_.clear();
    expect(nullptr, missing_, nullptr);
  }

  [[gnu::cold]] void cancel(std::uint64_t communicator) {
    const auto theirs = [&](const transport::envelope& label) { return label.communicator == communicator; };
    if (missing_ != 0 && target_ != nullptr && arriving_for_ == communicator) expect(nullptr, missing_, nullptr);
    std::erase_if(posted_, [&](const transport::transfer* t) { return theirs(t->label); });
    std::erase_if(granted_, [&](const grant& g) { return theirs(g.item->label); });
    for (const arrival& a : early_) {
      if (!theirs(a.head.label) || a.head.kind != frame::type::eager) continue;
      room_ += {static_cast<std::uint32_t>(a.head.label.bytes), 1};
      replies_.owe(a.head.label.bytes);
    }
    std::erase_if(early_, [&](const arrival& a) { return theirs(a.head.label); });
  }

  // What comes for a communicator after it has ended here would keep its sender's credit for good.
  [[gnu::cold]] void discard(std::span<const std::uint64_t> ended) {
    if (!early_.empty())
      for (const std::uint64_t communicator : ended) cancel(communicator);
  }

 private:
  static constexpr std::size_t most_offers = 1 << 20;  // 64 communicators, each with all the sends that it may have

  struct arrival {
    frame head;
    std::unique_ptr<std::byte[]> data;  // NOLINT(*-avoid-c-arrays): left uninitialised
  };

  os::moved read(pipe& line, bool& ended_one) {
    std::memmove(buffer_.data(), buffer_.data() + first_, last_ - first_);
    last_ -= std::exchange(first_, 0);
    // Behind a payload, take only the next frame: its own payload may well go straight to a buffer too.
    const std::size_t direct = target_ != nullptr ? missing_ : 0;
    std::array<iovec, 2> pieces{
        {{target_, direct}, {&buffer_[last_], direct != 0 ? sizeof(frame) : buffer_.size() - last_}}};
    const os::moved got = line.read(std::span{pieces}.subspan(direct != 0 ? 0 : 1));
    const std::size_t bytes = got.value_or(0);
    last_ += bytes - std::min(bytes, direct);
    if (direct != 0) ended_one = fill(std::min(bytes, direct));
    return got;
  }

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
      if (accept(head, item)) return !eager || expect(item.data, head.label.bytes, &item);
    }
    if (eager ? !room_.spend(head.label.bytes) : early_.size() > most_offers) wire::reader::malformed();
    // NOLINTNEXTLINE(*-avoid-c-arrays)
    early_.push_back({head, std::make_unique_for_overwrite<std::byte[]>(head.payload_bytes())});
    expect(early_.back().data.get(), head.payload_bytes(), nullptr);
    filling_early_ = missing_ != 0;
    return awaited;
  }

  bool open_payload(const frame& head) {
    if (head.label.bytes > frame::longest_fragment) wire::reader::malformed();
    const auto found = std::ranges::find(granted_, head.offer, &grant::offer);
    if (found == granted_.end()) return expect(nullptr, head.label.bytes, nullptr);  // cancelled
    transport::transfer& item = *found->item;
    if (!head.label.same_queue(item.label) || head.label.bytes > item.label.bytes - found->received)
      wire::reader::malformed();
    std::byte* const target = item.data + found->received;
    found->received += head.label.bytes;
    const bool last = found->received == item.label.bytes;
    if (last) granted_.erase(found);
    return expect(target, head.label.bytes, &item, last);
  }

  bool expect(std::byte* target, std::size_t bytes, transport::transfer* item, bool last = true) {
    ends_receive_ = last;
    target_ = target;
    missing_ = bytes;
    filling_ = item;
    filling_early_ = false;
    return fill(0);
  }

  bool fill(std::size_t bytes) {
    if (target_ != nullptr) target_ += bytes;
    missing_ -= bytes;
    filling_early_ &= missing_ != 0;
    if (filling_ == nullptr) return false;
    ++filling_->steps;
    if (missing_ != 0) return false;
    transport::transfer* const item = std::exchange(filling_, nullptr);
    if (ends_receive_) item->state = transport::transfer::status::done;
    return ends_receive_;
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

  // The payload under way. With no target it is discarded.
  std::byte* target_ = nullptr;
  std::size_t missing_ = 0;
  std::uint64_t arriving_for_ = 0;          // which communicator
  transport::transfer* filling_ = nullptr;  // the receive that it is for
  bool ends_receive_ = false;
  bool filling_early_ = false;  // it is the last early arrival's

  std::array<std::byte, (8 << 10) + (2 * sizeof(frame))> buffer_{};
  std::size_t first_ = 0, last_ = 0;
};

}  // namespace rondo::detail
