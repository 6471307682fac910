// The listening end of the handshake. It never blocks, and a stranger costs it one descriptor for a bounded time.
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

  // Appends to `proven` those who have now shown that they belong.
  [[gnu::cold]] void advance(std::vector<connection>& proven) {
    for (const os::descriptor& listener : listeners_)
      for (std::size_t i = 0; i < most_callers / 4; ++i) {
        os::descriptor socket = accept(listener);
        if (!socket) break;
        if (callers_.size() == most_callers) make_room();
        callers_.emplace_back().line = message_socket{std::move(socket), message_socket::max_handshake_bytes};
        if (!hear(callers_.back(), proven)) callers_.pop_back();
      }
    callers_.remove_if([&](caller& c) { return !hear(c, proven); });
  }

  [[gnu::cold]] void watch(os::poll_set& set) const {
    for (const os::descriptor& listener : listeners_) os::watch(set, listener);
    for (const caller& c : callers_) c.line.watch(set);
  }

  void close() {
    listeners_.clear();
    callers_.clear();
  }

 private:
  static constexpr std::size_t most_callers = 64;

  struct caller {
    message_socket line;
    connection_key key;
    std::string transcript;  // empty until the hello has come
    std::string voucher;     // the hello's MAC, if that is right and no other caller has shown it
    instant deadline = clock::now() + 10s;
  };

  // The oldest stranger goes, so no crowd of them can keep a rank out. A rank that is dropped dials again.
  [[gnu::cold]] void make_room() {
    const auto stranger = std::ranges::find(callers_, "", &caller::voucher);
    callers_.erase(stranger != callers_.end() ? stranger : callers_.begin());
  }

  // Running out of descriptors is no failure while strangers hold some.
  [[gnu::cold]] os::descriptor accept(const os::descriptor& listener) {
    for (;; make_room()) {
      os::descriptor socket = os::accept(listener);
      const int problem = errno;
      if (socket || (problem != EMFILE && problem != ENFILE) || !os::is_ready(listener)) return socket;
      if (std::ranges::find(callers_, "", &caller::voucher) == callers_.end())
        os::fail_to("accept a connection", problem);
    }
  }

  // False once there is no more to do with this caller.
  [[gnu::cold]] bool hear(caller& c, std::vector<connection>& proven) const {
    const std::optional<std::string> message = c.line.receive();
    if (!message) return !c.line.ended() && clock::now() < c.deadline;
    if (c.transcript.empty()) return greet(c, *message);
    const bool genuine = same_mac(*message, handshake_mac(self_, "dialer", c.transcript));
    c.line.send(genuine ? handshake_mac(self_, "acceptor", c.transcript) : "");
    if (genuine) proven.push_back({.key = c.key, .socket = c.line.release()});
    return false;
  }

  [[gnu::cold]] bool greet(caller& c, const std::string& hello) const {
    greeting answer = greeting::wrong_version;
    try {
      reader in{hello};
      if (in.view() != magic) return false;
      if (in.number() == wire_version) {
        answer = in.view() == self_.job && in.index() == self_.rank ? greeting::welcome : greeting::wrong_number;
        if (answer == greeting::welcome) {
          c.key.peer = in.index();
          c.key.purpose = in.choice(purpose::memory);
          c.key.id = in.number();
          const std::string_view nonce = in.view();
          const std::string due = handshake_mac(
              self_, "hello",
              pack(magic, wire_version, self_.job, self_.rank, c.key.peer, c.key.purpose, c.key.id, nonce));
          if (same_mac(in.view(), due) && std::ranges::find(callers_, due, &caller::voucher) == callers_.end())
            c.voucher = due;
        }
      }
    } catch (const error&) {
      return false;
    }
    const std::string challenge = pack(magic, wire_version, answer, os::random_bytes(nonce_bytes));
    c.transcript = hello + challenge;
    c.line.send(challenge);
    return answer == greeting::welcome;
  }

  std::vector<os::descriptor> listeners_;
  credentials self_;
  std::list<caller> callers_;
};

}  // namespace rondo::detail::wire
