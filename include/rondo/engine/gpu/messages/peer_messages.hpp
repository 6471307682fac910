// The two ends of a message over peer memory. peer_link.hpp has their protocol.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <optional>
#include <rondo/engine/gpu/messages/peer_link.hpp>
#include <rondo/engine/gpu/peer/layout.hpp>
#include <vector>

namespace rondo::detail::gpu {

// A long message moves in chunks of one slot.
struct chunking {
  static constexpr std::size_t size = peer_buffer_layout::message_slot_bytes;

  [[nodiscard]] std::size_t count() const { return divide_up(bytes, size); }
  [[nodiscard]] std::size_t end_of(std::size_t chunk) const { return std::min(bytes, (chunk + 1) * size); }
  [[nodiscard]] std::size_t length_of(std::size_t chunk) const { return end_of(chunk) - (chunk * size); }

  std::size_t bytes;
};

class peer_send final : public message {
 public:
  // `may_be_deadlocked` says whether this rank should break a cycle of ranks that all wait in a send.
  peer_send(origin from, peer_link& link, std::function<bool()> may_be_deadlocked)
      : message{std::move(from)}, link_{link}, id_{link.next_id++}, may_be_deadlocked_{std::move(may_be_deadlocked)} {}

 private:
  using type = peer_control::type;

  void step(bool may_post) override {
    if (!is_ready()) return;
    if (!posted) announce(may_post);
    if (posted && !eager_ && !spilled_) write_chunks();
    if (spilled_) send_spilled();

    const transport::transfer* const last = spilled_ && final_control_ ? &payload_ : final_control_.get();
    if (last != nullptr && last->state == status::done) return succeed();
    if (last != nullptr && last->state != status::pending) return fail_like(*last);
    if (link_.loss() != nullptr) fail_like(*link_.loss());
  }

  void announce(bool may_post) {
    if (!std::exchange(tried_eager_, true)) eager_ = link_.ring.take(id_, bytes());
    if (eager_ && copies_.empty()) copies_.push_back(start_copy({link_.buffer + *eager_, data(), bytes()}));
    if (eager_ && !has_done(copies_.front())) return;
    if (eager_) note_read(bytes());
    if (!may_post) return;
    const auto rts = link_.send({eager_ ? type::eager_rts : type::rts, id_, eager_.value_or(0), item().label});
    if (eager_ || bytes() == 0) final_control_ = rts;
    if (!final_control_) link_.slots_granted[id_];
    posted = true;
    note_step();
  }

  void write_chunks() {
    if (final_control_) return;
    const chunking chunks{bytes()};
    for (std::deque<std::size_t>& slots = link_.slots_granted[id_]; !slots.empty(); slots.pop_front(), ++started_)
      copies_.push_back(
          start_copy({link_.buffer + slots.front(), data() + (started_ * chunking::size), chunks.length_of(started_)}));
    for (; !copies_.empty() && has_done(copies_.front()); copies_.pop_front()) {
      note_read(chunks.end_of(written_));
      const auto notice = link_.send({type::chunk, id_});
      if (++written_ == chunks.count()) final_control_ = notice;
      note_step();
    }
    if (started_ == 0 && may_be_deadlocked_()) {
      spilled_ = make_bounce_buffer(bytes());
      copies_.push_back(start_copy({spilled_.get(), data(), bytes()}, host_end::target));
    }
    if (final_control_ || spilled_) link_.slots_granted.erase(id_);
  }

  void send_spilled() {
    note_step(payload_.steps - std::exchange(payload_steps_, payload_.steps));
    if (final_control_ || !has_done(copies_.front())) return;
    note_read(bytes());
    final_control_ = link_.send({type::spill, id_});
    link_.post_spilled(payload_, spilled_.get(), bytes(), true);
    note_step();
  }

