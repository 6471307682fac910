// The accepting side of the connection handshake. It never blocks.
//
// A rank's hello is there as soon as its connection is, so a client that has not shown a valid one is most likely a
// stranger. A process holds only a few of those, and none when it is short of descriptors.
#pragma once

#include <algorithm>
#include <atomic>
#include <list>
#include <memory>
#include <rondo/core/stopwatch.hpp>
#include <rondo/wire/connect/listener.hpp>
#include <rondo/wire/stream/message_socket.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail::wire {

class acceptor {
 public:
  // Dialers that ask for `id` are told to try again until `open` has been called.
  acceptor(listeners sockets, std::string id)
      : listeners_{std::move(sockets)}, inbox_{std::make_shared<inbox>(std::move(id))} {
    for (const std::shared_ptr<listener>& each : listeners_) each->add(inbox_);
  }

  void open(credentials self) { inbox_->open(std::move(self)); }

  // Accepts new clients, continues their handshakes, and appends the connections that are now authenticated.
  void advance(std::vector<connection>& authenticated) {
    if (!inbox_) return;
    cannot_accept_ = false;
    for (const std::shared_ptr<listener>& source : listeners_)
      for (std::size_t i = 0; i < max_pending / 4 && has_room(); ++i)
        if (!os::is_ready(source->socket) || !accept(source)) break;
    pending_.remove_if([&](client& each) { return !continue_handshake(each); });
    for (connection& each : inbox_->take_all()) authenticated.push_back(std::move(each));
  }

  void watch(os::poll_set& set) const {
    if (inbox_) inbox_->watch(set);
    if (!cannot_accept_ && has_room())
      for (const std::shared_ptr<listener>& each : listeners_) os::watch(set, each->socket);
    for (const client& each : pending_) each.link.watch(set);
  }

  // Why the last client that asked for this acceptor was refused, or an empty string.
  [[nodiscard]] const std::string& last_refusal() const { return last_refusal_; }

  void close_to_other_hosts() {
    std::erase_if(listeners_, [](const std::shared_ptr<listener>& each) {
      return each->address.family != os::address::local && !each->address.loopback();
    });
  }

  void close() {
    listeners_.clear();
    pending_.clear();
    inbox_.reset();
    reserve_ = {};
  }

 private:
  static constexpr std::size_t max_pending = 64;
  static constexpr int max_strangers = 4;

  static inline std::atomic<int> strangers_ = 0;  // in all of the process's acceptors

  struct forget_stranger {
    void operator()(std::atomic<int>* count) const { --*count; }
  };

  struct client {
    std::weak_ptr<listener> source;
    message_socket link;
    stopwatch age{};
    bool has_spoken = false;
    std::unique_ptr<std::atomic<int>, forget_stranger> counted{};  // set while it counts as a stranger

    // From its hello.
    std::weak_ptr<inbox> target{};
    connection_key key{};
    std::string secret{}, nonce{};
    security_level own_level = security_level::encrypted;
    bool verified = false;     // the hello was made with the key, and no other pending client has presented it
    std::string transcript{};  // without TLS, once the hello has been answered
  };

  void admit(const std::shared_ptr<listener>& source, os::descriptor socket) {
    const bool same_user = is_same_user(socket);
    const bool descriptors_are_short = os::is_among_last(socket);
    client fresh{.source = source, .link = {secure_socket{std::move(socket)}, max_handshake_bytes}};
    if (!continue_handshake(fresh)) return;
    if (descriptors_are_short && fresh.key.is_further_subflow()) return fresh.link.socket.abandon();
    if (!fresh.verified && !same_user) {
      if (strangers_ >= max_strangers) drop_oldest([](const client& each) { return each.counted != nullptr; });
      if (strangers_ >= max_strangers || descriptors_are_short) return;
      ++strangers_;
      fresh.counted.reset(&strangers_);
    }
    // If all are verified the oldest goes, and that rank dials again.
    if (pending_.size() == max_pending && !drop_oldest(is_unverified)) pending_.pop_front();
    pending_.push_back(std::move(fresh));
  }

  // When thousands of ranks dial at once, those in the middle of their handshakes get a moment to finish, while the
  // others wait in the kernel's backlog.
  [[nodiscard]] bool has_room() const {
    return pending_.size() < max_pending || std::ranges::any_of(pending_, is_unverified) ||
           pending_.front().age.elapsed() > 1s;
  }

  static bool is_unverified(const client& each) { return !each.verified; }

  bool drop_oldest(bool (*qualifies)(const client&)) {
    const auto found = std::ranges::find_if(pending_, qualifies);
    if (found == pending_.end()) return false;
    pending_.erase(found);
    return true;
  }

  // Returns false if no client was waiting.
  bool accept(const std::shared_ptr<listener>& source) {
    for (;;) {
      if (os::descriptor socket = os::accept(source->socket)) {
        admit(source, std::move(socket));
        return true;
      }
      if ((errno != EMFILE && errno != ENFILE) || !os::is_ready(source->socket)) return false;
      if (!drop_oldest(is_unverified)) return turn_away(source);
    }
  }

  // With no descriptor left, the reserved one serves to see who is there. It is an error only if the job needs them.
  bool turn_away(const std::shared_ptr<listener>& source) {
    reserve_ = {};
    client c{.source = source, .link = {secure_socket{os::accept(source->socket)}, max_handshake_bytes}};
    cannot_accept_ = !c.link.socket;
    const bool is_needed = !cannot_accept_ && (is_same_user(c.link.socket.descriptor()) ||
                                               (continue_handshake(c) && c.verified && !c.key.is_further_subflow()));
    c.link.socket.abandon();
    reserve_ = os::reserve_descriptor();
    if (is_needed) os::fail_to("accept a connection", EMFILE);
    return !cannot_accept_;
  }

