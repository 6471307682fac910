// The accepting side of the connection handshake. It never blocks. An unauthenticated client can hold one descriptor,
// for a bounded time, and the number of such clients is bounded too.
#pragma once

#include <algorithm>
#include <list>
#include <rondo/core/duration.hpp>
#include <rondo/os/host.hpp>
#include <rondo/wire/handshake.hpp>
#include <rondo/wire/message_socket.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail::wire {

class acceptor {
 public:
  acceptor(std::vector<os::descriptor> listeners, credentials self)
      : listeners_{std::move(listeners)}, self_{std::move(self)} {}

  // Accepts new clients, continues their handshakes, and appends the connections that are now authenticated.
  void advance(std::vector<connection>& authenticated) {
    for (const os::descriptor& listener : listeners_)
      for (std::size_t i = 0; i < max_pending / 4; ++i) {
        os::descriptor socket = accept(listener);
        if (!socket) break;
        if (pending_.size() == max_pending) make_room();
        pending_.emplace_back().socket = message_socket{std::move(socket), message_socket::max_handshake_bytes};
        if (!read_handshake(pending_.back(), authenticated)) pending_.pop_back();
      }
    pending_.remove_if([&](pending_connection& pending) { return !read_handshake(pending, authenticated); });
  }

  void watch(os::poll_set& set) const {
    for (const os::descriptor& listener : listeners_) os::watch(set, listener);
    for (const pending_connection& pending : pending_) pending.socket.watch(set);
  }

  void close() {
    listeners_.clear();
    pending_.clear();
  }

 private:
  static constexpr std::size_t max_pending = 64;

  struct pending_connection {
    message_socket socket;
    connection_key key;
    std::string transcript;  // empty until the hello has come
    std::string hello_mac;   // set only if it is valid, and no other pending connection has presented it
    instant deadline = clock::now() + 10s;
  };

  // Drops the oldest client without a valid hello, so that a flood of them cannot keep a rank out. If there is none it
  // drops the oldest of all, and that rank dials again.
  void make_room() {
    const auto unverified = std::ranges::find(pending_, "", &pending_connection::hello_mac);
    pending_.erase(unverified != pending_.end() ? unverified : pending_.begin());
  }

  // Running out of descriptors is an error only if no client without a valid hello is left to drop.
  os::descriptor accept(const os::descriptor& listener) {
    for (;;) {
      os::descriptor socket = os::accept(listener);
      const int problem = errno;
      if (socket || (problem != EMFILE && problem != ENFILE) || !os::is_ready(listener)) return socket;
      if (std::ranges::find(pending_, "", &pending_connection::hello_mac) == pending_.end())
        os::fail_to("accept a connection", problem);
      make_room();
    }
  }

  // Handles the client's next message. Returns false once the handshake is over, whether or not it has succeeded.
  bool read_handshake(pending_connection& pending, std::vector<connection>& authenticated) const {
    const std::optional<std::string> message = pending.socket.receive();
    if (!message) return !pending.socket.ended() && clock::now() < pending.deadline;
    if (pending.transcript.empty()) return answer_hello(pending, *message);
    const bool authentic = same_mac(*message, handshake_mac(self_, "dialer", pending.transcript));
    pending.socket.send(authentic ? handshake_mac(self_, "acceptor", pending.transcript) : "");
    if (authentic) authenticated.push_back({.key = pending.key, .socket = pending.socket.release()});
    return false;
  }

  // Replies with a challenge, and returns whether the handshake goes on. A malformed hello gets no reply.
  [[gnu::cold]] bool answer_hello(pending_connection& pending, const std::string& hello) const {
    hello_reply answer = hello_reply::wrong_version;
    try {
      reader in{hello};
      if (in.view() != magic) return false;
      if (in.number() == wire_version) {
        answer = in.view() == self_.job && in.index() == self_.rank ? hello_reply::accepted : hello_reply::wrong_peer;
        if (answer == hello_reply::accepted) {
          pending.key.peer = in.index();
          pending.key.purpose = in.choice(purpose::memory);
          pending.key.id = in.number();
          const std::string_view nonce = in.view();
          const std::string expected_mac =
              handshake_mac(self_, "hello",
                            pack(magic, wire_version, self_.job, self_.rank, pending.key.peer, pending.key.purpose,
                                 pending.key.id, nonce));
          if (same_mac(in.view(), expected_mac) &&
              std::ranges::find(pending_, expected_mac, &pending_connection::hello_mac) == pending_.end())
            pending.hello_mac = expected_mac;
        }
      }
    } catch (const error&) {
      return false;
    }
    const std::string challenge = pack(magic, wire_version, answer, os::random_bytes(nonce_bytes));
    pending.transcript = hello + challenge;
    pending.socket.send(challenge);
    return answer == hello_reply::accepted;
  }

  std::vector<os::descriptor> listeners_;
  credentials self_;
  std::list<pending_connection> pending_;
};

}  // namespace rondo::detail::wire
