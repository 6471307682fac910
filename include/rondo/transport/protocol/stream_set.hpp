// A rank's streams, one for each peer that it has communicated with. Only those with pending work are polled, so the
// cost of progress does not grow with the size of the job.
#pragma once

#include <algorithm>
#include <memory>
#include <rondo/transport/protocol/peer_stream.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class stream_set {
 public:
  explicit stream_set(int size) : streams_(static_cast<std::size_t>(size)) {}

  // Returns null if the peer has no stream yet.
  [[nodiscard]] peer_stream* find(int peer) const { return streams_[static_cast<std::size_t>(peer)].get(); }

  peer_stream& create(int peer) {
    const credit allowance = credit::allowance(static_cast<int>(streams_.size()));
    std::unique_ptr<peer_stream>& slot = streams_[static_cast<std::size_t>(peer)];
    slot = std::make_unique<peer_stream>(allowance);
    return *slot;
  }

  // Has `advance` poll the stream until it runs out of work.
  peer_stream& activate(peer_stream& s) {
    if (!std::exchange(s.active, true)) active_.push_back(&s);
    return s;
  }

  bool advance() {
    bool moved = false;
    for (peer_stream* const s : active_)
      if (s->link) moved |= s->advance();
    std::erase_if(active_, [](peer_stream* s) {
      s->active = s->wants_to_read() || s->wants_to_write();
      return !s->active;
    });
    return moved;
  }

  [[nodiscard]] std::optional<transport::envelope> peek(const transport::message_filter& wanted) const {
    const peer_stream* const s = find(wanted.peer);
    return s != nullptr ? s->in.peek(wanted) : std::nullopt;
  }

  bool withdraw(transport::transfer& item) { return find(item.peer)->in.withdraw(item); }  // NOLINT(*-const)

  void cancel(std::uint64_t communicator) {
    constexpr std::size_t max_remembered = 32;
    std::erase(recently_cancelled_, communicator);
    if (recently_cancelled_.size() == max_remembered) recently_cancelled_.erase(recently_cancelled_.begin());
    recently_cancelled_.push_back(communicator);
    for (const std::unique_ptr<peer_stream>& s : streams_) {
      if (!s) continue;
      s->out.cancel(communicator, s->link.get());
      s->in.cancel(communicator);
    }
  }

  void watch(os::poll_set& set) {
    for (peer_stream* const s : active_)
      if (s->link) s->link->watch(set, s->wants_to_read(), s->wants_to_write());
  }

  // Moves what peers have sent ahead into the unexpected queues, so that they can finish and exit while this rank
  // computes.
  void drain() {
    for (const std::unique_ptr<peer_stream>& s : streams_)
      while (s && s->link && !s->wants_to_read() && s->pull().value_or(0) != 0)
        if (s->wants_to_write()) activate(*s);
  }

  // Drops unexpected messages that have arrived late for a recently cancelled communicator.
  void discard_cancelled() {
    for (const std::unique_ptr<peer_stream>& s : streams_)
      if (s) s->in.discard(recently_cancelled_);
  }

  // Appends the point-to-point messages that this rank has dropped, and those that a peer has left unread. Of the
  // latter only the last frame is known: if any part of a stream is unread, that is.
  void take_unreceived(std::vector<unreceived_message>& all) {
    for (int peer = 0; peer < std::ssize(streams_); ++peer) {
      peer_stream* const s = find(peer);
      if (s == nullptr) continue;
      for (const transport::envelope& label : std::exchange(s->in.unreceived, {})) all.push_back({peer, true, label});
      std::optional<transport::envelope>& last = s->out.last_message;
      if (!last || !s->link || !s->link->closed_unread()) continue;
      all.push_back({peer, false, *last});
      last.reset();
    }
  }

  // Whether closing all streams would lose nothing. A peer for which `has_departed` is true does not count.
  [[nodiscard]] bool delivered(auto has_departed) const {
    for (std::size_t peer = 0; peer < streams_.size(); ++peer) {
      const peer_stream* const s = streams_[peer].get();
      if (s != nullptr && s->link && !s->link->delivered() && !has_departed(static_cast<int>(peer))) return false;
    }
    return true;
  }

 private:
  std::vector<std::unique_ptr<peer_stream>> streams_;  // by peer
  std::vector<peer_stream*> active_;
  std::vector<std::uint64_t> recently_cancelled_;  // communicators, oldest first
};

}  // namespace rondo::detail
