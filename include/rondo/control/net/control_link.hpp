// One link of the control mesh: a resumable stream of messages to a neighbour, which dials again when its connection
// fails or falls silent, and what that shows about the neighbour.
//
// Each heartbeat echoes the last one from the other side. So a link counts as in touch only while messages pass both
// ways, and a rank that can send but not receive looks the same from both ends. Some heartbeats fill a packet, so the
// same holds for a rank that receives only short ones.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <rondo/control/net/connection_manager.hpp>
#include <rondo/control/net/exit_watch.hpp>
#include <rondo/wire/stream/message_socket.hpp>
#include <rondo/wire/stream/resumable_stream.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

// The periods that follow from the shortest `liveness` of any rank. Where hundreds of ranks share a core, heartbeats at
// the usual rate would take all of it, so they slow down as far as `liveness` allows.
struct link_timing {
  explicit link_timing(interval liveness, int ranks_per_core = 1)
      : heartbeat{std::clamp<interval>(liveness / 16, 2ms, std::max<interval>(500ms, ranks_per_core * 4ms))},
        tick{std::clamp<interval>(heartbeat, 25ms, std::max<interval>(100ms, heartbeat / 5))},
        redial{std::max<interval>(4 * heartbeat, 250ms)},
        refutation{(4 * heartbeat) + 100ms},
        noticeable_silence{std::min<interval>(liveness / 4 * 3, std::max<interval>(1500ms, 3 * heartbeat))},
        long_gap{liveness - (2 * heartbeat)},
        keep_alive{wire::keep_alive_period(liveness)} {}

  interval heartbeat;
  interval tick;                // the longest that the control thread sleeps
  interval redial;              // out of touch for this long, a link gets a new connection
  interval refutation;          // what a suspected rank has to answer, and a link to recover from the end of a gap
  interval noticeable_silence;  // after which a rank may be named as holding up a call
  interval long_gap;            // after which the other end may have given this one up
  interval keep_alive;
};

// The time for which this rank has been running, and the real time. They differ once it has been stopped.
struct control_time {
  interval awake{};
  instant real = clock::now();
};

class control_link {
 public:
  enum class role : std::uint8_t {
    regular,  // of the mesh's pattern; start-up makes its first connection
    extra,    // to a member that the mesh no longer reaches
    probe,    // short-lived, to find out whether a rank is still there
  };

  control_link(wire::page_pool& pool, int own_rank, const wire::connection_key& key, role used_as, bool opened_here,
               control_time now)
      : rank{key.peer},
        id{key.id},
        kind{used_as},
        opened{now.awake},
        heard{now.awake},
        stream_{pool, own_rank < key.peer},
        dials_first_{own_rank < key.peer},
        dials_exit_watch_{opened_here},
        echoed_{now} {}

  void attach(wire::connection fresh, control_time now) {
    const bool was_in_use = stream_.primary() == nullptr || stream_.primary()->heard;
    if (ended || !stream_.attach(std::move(fresh))) return;
    if (!std::exchange(connected_once, true)) {
      echoed_ = now;
      heard = now.awake;
    }
    local = stream_.primary()->own_address.family == os::address::local;
    last_route_ = stream_.primary()->peer_address;
    attached_ = now.awake;
    next_dial_ = was_in_use ? instant{} : now.real + 250ms;
    dial_.reset();
    wants_dial_ = false;
    watched_.reset();
    exit_watch_.renew();  // whatever has ended the old connection may have ended that one too, and unnoticed
    stream_.flush();
  }

  void attach_exit_watch(wire::connection fresh, const link_timing& timing) {
    if (ended) return fresh.socket.abandon();
    exit_watch_.attach(std::move(fresh), timing.keep_alive);
  }

  void check_exit_watch() { exit_watch_.check(); }

  void send(std::string_view message) { stream_.write_copy(wire::framed(message)); }

  std::optional<std::string> receive() {
    std::optional<std::string> message = reader_.receive(stream_);
    if (reader_.too_long()) wire::reader::malformed();
    return message;
  }

