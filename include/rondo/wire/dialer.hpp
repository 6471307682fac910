// The connecting side of the connection handshake. It never blocks.
//
// An address is judged only by whether the right peer answers there. The addresses are tried in order, with overlapping
// attempts as in Happy Eyeballs, so one that drops packets causes only a short delay. Only one attempt goes on to
// authenticate.
#pragma once

#include <algorithm>
#include <cstdint>
#include <rondo/core/duration.hpp>
#include <rondo/os/host.hpp>
#include <rondo/wire/handshake.hpp>
#include <rondo/wire/message_socket.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail::wire {

// How many of a peer's addresses refused the connection, or were answered by another job or rank.
enum class refusals : std::uint8_t { none, some, all };

class dialer {
 public:
  enum class state : std::uint8_t { trying, connected, nobody_there, wrong_secret, wrong_version };

  // The delay between attempts. Call `advance` at least this often.
  static constexpr interval stagger = 100ms;

  dialer(const std::vector<os::address>& routes, credentials self, connection_key key)
      : self_{std::move(self)}, key_{key}, attempts_(routes.size()) {
    for (std::size_t i = 0; i < routes.size(); ++i) attempts_[i].to = routes[i];
  }

  state advance() {
    bool any_live = false;
    for (attempt& a : attempts_) {
      const bool due = clock::now() >= next_start_ || (!any_live && !a.tried);
      if (a.failure.empty() && !a.socket.open() && due) start(a);
      if (a.socket.open()) read_handshake(a);
      if (state_ != state::trying) return state_;
      any_live |= a.failure.empty();
    }
    return any_live ? state::trying : state::nobody_there;
  }

  void watch(os::poll_set& set) const {
    for (const attempt& a : attempts_) a.socket.watch(set);
  }

  [[nodiscard]] refusals refused() const {
    if (std::ranges::none_of(attempts_, &attempt::refused)) return refusals::none;
    return std::ranges::all_of(attempts_, &attempt::refused) ? refusals::all : refusals::some;
  }

  [[nodiscard]] const connection_key& key() const { return key_; }
  connection take() { return {.key = key_, .socket = std::move(socket_)}; }

  // The outcome at each address, for an error message.
  [[nodiscard]] std::string report() const {
    std::string all;
    for (const attempt& a : attempts_)
      all += text(all.empty() ? "" : "; ", a.to.to_string(), ": ", a.failure.empty() ? "no answer" : a.failure);
    return all.empty() ? "it has no address that this host can use" : all;
  }

 private:
  struct attempt {
    os::address to;
    message_socket socket;
    std::string transcript, failure;
    bool tried = false, proving = false, refused = false;
  };

  [[gnu::cold]] void start(attempt& a) {
    next_start_ = clock::now() + stagger;
    a.tried = true;
    os::socket_result started = os::start_connecting(a.to);
    if (!started.socket) {
      on_closed(a, started.problem);
      return;
    }
    a.socket = message_socket{std::move(started.socket), message_socket::max_handshake_bytes};
    a.transcript = pack(magic, wire_version, self_.job, key_.peer, self_.rank, key_.purpose, key_.id,
                        os::random_bytes(nonce_bytes));
    a.transcript += pack(handshake_mac(self_, "hello", a.transcript));
    a.socket.send(a.transcript);
  }

  // An attempt is retried, and has not failed, if the listener's backlog was full or the acceptor dropped it to make
  // room.
  static void on_closed(attempt& a, int problem) {
    a.socket = {};
    a.proving = false;
    a.refused = problem == ECONNREFUSED;
    if (problem != EAGAIN && problem != ECONNRESET && problem != EPIPE) a.failure = os::errno_text(problem);
  }

  [[gnu::cold]] void read_handshake(attempt& a) {
    a.socket.flush();
    const std::optional<std::string> message = a.socket.receive();
    if (!message) {
      if (a.socket.ended()) on_closed(a, a.socket.problem());
    } else if (!a.proving) {
      answer_challenge(a, *message);
    } else {
      const bool authentic = same_mac(*message, handshake_mac(self_, "acceptor", a.transcript));
      state_ = authentic ? state::connected : state::wrong_secret;
      a.failure = "it has another secret";  // reported only if the MAC was wrong
      socket_ = a.socket.release();
    }
  }

  [[gnu::cold]] void answer_challenge(attempt& a, const std::string& challenge) {
    try {
      reader in{challenge};
      if (in.view() != magic) reader::malformed();
      if (const std::uint64_t peer_version = in.number(); peer_version != wire_version) {
        a.failure = text("it speaks wire version ", peer_version, ", and this rank speaks ", wire_version);
        state_ = state::wrong_version;
      } else if (in.choice(hello_reply::wrong_version) != hello_reply::accepted) {
        a.failure = "another job or rank answers there";
        a.refused = true;
      }
    } catch (const error&) {
      a.failure = "another program answers there";
    }
    if (!a.failure.empty() || std::ranges::any_of(attempts_, &attempt::proving)) {
      a.socket = {};
      return;
    }
    a.proving = true;
    a.transcript += challenge;
    a.socket.send(handshake_mac(self_, "dialer", a.transcript));
  }

  credentials self_;
  connection_key key_;
  std::vector<attempt> attempts_;
  instant next_start_;
  state state_ = state::trying;
  os::descriptor socket_;
};

}  // namespace rondo::detail::wire
