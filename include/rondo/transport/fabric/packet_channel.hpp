// Letters: short messages between ranks, in order, through buffers of rondo's own. So none need ever be taken back.
//
// All have the same tag and say inside who sent them, since libfabric 1.17's `shm` matches no early message to a
// wildcard.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <list>
#include <rondo/transport/fabric/endpoint.hpp>
#include <rondo/wire/codec.hpp>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

struct letter {
  enum class type : std::uint8_t { stream, dock, farewell, confirmation };

  int from;
  type kind;
  std::span<const std::byte> body;
};

class mailroom {
  struct heading {
    std::uint32_t from;
    std::uint16_t number;
    letter::type kind;
    std::uint8_t unused = 0;
  };

 public:
  // A letter's buffer while it is being written and sent.
  struct tray {
    operation op;
    std::byte* data = nullptr;

    [[nodiscard]] std::byte* body() const { return data + sizeof(heading); }
  };

  mailroom(std::unique_ptr<port> door, int rank, int size, std::size_t longest)
      : rank_{static_cast<std::uint32_t>(rank)},
        longest_{longest},
        expected_(static_cast<std::size_t>(size)),
        port_{std::move(door)} {
    std::byte* next = port_->keep(skew + (slots_.size() * longest_)) + (skew / 2);
    for (tray& slot : slots_) slot.data = std::exchange(next, next + longest_), unposted_.push_back(&slot);
    post_slots();
  }

  [[nodiscard]] port& door() const { return *port_; }
  [[nodiscard]] std::size_t longest_body() const { return longest_ - sizeof(heading); }

  tray& take_tray() {
    if (spare_.empty()) return trays_.emplace_back(tray{.op = {}, .data = port_->keep(skew + longest_) + skew});
    tray& last = *spare_.back();
    spare_.pop_back();
    return last;
  }
  void put_back(tray& used) { spare_.push_back(&used); }

  // `number` counts the letters to that peer. False if the library has no room.
  bool send(port::link to, letter::type kind, std::uint16_t number, tray& from, std::size_t body_bytes) {
    const heading head{rank_, number, kind};
    std::memcpy(from.data, &head, sizeof head);
    return port_->send(to, {0, from.data, sizeof head + body_bytes}, from.op);
  }

  // Gives `open` each letter that is next from its sender. Returns whether anything moved.
  bool collect(auto open) {
    post_slots();  // only now, when the caller has nothing better to do
    const bool moved = port_->poll();
    if (std::exchange(endings_seen_, port_->endings()) == port_->endings()) return moved;
    std::erase_if(posted_, [&](tray* slot) {
      if (slot->op.state == operation::status::pending) return false;
      // A letter that failed came from a rank that has died, or its sender sees the failure too.
      if (slot->op.state == operation::status::done) sort({slot->data, slot->op.bytes}, open);
      return unposted_.push_back(slot), true;
    });
    return true;
  }

 private:
  // The kernel's copies are up to twice as slow between buffers that start at nearly the same place in a page.
  static constexpr std::size_t skew = 2048;
  static constexpr std::size_t most_early = 1 << 14;

  void post_slots() {
    while (!unposted_.empty() && port_->receive({0, unposted_.back()->data, longest_}, unposted_.back()->op)) {
      posted_.push_back(unposted_.back());
      unposted_.pop_back();
    }
  }

  // Messages are matched in order, but a short one may end before a longer one.
  void sort(std::span<const std::byte> bytes, auto open) {
    if (bytes.size() < sizeof(heading) || bytes.size() > longest_ || early_.size() > most_early)
      wire::reader::malformed();
    const auto deliver = [&](std::span<const std::byte> whole) {
      heading head{};
      std::memcpy(&head, whole.data(), sizeof head);
      if (head.from >= expected_.size()) wire::reader::malformed();
      if (head.number != expected_[head.from]) return false;
      ++expected_[head.from];
      open(letter{static_cast<int>(head.from), head.kind, whole.subspan(sizeof head)});
      return true;
    };
    if (!deliver(bytes)) {
      early_.emplace_back(bytes.begin(), bytes.end());
      return;
    }
    while (!early_.empty() && early_.remove_if(deliver) != 0) {
    }
  }

  std::uint32_t rank_;
  std::size_t longest_;
  std::vector<std::uint16_t> expected_;  // by sender
  std::list<std::vector<std::byte>> early_;
  std::array<tray, 8> slots_;
  std::deque<tray> trays_;
  std::vector<tray*> posted_, unposted_, spare_;
  std::uint64_t endings_seen_ = 0;
  std::unique_ptr<port> port_;  // last, so that it lets go of the rest first
};

}  // namespace rondo::detail
