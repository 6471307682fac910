// A second connection to a neighbour on another host, which carries nothing. Its orderly close proves that the
// neighbour's process has ended.
//
// The control link itself cannot always show that. The kernel resets a dead process's socket if that has unread input,
// and a reset is also what a firewall sends. A rank that gives a connection up resets it too.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <optional>
#include <rondo/wire/connect/dialer.hpp>
#include <utility>

namespace rondo::detail {

class exit_watch {
 public:
  // Set in the id of the control link that it belongs to.
  static constexpr std::uint64_t id_bit = std::uint64_t{1} << 62;

  void attach(wire::connection fresh, interval keep_alive) {
    if (closed_by_peer() || fresh.key.generation <= generation_) return fresh.socket.abandon();
    abandon();
    closed_in_order_ = false;
    generation_ = fresh.key.generation;
    socket_ = fresh.socket.release();
    os::keep_alive(socket_, keep_alive);
  }

  // The generation of the connection that this end holds, or zero. Heartbeats carry it, since a close counts only after
  // the neighbour has said that it holds the same one: an acceptor may also close one in mid-handshake.
  [[nodiscard]] std::uint64_t held() const { return socket_ ? generation_ : 0; }
  void note_held_by_peer(std::uint64_t generation) {
    if (generation == 0 && is_confirmed()) renew();
    confirmed_ = std::max(confirmed_, generation);
  }

  [[nodiscard]] bool is_confirmed() const { return generation_ != 0 && confirmed_ == generation_; }
  [[nodiscard]] bool was_ever_confirmed() const { return confirmed_ != 0; }
  [[nodiscard]] bool closed_by_peer() const { return closed_in_order_ && is_confirmed(); }

  void check() {
    char ignored = 0;
    if (!socket_ || os::receive_some(socket_, &ignored, 1)) return;
    closed_in_order_ = errno == EPIPE;
    socket_ = {};
  }

  // The end that dials replaces the connection when that has failed, or when told to `renew` it.
  void renew() { wants_renewal_ = true; }
  [[nodiscard]] bool needs_dial() const { return !closed_by_peer() && !dial_ && (!socket_ || wants_renewal_); }

  void dial(wire::dial_request request, const wire::credentials& self) {
    request.key.id |= id_bit;
    request.key.generation = ++last_dialed_;
    dial_.emplace(request, self);
  }

  // Returns whether the dial has opened a connection.
  bool continue_dial(interval keep_alive) {
    wire::connection fresh = dial_ ? dial_->advance() : wire::connection{};
    if (!fresh) return false;
    attach(std::move(fresh), keep_alive);
    return true;
  }

  void cancel_dial() { dial_.reset(); }

  void watch(os::poll_set& set, instant& wake_at) const {
    if (socket_) os::watch(set, socket_);
    if (dial_) dial_->watch(set, wake_at);
  }

  void abandon() {
    if (socket_) os::reset_on_close(socket_);
    socket_ = {};
    dial_.reset();
    wants_renewal_ = false;
  }

 private:
  os::descriptor socket_;
  std::uint64_t generation_ = 0, confirmed_ = 0, last_dialed_ = 0;
  bool closed_in_order_ = false, wants_renewal_ = false;
  std::optional<wire::dialer> dial_;
};

}  // namespace rondo::detail
