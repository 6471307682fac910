// What one rank knows of another in its island, for sends and receives over peer memory. The payload goes from the
// sender's buffer into the receiver's peer buffer, and short control messages on the transport say when.
//
//   eager        sender: write, RTS                   receiver: copy out, CREDIT
//   rendezvous   sender: RTS     write, CHUNK ...     receiver: CTS for each free slot, copy out ...
//   spilled      sender: RTS     SPILL, and the whole payload through host memory
//
// Each sender has a ring for eager messages in the receiver's memory. What does not fit there waits for its receive.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <rondo/core/alignment.hpp>
#include <rondo/engine/gpu/messages/message.hpp>
#include <unordered_map>

namespace rondo::detail::gpu {

struct peer_control {
  // NOLINTNEXTLINE(performance-enum-size): the struct is sent as it is, so it must have no padding
  enum class type : std::uint64_t { eager_rts, rts, cts, chunk, credit, spill };

  type kind;
  std::uint64_t id;             // the sender's number for the message
  std::uint64_t offset = 0;     // in the receiver's peer buffer
  transport::envelope label{};  // of the message
};

// A message that a peer has announced.
struct arrival {
  peer_control rts;
  bool granted = false;     // its sender has been given a slot
  std::size_t chunks = 0;   // how many it has written
  bounce_buffer spilled{};  // null unless it comes through host memory, by `payload`
  transport::transfer payload{};
};

// A sender's view of its ring in one receiver's memory. Space returns in the order in which it was taken.
class eager_ring {
 public:
  eager_ring(std::size_t start, std::size_t bytes) : start_{start}, bytes_{bytes} {}

  std::optional<std::size_t> take(std::uint64_t id, std::size_t bytes) {
    if (taken_.empty()) head_ = tail_ = 0;
    const std::size_t length = round_up(std::max<std::size_t>(bytes, 1), 256);
    const std::size_t first = (head_ % bytes_) + length <= bytes_ ? head_ : round_up(head_, bytes_);
    if (length > bytes_ || first + length - tail_ > bytes_) return std::nullopt;
    head_ = first + length;
    taken_.push_back({id, head_});
    return start_ + (first % bytes_);
  }

  void give_back(std::uint64_t id) {
    std::ranges::find(taken_, id, &extent::id)->returned = true;
    for (; !taken_.empty() && taken_.front().returned; taken_.pop_front()) tail_ = taken_.front().end;
  }

 private:
  struct extent {
    std::uint64_t id;
    std::size_t end;
    bool returned = false;
  };

  std::size_t start_, bytes_, head_ = 0, tail_ = 0;
  std::deque<extent> taken_;
};

class peer_link {
 public:
  // `memory` is the peer's buffer.
  peer_link(comm_endpoint& endpoint, int rank, std::byte* memory, eager_ring own_ring)
      : buffer{memory}, ring{std::move(own_ring)}, endpoint_{endpoint}, rank_{rank} {}
  peer_link(const peer_link&) = delete;
  peer_link& operator=(const peer_link&) = delete;
  ~peer_link() = default;

  // A sender may end only once this is done, since a rank that leaves cancels its transfers.
  std::shared_ptr<const transport::transfer> send(const peer_control& what) {
    const auto sent = std::make_shared<control_message>(what);
    post(*sent, true);
    outgoing_.push_back(sent);
    return {sent, &sent->item};
  }

  // The payloads of spilled messages follow in the order of their announcements.
  void post_spilled(transport::transfer& item, std::byte* data, std::size_t bytes, bool sends) {
    item = {.label = {.tag = tag_bits::peer_control + 1, .bytes = bytes}, .data = data};
    endpoint_.address(item, rank_);
    endpoint_.post_one_under_lock(item, sends);
  }

  // Reads the peer's control messages, and returns whether there were any.
  bool progress() {
    while (!outgoing_.empty() && outgoing_.front()->item.state != status::pending) outgoing_.pop_front();
    if (!std::exchange(listening_, true)) post(incoming_, false);
    bool moved = false;
    for (; incoming_.item.state == status::done; moved = true) {
      handle(incoming_.content);
      post(incoming_, false);
    }
    return moved;
  }

  // Null unless the peer has gone.
  [[nodiscard]] const transport::transfer* loss() const {
    return incoming_.item.state > status::done ? &incoming_.item : nullptr;
  }

  // Takes the oldest unmatched message with that tag, or returns null.
  std::shared_ptr<arrival> match(const transport::envelope& wanted) {
    const auto found = unmatched.find(wanted.tag);
    if (found == unmatched.end()) return nullptr;
    std::shared_ptr<arrival> oldest = std::move(found->second.front());
    found->second.pop_front();
    if (found->second.empty()) unmatched.erase(found);
    return oldest;
  }

  // Whether the peer is waiting for this rank to begin a receive, or to find a slot for one.
  [[nodiscard]] bool peer_is_waiting() const {
    return std::ranges::any_of(rendezvous,
                               [](const auto& each) { return !each.second->granted && !each.second->spilled; });
  }

  std::byte* const buffer;
  eager_ring ring;
  std::uint64_t next_id = 0;
  std::unordered_map<std::uint64_t, std::deque<std::size_t>> slots_granted;  // by the id of a send that wants them
  std::unordered_map<std::uint32_t, std::deque<std::shared_ptr<arrival>>> unmatched;  // by tag, oldest first
  std::unordered_map<std::uint64_t, std::shared_ptr<arrival>> rendezvous;  // by id, until they have been received

 private:
  using status = transport::transfer::status;

  struct control_message {
    explicit control_message(const peer_control& what = {}) : content{what} {}

    peer_control content;
    transport::transfer item;
  };

  void post(control_message& each, bool sends) {
    each.item = {.label = {.tag = tag_bits::peer_control, .bytes = sizeof each.content},
                 .data = reinterpret_cast<std::byte*>(&each.content)};
    endpoint_.address(each.item, rank_);
    endpoint_.post_one_under_lock(each.item, sends);
  }

  void handle(const peer_control& got) {
    using enum peer_control::type;
    if (got.kind == eager_rts || got.kind == rts) {
      const auto announced = std::make_shared<arrival>(arrival{got});
      unmatched[got.label.tag].push_back(announced);
      if (got.kind == rts) rendezvous.emplace(got.id, announced);
    } else if (got.kind == cts) {
      if (const auto send = slots_granted.find(got.id); send != slots_granted.end()) send->second.push_back(got.offset);
    } else if (got.kind == credit) {
      ring.give_back(got.id);
    } else if (got.kind == chunk) {
      ++rendezvous.at(got.id)->chunks;
    } else {
      arrival& announced = *rendezvous.at(got.id);
      announced.spilled = make_bounce_buffer(announced.rts.label.bytes);
      post_spilled(announced.payload, announced.spilled.get(), announced.rts.label.bytes, false);
    }
  }

  comm_endpoint& endpoint_;
  int rank_;
  bool listening_ = false;
  control_message incoming_;
  std::deque<std::shared_ptr<control_message>> outgoing_;
};

}  // namespace rondo::detail::gpu
