// A transport made of one stream for each peer, opened on first use. Only streams with work are polled.
#pragma once

#include <algorithm>
#include <memory>
#include <rondo/transport/stream/inbox.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class stream_transport {
 public:
  using pipe_maker = std::unique_ptr<pipe> (*)(const transport::context&, wire::connection);

  [[gnu::cold]] stream_transport(transport::context& job, wire::purpose why, pipe_maker make_pipe)
      : job_{job},
        control_{context_access::control(job)},
        why_{why},
        make_pipe_{make_pipe},
        streams_(static_cast<std::size_t>(job.size())) {}

  void send(transport::transfer& item) {
    const bool first_contact = !streams_[static_cast<std::size_t>(item.peer)];
    if (first_contact && item.peer < job_.rank() && (item.label.tag & transport::envelope::users_tag) != 0)
      control_.dial({.why = why_, .peer = item.peer, .ticket = 1});
    activate(item.peer).out.send(item);
  }

  void receive(transport::transfer& item) { activate(item.peer).in.receive(item); }

  bool progress() {
    bool moved = adopt_connections();
    for (stream* const s : active_) moved |= s->line && advance(*s);
    std::erase_if(active_, [](stream* s) { return !(s->active = s->wants_to_read() || s->out.wants_to_write()); });
    return moved;
  }

  [[gnu::cold]] void cancel(std::uint64_t communicator) {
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
    adopt_connections();
    for (const std::unique_ptr<stream>& s : streams_)
      while (s && s->line && !s->wants_to_read() && s->in.pull(*s->line).value_or(0) != 0) {
      }
  }

  [[nodiscard, gnu::cold]] bool delivered() const {
    return std::ranges::all_of(streams_,
                               [](const std::unique_ptr<stream>& s) { return !s || !s->line || s->line->delivered(); });
  }

 private:
  struct stream {
    stream(int rank, credit allowance) : peer{rank}, out{allowance}, in{allowance, out} {}
    [[nodiscard]] bool wants_to_read() const { return in.expecting() || out.awaits_grant(); }

    int peer;
    bool active = false;
    std::unique_ptr<pipe> line;
    outbox out;
    inbox in;
  };

  stream& activate(int peer) {
    const std::unique_ptr<stream>& known = streams_[static_cast<std::size_t>(peer)];
    stream& s = known ? *known : create(peer);
    if (!std::exchange(s.active, true)) active_.push_back(&s);
    return s;
  }

  // Only the lower rank dials, so there is never a second connection to settle. In a collective it will, since it
  // takes part too. A `send` knocks, or the first short one would wait for its `recv` where later ones do not.
  [[gnu::cold]] stream& create(int peer) {
    if (job_.rank() < peer) control_.dial({.why = why_, .peer = peer});
    return *(streams_[static_cast<std::size_t>(peer)] = std::make_unique<stream>(peer, credit::allowance(job_.size())));
  }

  bool adopt_connections() {
    const std::size_t made = control_.connections_made();
    if (std::exchange(connections_seen_, made) == made) return false;
    while (wire::connection line = control_.take(why_)) {
      const int peer = line.about.peer;
      const std::unique_ptr<stream>& known = streams_[static_cast<std::size_t>(peer)];
      stream& s = known ? *known : create(peer);
      if (!line.about.is_knock()) s.line = make_pipe_(job_, std::move(line));
    }
    return true;
  }

  // Writes first, so that the peer can start on our message while we look for its own.
  static bool advance(stream& s) {
    bool moved = false;
    if (s.out.wants_to_write()) {
      while (s.out.short_of_credit() && s.in.pull(*s.line).value_or(0) != 0) moved = true;
      const os::moved sent = s.out.push(*s.line);
      if (!sent) s.out.lose();  // what the peer sent before it went can still be read
      moved |= sent != 0;
    }
    if (!s.wants_to_read()) return moved;
    const os::moved got = s.in.pull(*s.line);
    if (!got) {
      s.in.lose();
      s.out.lose();
    }
    return moved || got != 0;
  }

  const transport::context& job_;
  monitor& control_;
  wire::purpose why_;
  pipe_maker make_pipe_;
  std::vector<std::unique_ptr<stream>> streams_;  // by peer
  std::vector<stream*> active_;
  std::size_t connections_seen_ = 0;
};

}  // namespace rondo::detail