  // Returns false once the handshake is over, whether or not it has succeeded.
  [[gnu::cold]] bool continue_handshake(client& c) {
    if (c.age.elapsed() > 10s) return false;
    if (!c.has_spoken) {
      char first = 0;
      const os::io_result arrived = peek(c.link.socket.descriptor(), first);
      if (arrived != 1) return arrived.has_value();
      c.has_spoken = true;
      if (first == tls_session::handshake_record) {
        if (openssl::find() == nullptr) return refuse(c, hello_reply::no_openssl);
        c.link.socket.start_tls();
      }
    }
    return c.link.socket.tls() != nullptr ? continue_tls(c) : continue_challenge(c);
  }

  bool continue_tls(client& c) {
    std::optional<hello_reply> answer;
    const os::io_result done = c.link.socket.tls()->accept([&](std::string_view identity) {
      reader in{identity};
      answer = look_up(c, in, true);
      return answer == hello_reply::accepted ? c.secret : "";
    });
    if (!done) return answer && refuse(c, answer == hello_reply::accepted ? hello_reply::wrong_key : *answer);
    if (answer == hello_reply::accepted) note_verified(c);
    c.link.flush();
    if (*done != 0) deliver(c);
    return *done == 0;
  }

  bool continue_challenge(client& c) {
    const std::optional<std::string> message = c.link.receive();
    if (!message) return !c.link.ended();
    if (c.transcript.empty()) return answer_hello(c, *message);
    const bool authentic = same_mac(*message, handshake_mac(c.secret, "dialer", c.transcript));
    c.link.send(authentic ? handshake_mac(c.secret, "acceptor", c.transcript) : "");
    if (authentic) {
      deliver(c);
    } else {
      note_refusal(c, "it has another credential");
    }
    return false;
  }

  // Replies with a challenge, and returns whether the handshake goes on. A malformed hello gets no reply.
  bool answer_hello(client& c, const std::string& message) try {
    reader in{message};
    if (const hello_reply answer = look_up(c, in, false); answer != hello_reply::accepted) return refuse(c, answer);
    const std::string_view mac = in.view();
    const std::string_view signed_part = std::string_view{message}.substr(0, message.size() - mac.size() - 1);
    if (same_mac(mac, handshake_mac(c.secret, "hello", signed_part))) note_verified(c);
    const std::string challenge = pack_reply(hello_reply::accepted, c.own_level);
    c.transcript = message + challenge;
    c.link.send(challenge);
    return true;
  } catch (const error&) {
    return false;
  }

  // Reads a hello, and finds its acceptor and its key. Throws if it is malformed.
  hello_reply look_up(client& c, reader& in, bool encrypted) {
    if (in.view() != magic) reader::malformed();
    if (in.number() != wire_version) return hello_reply::wrong_version;
    hello request = hello::read(in);
    const std::shared_ptr<listener> source = c.source.lock();
    const std::shared_ptr<inbox> target = source ? source->find(request.acceptor) : nullptr;
    if (!target) return hello_reply::wrong_peer;
    const std::shared_ptr<const credentials> self = target->self();
    if (!self) return hello_reply::not_ready;
    c.target = target;
    c.key = request.key;
    c.nonce = std::move(request.nonce);
    c.own_level = self->any_security ? request.security : self->security;
    if (request.security != c.own_level) return hello_reply::wrong_security;
    const os::descriptor& socket = c.link.socket.descriptor();
    if (!encrypted && c.own_level == security_level::encrypted && leaves_host(socket)) return hello_reply::needs_tls;
    try {
      c.secret = self->key_for(c.key.peer, socket);
    } catch (const error& problem) {
      note_refusal(c, problem.message());
      return hello_reply::no_key;
    }
    return hello_reply::accepted;
  }

  void note_verified(client& c) {
    const auto has_same_hello = [&](const client& other) { return other.verified && other.nonce == c.nonce; };
    if (std::ranges::any_of(pending_, has_same_hello)) return;
    c.verified = true;
    c.counted.reset();
  }

  // The reply takes the place of TLS's alert, which could not give the reason. Returns false.
  bool refuse(client& c, hello_reply answer) {
    if (answer == hello_reply::wrong_key) note_refusal(c, "it has another credential");
    if (answer == hello_reply::wrong_security) note_refusal(c, "it has another RONDO_SECURITY");
    if (answer == hello_reply::no_openssl)
      last_refusal_ = text("a process on another host was refused, since OpenSSL is missing here\n", openssl_advice);
    const std::string reply = framed(pack_reply(answer, c.own_level));
    os::send_some(c.link.socket.descriptor(), reply.data(), reply.size());
    return false;
  }

  void note_refusal(const client& c, std::string_view reason) {
    if (c.target.lock() == inbox_)
      last_refusal_ = text("a process that came as rank ", c.key.peer, " was refused: ", reason);
  }

  static void deliver(client& c) {
    if (const std::shared_ptr<inbox> target = c.target.lock()) target->put({c.key, std::move(c.link.socket)});
  }

  listeners listeners_;
  std::shared_ptr<inbox> inbox_;  // null once it is closed
  std::list<client> pending_;
  os::descriptor reserve_ = os::reserve_descriptor();
  bool cannot_accept_ = false;  // another thread has taken even that, so clients wait for the next `advance`
  std::string last_refusal_;
};

}  // namespace rondo::detail::wire