  // The body of a heartbeat, and what to do with the neighbour's.
  std::string heartbeat(control_time now) {
    ++heartbeats_;
    const std::string padding(!local && heartbeats_ % 4 == 0 ? wire::dialer::small_segment : 0, '\0');
    return wire::pack(now.awake.count(), their_stamp_, exit_watch_.held()) + padding;
  }
  void on_heartbeat(wire::reader& in, control_time now) {
    their_stamp_ = in.number();
    const interval echo{in.number(static_cast<std::uint64_t>(now.awake.count()))};
    if (echo > echoed_.awake) echoed_ = {echo, now.real};
    exit_watch_.note_held_by_peer(in.number());
  }

  // Sends what is waiting, and gets new connections if they are needed. Returns whether there is a new one.
  [[gnu::cold]] bool maintain(const connection_manager& connections, const wire::credentials& self,
                              const link_timing& timing, control_time now) {
    stream_.flush();
    const bool reconnected = reconnect(connections, self, timing, now);
    return maintain_exit_watch(connections, self, timing) || reconnected;
  }

  void watch(os::poll_set& set, instant& wake_at) {
    const std::size_t first = set.size();
    stream_.watch(set, true);
    exit_watch_.watch(set, wake_at);
    watched_ = {first, set.size()};
    if (dial_) dial_->watch(set, wake_at);
    if (!connected_once && kind != role::regular && !ended && !fenced && !dial_) wake_at = {};  // it has yet to start
    if (wants_dial_ && !dial_) wake_at = std::min(wake_at, next_dial_);
  }

  // Whether the poll of the set that `watch` has filled shows that there is nothing to read.
  [[nodiscard]] bool is_idle(const os::poll_set& polled) const {
    if (!watched_ || watched_->second > polled.size()) return false;
    const std::span own = std::span{polled}.first(watched_->second).subspan(watched_->first);
    return std::ranges::all_of(own, [](const pollfd& each) { return each.revents == 0; });
  }

  void acknowledge() { stream_.acknowledge(); }

  void end() {
    ended = true;
    stream_.abandon();
    exit_watch_.abandon();
    dial_.reset();
    wants_dial_ = false;
  }

  [[nodiscard]] bool listens() const { return connected_once && !ended && !fenced; }
  [[nodiscard]] bool healthy() const { return stream_.healthy(); }
  [[nodiscard]] bool input_ended() const { return stream_.input_ended(); }
  [[nodiscard]] std::uint64_t backlog() const { return stream_.unacknowledged(); }
  [[nodiscard]] interval round_trip() const { return stream_.round_trip(); }

  // The age of the last heartbeat that is known to have reached the neighbour.
  [[nodiscard]] interval out_of_touch(control_time now) const { return now.awake - echoed_.awake; }
  [[nodiscard]] interval out_of_touch_in_real_time(control_time now) const {
    return std::max(out_of_touch(now), now.real - echoed_.real);
  }

  // Whether the neighbour's kernel has closed a connection in order, which shows that its process has gone.
  [[nodiscard]] bool closed_by_peer() const {
    if (ended || !connected_once) return false;
    const wire::subflow& last = *stream_.primary();
    return exit_watch_.closed_by_peer() ||
           (stream_.input_ended() && (local || (last.heard && last.socket.closed_by_peer())));
  }

  // Whether there is no connection, and the neighbour's host refuses a new one. A firewall may be answering for it.
  [[nodiscard]] bool is_refused() const {
    if (!connected_once) return refused() == wire::refusals::all;
    return stream_.input_ended() && dial_ && dial_->refused_at_first_route();
  }

  // A refusal has to do as evidence only for a link that has never had an exit watch.
  [[nodiscard]] bool seems_gone() const {
    return closed_by_peer() || (is_refused() && !exit_watch_.was_ever_confirmed());
  }

  [[nodiscard]] bool awaits_exit_watch() const { return needs_exit_watch() && !exit_watch_.was_ever_confirmed(); }

  [[nodiscard]] wire::refusals refused() const { return dial_ ? dial_->refused() : wire::refusals::none; }