  peer_link& link_;
  std::uint64_t id_;
  std::function<bool()> may_be_deadlocked_;
  bool tried_eager_ = false;
  std::optional<std::size_t> eager_;                          // its place in the ring
  std::deque<std::uint64_t> copies_;                          // the tickets of those under way
  std::size_t started_ = 0, written_ = 0;                     // chunks
  std::shared_ptr<const transport::transfer> final_control_;  // the last control message, once that has been sent

  bounce_buffer spilled_;
  transport::transfer payload_;
  std::uint32_t payload_steps_ = 0;
};

class peer_receive final : public message {
 public:
  // `memory` is this rank's peer buffer, and `free_slots` has offsets in it.
  peer_receive(origin from, peer_link& link, std::byte* memory, std::vector<std::size_t>& free_slots)
      : message{std::move(from)}, link_{link}, memory_{memory}, free_slots_{free_slots} {}

 private:
  using type = peer_control::type;

  // So that one long message leaves room for another.
  static constexpr std::size_t max_slots = peer_buffer_layout::message_slot_count / 2;

  void step(bool may_post) override {
    if (!arrival_ && !may_post) return;
    if (!arrival_) arrival_ = link_.match(item().label);
    if (arrival_ && !std::exchange(posted, true)) {
      note_step();
      if (arrival_->rts.label != item().label)
        return fail_like({.label = arrival_->rts.label, .state = status::refused});
    }
    if (arrival_ && arrival_->rts.kind == type::eager_rts)
      return copy_whole(memory_ + arrival_->rts.offset, host_end::neither);
    if (arrival_ && arrival_->spilled) return receive_spilled();
    if (arrival_ && is_ready()) read_chunks();
    const bool has_all = arrival_ && arrival_->chunks == chunking{bytes()}.count();
    if (has_all) note_arrived();
    if (!ended && !has_all && link_.loss() != nullptr) fail_like(*link_.loss());
  }

  void copy_whole(const std::byte* from, host_end on_host) {
    note_arrived();
    if (copies_.empty() && may_write(bytes())) copies_.push_back(start_copy({data(), from, bytes()}, on_host));
    if (copies_.empty() || !has_done(copies_.front())) return;
    if (on_host == host_end::neither) link_.send({type::credit, arrival_->rts.id});
    finish();
  }

  // The sender has used none of the slots that it was granted.
  void receive_spilled() {
    for (; !slots_.empty(); slots_.pop_front()) free_slots_.push_back(slots_.front());
    const transport::transfer& payload = arrival_->payload;
    note_step(payload.steps - std::exchange(payload_steps_, payload.steps));
    if (payload.state > status::done) return fail_like(payload);
    if (payload.state == status::done) copy_whole(arrival_->spilled.get(), host_end::source);
  }

  void read_chunks() {
    const chunking chunks{bytes()};
    for (; !copies_.empty() && has_done(copies_.front()); copies_.pop_front(), ++read_) {
      free_slots_.push_back(slots_.front());
      slots_.pop_front();
      note_step();
    }
    for (std::size_t next = read_ + copies_.size(); next < arrival_->chunks && may_write(chunks.end_of(next)); ++next)
      copies_.push_back(
          start_copy({data() + (next * chunking::size), memory_ + slots_[next - read_], chunks.length_of(next)}));
    while (read_ + slots_.size() < chunks.count() && slots_.size() < max_slots && !free_slots_.empty()) {
      slots_.push_back(free_slots_.back());
      free_slots_.pop_back();
      link_.send({type::cts, arrival_->rts.id, slots_.back()});
      arrival_->granted = true;
      note_step();
    }
    if (read_ == chunks.count()) finish();
  }

  void finish() {
    link_.rendezvous.erase(arrival_->rts.id);
    succeed();
  }

  peer_link& link_;
  std::byte* memory_;
  std::vector<std::size_t>& free_slots_;
  std::shared_ptr<arrival> arrival_;  // null until it has been matched
  std::deque<std::size_t> slots_;     // of the chunks from `read_` on
  std::deque<std::uint64_t> copies_;  // the tickets of those under way
  std::size_t read_ = 0;
  std::uint32_t payload_steps_ = 0;
};

}  // namespace rondo::detail::gpu
