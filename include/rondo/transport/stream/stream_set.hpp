// A rank's streams, one for each peer that it has dealt with. Only those with work are polled.
#pragma once

#include <algorithm>
#include <memory>
#include <rondo/transport/stream/recv_queue.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

struct peer_stream {
  peer_stream(int rank, credit allowance, bulk_path* bulk) : out{allowance, bulk}, in{allowance, out, bulk, rank} {}

  [[nodiscard]] bool wants_to_read() const { return in.expecting() || out.awaits_cts(); }

  // Writes first, so that the peer can start on our message while we look for its own.
  bool advance() {
    bool moved = false;
    out.peer_is_sending = !link->is_fed && in.in_mid_frame();
    if (out.wants_to_write()) {
      moved = !link->is_fed && read_for_credit();
      const os::io_result sent = out.push(*link);
      if (!sent) out.lose(link->failure);  // what the peer sent before it went can still be read
      moved |= sent != 0;
    }
    if (!wants_to_read() || (link->is_fed && link->failure == nullptr)) return moved;
    const os::io_result got = pull();
    if (!got) {
      in.lose(link->failure);
      out.lose(link->failure);
    }
    return moved || got != 0;
  }

  os::io_result pull() {
    const os::io_result got = in.pull(*link);
    out.peer_is_sending = !link->is_fed && in.in_mid_frame();
    return got;
  }

  bool read_for_credit() {
    std::size_t taken = 0;
    for (std::size_t got = 1; got != 0 && taken < frame_parser::max_bytes_per_pull && out.should_read_credit();
         taken += got)
      got = pull().value_or(0);
    return taken != 0;
  }

  bool active = false;
  std::unique_ptr<byte_stream> link;  // null until it is connected
  send_queue out;
  recv_queue in;
};

class stream_set {
 public:
  [[gnu::cold]] explicit stream_set(int size, bulk_path* bulk = nullptr)
      : streams_(static_cast<std::size_t>(size)), bulk_{bulk} {}

  [[nodiscard]] peer_stream* find(int peer) const { return streams_[static_cast<std::size_t>(peer)].get(); }

  [[gnu::cold]] peer_stream& create(int peer) {
    const credit allowance = credit::allowance(static_cast<int>(streams_.size()));
    return *(streams_[static_cast<std::size_t>(peer)] = std::make_unique<peer_stream>(peer, allowance, bulk_));
  }

  peer_stream& activate(peer_stream& s) {
    if (!std::exchange(s.active, true)) active_.push_back(&s);
    return s;
  }

  [[nodiscard]] bool idle() const { return active_.empty(); }

  bool advance() {
    bool moved = false;
    for (peer_stream* const s : active_) moved |= s->link && s->advance();
    std::erase_if(active_, [](peer_stream* s) { return !(s->active = s->wants_to_read() || s->out.wants_to_write()); });
    return moved;
  }

  [[gnu::cold]] void cancel(std::uint64_t communicator) {
    constexpr std::size_t max_remembered = 32;
    std::erase(recently_cancelled_, communicator);
    if (recently_cancelled_.size() == max_remembered) recently_cancelled_.erase(recently_cancelled_.begin());
    recently_cancelled_.push_back(communicator);
    for (const std::unique_ptr<peer_stream>& s : streams_) {
      if (!s) continue;
      s->out.cancel(communicator);
      s->in.cancel(communicator);
    }
  }

  [[gnu::cold]] void watch(os::poll_set& set) {
    for (peer_stream* const s : active_)
      if (s->link) s->link->watch(set, s->wants_to_read(), s->out.wants_to_write());
  }

  // Takes in what peers have sent ahead, so that they can finish, and leave, while this rank computes.
  [[gnu::cold]] void drain() {
    for (const std::unique_ptr<peer_stream>& s : streams_)
      while (s && s->link && !s->wants_to_read() && s->pull().value_or(0) != 0)
        if (s->out.wants_to_write()) activate(*s);
  }

  [[gnu::cold]] void discard_cancelled() {
    for (const std::unique_ptr<peer_stream>& s : streams_)
      if (s) s->in.discard(recently_cancelled_);
  }

  // If anything is left unread in a pipe, its last frame is.
  [[gnu::cold]] void take_unreceived(std::vector<unreceived_message>& all) {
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

  // A peer that is `has_departed` is owed nothing.
  [[nodiscard, gnu::cold]] bool delivered(auto has_departed) const {
    for (std::size_t peer = 0; peer < streams_.size(); ++peer) {
      const peer_stream* const s = streams_[peer].get();
      if (s != nullptr && s->link && !s->link->delivered() && !has_departed(static_cast<int>(peer))) return false;
    }
    return true;
  }

 private:
  std::vector<std::unique_ptr<peer_stream>> streams_;  // by peer
  std::vector<peer_stream*> active_;
  std::vector<std::uint64_t> recently_cancelled_;  // the last communicators to do so
  bulk_path* bulk_;
};

}  // namespace rondo::detail