  // Whether a connection has opened since the link was last in touch, so that only longer packets can be lost.
  [[nodiscard]] bool connects_in_vain(const link_timing& timing) const {
    return attached_ > echoed_.awake + timing.redial;
  }

  // Whether the neighbour can read all that has been sent, even if this process ends now.
  [[nodiscard]] bool delivered() const {
    if (backlog() == 0) return true;
    return stream_.healthy() && !stream_.has_output() && (local || stream_.primary()->heard) &&
           stream_.primary()->socket.undelivered() == 0;
  }

  const int rank;
  const std::uint64_t id;
  const role kind;
  const interval opened;

  bool connected_once = false;
  bool local = false;  // it is a Unix socket, which never needs a second connection
  bool has_spoken = false, said_goodbye = false;
  bool ended = false;               // for good
  bool fenced = false;              // its rank has been reported as failed
  bool cut = false;                 // it is out of touch, though its rank is alive and answers through others
  interval heard;                   // when its last message came
  std::vector<std::string> blocks;  // of the start-up allgather, until they are taken

  // After a long gap, whichever side caused it, the neighbour may have dropped this rank and gone on. Its end then does
  // not prove that it took no further part, until the two have been in touch for as long again.
  instant in_doubt_until;

  // The failure detector's.
  struct suspicion {
    std::uint64_t serial;
    interval since;
    bool gone;  // otherwise it is only silent
    bool refusal_announced = false;
  };
  std::optional<suspicion> suspected;
  interval refuted{}, last_troubled{};

 private:
  [[nodiscard]] bool needs_exit_watch() const { return kind != role::probe && listens() && !local && !said_goodbye; }

  [[nodiscard]] wire::dial_request request_for(const connection_manager& connections, const link_timing& timing) const {
    wire::dial_request request =
        connections.request_for({wire::purpose::control, rank, id, stream_.next_generation()}, last_route_);
    if (connected_once) request.retry_period = std::max<interval>({timing.heartbeat, 4 * stream_.round_trip(), 100ms});
    return request;
  }

  // The old connection stays in use until there is a new one, since it may only be slow.
  bool reconnect(const connection_manager& connections, const wire::credentials& self, const link_timing& timing,
                 control_time now) {
    const bool stalled = out_of_touch(now) > timing.redial && now.awake - attached_ > timing.redial;
    const bool may_dial = connected_once ? !local && !said_goodbye : kind != role::regular;
    if (!may_dial || ended || fenced || (stream_.healthy() && !stalled)) {
      dial_.reset();
      wants_dial_ = false;
      return false;
    }
    // Both ends usually see a failure together, and one connection is enough.
    if (!std::exchange(wants_dial_, true) && connected_once && !dials_first_)
      next_dial_ = std::max(next_dial_, now.real + 20ms);
    if (!dial_ && now.real >= next_dial_) dial_.emplace(request_for(connections, timing), self);
    wire::connection fresh = dial_ ? dial_->advance() : wire::connection{};
    if (!fresh) return false;
    attach(std::move(fresh), now);
    return true;
  }

  bool maintain_exit_watch(const connection_manager& connections, const wire::credentials& self,
                           const link_timing& timing) {
    if (!dials_exit_watch_ || !needs_exit_watch() || !stream_.healthy()) {
      exit_watch_.cancel_dial();
      return false;
    }
    if (exit_watch_.needs_dial()) exit_watch_.dial(request_for(connections, timing), self);
    return exit_watch_.continue_dial(timing.keep_alive);
  }

  wire::resumable_stream stream_;
  wire::message_reader reader_{wire::max_message_bytes};
  std::optional<wire::dialer> dial_;
  exit_watch exit_watch_;
  std::optional<std::pair<std::size_t, std::size_t>> watched_;  // its range of the poll set
  bool dials_first_, dials_exit_watch_, wants_dial_ = false;
  instant next_dial_;
  os::address last_route_;
  interval attached_{};

  std::uint64_t heartbeats_ = 0, their_stamp_ = 0;
  control_time echoed_;  // that heartbeat's stamp, and when its echo came
};

}  // namespace rondo::detail
