// A rank's streams, one for each peer that it has dealt with. Only those with work are polled.
#pragma once

#include <algorithm>
#include <memory>
#include <rondo/transport/stream/recv_queue.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

struct stream {
  stream(int rank, credit allowance, freight* heavy) : out{allowance, heavy}, in{allowance, out, heavy, rank} {}

  [[nodiscard]] bool wants_to_read() const { return in.expecting() || out.awaits_grant(); }

  // Writes first, so that the peer can start on our message while we look for its own.
  bool advance() {
    bool moved = false;
    out.peer_is_sending = !line->is_fed && in.in_mid_frame();
    if (out.wants_to_write()) {
      moved = !line->is_fed && read_for_credit();
      const os::io_result sent = out.push(*line);
      if (!sent) out.lose(line->trouble);  // what the peer sent before it went can still be read
      moved |= sent != 0;
    }
    if (!wants_to_read() || (line->is_fed && line->trouble == nullptr)) return moved;
    const os::io_result got = pull();
    if (!got) {
      in.lose(line->trouble);
      out.lose(line->trouble);
    }
    return moved || got != 0;
  }

  os::io_result pull() {
    const os::io_result got = in.pull(*line);
    out.peer_is_sending = !line->is_fed && in.in_mid_frame();
    return got;
  }

  bool read_for_credit() {
    std::size_t taken = 0;
    for (std::size_t got = 1; got != 0 && taken < intake::turn_bytes && out.should_read_credit(); taken += got)
      got = pull().value_or(0);
    return taken != 0;
  }

  bool active = false;
  std::unique_ptr<pipe> line;  // null until it is connected
  outbox out;
  inbox in;
};

class stream_set {
 public:
  [[gnu::cold]] explicit stream_set(int size, freight* heavy = nullptr)
      : streams_(static_cast<std::size_t>(size)), heavy_{heavy} {}

  [[nodiscard]] stream* find(int peer) const { return streams_[static_cast<std::size_t>(peer)].get(); }

  [[gnu::cold]] stream& create(int peer) {
    const credit allowance = credit::allowance(static_cast<int>(streams_.size()));
    return *(streams_[static_cast<std::size_t>(peer)] = std::make_unique<stream>(peer, allowance, heavy_));
  }

  stream& activate(stream& s) {
    if (!std::exchange(s.active, true)) active_.push_back(&s);
    return s;
  }

  [[nodiscard]] bool idle() const { return active_.empty(); }

  bool advance() {
    bool moved = false;
    for (stream* const s : active_) moved |= s->line && s->advance();
    std::erase_if(active_, [](stream* s) { return !(s->active = s->wants_to_read() || s->out.wants_to_write()); });
    return moved;
  }

  [[gnu::cold]] void cancel(std::uint64_t communicator) {
    constexpr std::size_t most_ended = 32;
    std::erase(ended_, communicator);
    if (ended_.size() == most_ended) ended_.erase(ended_.begin());
    ended_.push_back(communicator);
    for (const std::unique_ptr<stream>& s : streams_) {
      if (!s) continue;
      s->out.cancel(communicator);
      s->in.cancel(communicator);
    }
  }

  [[gnu::cold]] void watch(os::poll_set& set) {
    for (stream* const s : active_)
      if (s->line) s->line->watch(set, s->wants_to_read(), s->out.wants_to_write());
  }

  // Takes in what peers have sent ahead, so that they can finish, and leave, while this rank computes.
  [[gnu::cold]] void drain() {
    for (const std::unique_ptr<stream>& s : streams_)
      while (s && s->line && !s->wants_to_read() && s->pull().value_or(0) != 0)
        if (s->out.wants_to_write()) activate(*s);
  }

  [[gnu::cold]] void discard_leftovers() {
    for (const std::unique_ptr<stream>& s : streams_)
      if (s) s->in.discard(ended_);
  }

  // If anything is left unread in a pipe, its last frame is.
  [[gnu::cold]] void take_unreceived(std::vector<unreceived_message>& all) {
    for (int peer = 0; peer < std::ssize(streams_); ++peer) {
      stream* const s = find(peer);
      if (s == nullptr) continue;
      for (const transport::envelope& label : std::exchange(s->in.unreceived, {})) all.push_back({peer, true, label});
      std::optional<transport::envelope>& last = s->out.last_message;
      if (!last || !s->line || !s->line->closed_unread()) continue;
      all.push_back({peer, false, *last});
      last.reset();
    }
  }

  // A peer that is `lost` is owed nothing.
  [[nodiscard, gnu::cold]] bool delivered(auto lost) const {
    for (std::size_t peer = 0; peer < streams_.size(); ++peer) {
      const stream* const s = streams_[peer].get();
      if (s != nullptr && s->line && !s->line->delivered() && !lost(static_cast<int>(peer))) return false;
    }
    return true;
  }

 private:
  std::vector<std::unique_ptr<stream>> streams_;  // by peer
  std::vector<stream*> active_;
  std::vector<std::uint64_t> ended_;  // the last communicators to do so
  freight* heavy_;
};

}  // namespace rondo::detail
