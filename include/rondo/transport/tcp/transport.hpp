// TCP over IPv4 or IPv6. The calling thread drives the sockets itself, so a small message costs one send and one recv.
// The control thread makes the connections, on first use and again after a failure.
#pragma once

#include <algorithm>
#include <memory>
#include <rondo/transport/protocol/stream_set.hpp>
#include <rondo/transport/tcp/link.hpp>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

class tcp_transport {
 public:
  explicit tcp_transport(transport::context& job)
      : control_{internals(job).control}, shared_{internals(job)}, streams_{job.size()} {}

  static constexpr std::string_view name() { return "tcp"; }

  // Half of the descriptors are left to the program, the control links and shared memory.
  [[nodiscard]] transport::link_costs costs() const {
    return {.max_connections = control_.ranks().lowest_descriptor_limit() / 2};
  }

  // In a collective the lower rank of a pair dials, since it takes part too. A point-to-point send cannot wait for
  // that, or the first short message would wait for its receive, where later ones do not.
  void send(transport::transfer& item) {
    peer_stream& s = streams_.activate(stream_to(item.peer));
    if ((item.label.tag & p2p_tag_bit) != 0) link_of(s).dial_first();
    s.out.send(item);
  }

  void receive(transport::transfer& item) {
    peer_stream& s = streams_.activate(stream_to(item.peer));
    s.in.receive(item);
    if (s.in.expecting()) link_of(s).dial_if_unconnected();
  }

  bool progress() {
    bool moved = adopt_connections();
    if (control_.ticks() != ticks_seen_) moved |= maintain();
    return streams_.advance() || moved;
  }

  [[nodiscard]] std::optional<transport::envelope> peek(const transport::message_filter& wanted) const {
    return streams_.peek(wanted);
  }
  bool withdraw(transport::transfer& item) { return streams_.withdraw(item); }
  void cancel(std::uint64_t communicator) { streams_.cancel(communicator); }
  void watch(os::poll_set& set) { streams_.watch(set); }

  bool delivered() {
    drain();
    streams_.advance();
    return streams_.delivered([this](int peer) { return control_.peer(peer).departed(); });
  }

  friend void collect_unreceived(tcp_transport& self, std::vector<unreceived_message>& all) {
    self.streams_.take_unreceived(all);
  }

  [[gnu::cold]] friend bool has_open_input_from_failed_rank(const tcp_transport& self) {
    return std::ranges::any_of(self.all_, [&](const peer_stream* s) {
      const tcp_link& link = link_of(*s);
      return s->in.expecting() && !link.input_ended() && self.control_.peer(link.peer).failed;
    });
  }

  void drain() {
    adopt_connections();
    if (control_.ticks() != ticks_seen_) {
      maintain();
    } else {
      streams_.drain();
      for (const peer_stream* const s : all_) link_of(*s).acknowledge();
    }
    streams_.discard_cancelled();
  }

 private:
  static tcp_link& link_of(const peer_stream& s) { return static_cast<tcp_link&>(*s.link); }

  peer_stream& stream_to(int peer) {
    if (peer_stream* const known = streams_.find(peer)) return *known;
    peer_stream& s = streams_.create(peer);
    s.link = std::make_unique<tcp_link>(shared_, peer);
    all_.push_back(&s);
    return s;
  }

  // Attaches the connections that the control thread has completed. Comparing its counter first avoids taking its lock.
  bool adopt_connections() {
    const std::size_t count = control_.connections_made();
    if (std::exchange(connections_seen_, count) == count) return false;
    while (wire::connection connection = control_.take(wire::purpose::tcp))
      link_of(streams_.activate(stream_to(connection.key.peer))).attach(std::move(connection));
    return true;
  }

  // Runs once for each tick of the control thread, on whichever thread comes first. Returns whether a stream has moved.
  [[gnu::cold]] bool maintain() {
    constexpr std::uint64_t long_backlog = 64 << 10;
    ticks_seen_ = control_.ticks();
    const interval now = awake_.elapsed();
    const interval elapsed = now - std::exchange(last_maintained_, now);
    const bool advanced = streams_.advance();
    streams_.drain();
    for (peer_stream* const s : all_) {
      tcp_link& link = link_of(*s);
      if (!link.maintain(elapsed, s->out.wants_to_write(), s->wants_to_read())) continue;
      if (!link.delivered()) control_.note_progress();
      // Messages that wait behind a long one are not stuck. A stream of short ones holds up nothing.
      if (s->in.in_mid_frame() || link.unacknowledged() > long_backlog) {
        s->in.note_progress();
        s->out.note_progress();
      }
    }
    for (peer_stream* const s : all_)
      if (s->wants_to_write()) streams_.activate(*s);
    return advanced;
  }

  control_thread& control_;
  tcp_resources shared_;
  stream_set streams_;
  std::vector<peer_stream*> all_;
  std::size_t connections_seen_ = 0, ticks_seen_ = 0;
  stopwatch awake_;
  interval last_maintained_{};
};

}  // namespace rondo::detail
