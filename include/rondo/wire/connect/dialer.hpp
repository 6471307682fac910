// The connecting side of the connection handshake. It never blocks, and keeps trying until it succeeds or its owner
// gives up.
//
// An address is judged only by whether the right peer answers there. The addresses are tried in order, with overlapping
// attempts as in Happy Eyeballs, so one that drops packets causes only a short delay.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <rondo/os/tcp_status.hpp>
#include <rondo/wire/connect/handshake.hpp>
#include <rondo/wire/stream/message_socket.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail::wire {

// How many of a peer's addresses show that it is not there: nothing listens, or another job or rank answers.
enum class refusals : std::uint8_t { none, some, all };

// An answer that trying again will not change.
struct rejection {
  errc code;
  std::string advice;
  bool wrong_key = false;
};

struct dial_request {
  std::vector<os::address> routes;
  std::string acceptor;  // its id
  connection_key key{};
  interval retry_period = 3s;  // after which a connection that has not been answered is started afresh
};

// For a first connection, whose round trip is not known.
inline interval first_retry_period(interval liveness) { return std::clamp<interval>(liveness / 4, 250ms, 3s); }

// After which the kernel probes a connection that is idle.
inline interval keep_alive_period(interval liveness) { return std::clamp<interval>(liveness / 4, 1s, 15s); }

class dialer {
 public:
  // Control traffic goes in segments that fit any path, so that ranks still hear each other where the MTU is wrong.
  static constexpr int small_segment = 1200;

  dialer(const dial_request& request, credentials self)
      : self_{std::move(self)},
        acceptor_{request.acceptor},
        key_{request.key},
        retry_period_{request.retry_period},
        attempts_(request.routes.size()) {
    for (std::size_t i = 0; i < attempts_.size(); ++i) attempts_[i].to = request.routes[i];
  }

  // Returns the connection once it is authenticated, and an empty one before.
  [[gnu::cold]] connection advance() {
    bool earlier_ones_have_failed = true;
    for (attempt& a : attempts_) {
      const instant now = clock::now();
      if (a.link.socket && now >= a.due) stop(a, outcome::interrupted, "");
      const bool may_start = a.tries != 0 ? now >= a.due : earlier_ones_have_failed || now >= next_start_;
      if (!a.link.socket && may_start) start(a);
      if (a.link.socket && continue_handshake(a)) return {key_, std::move(a.link.socket)};
      earlier_ones_have_failed &= a.failed;
    }
    return {};
  }

  // Also brings `wake_at` forward to when `advance` must be called again.
  void watch(os::poll_set& set, instant& wake_at) const {
    for (const attempt& a : attempts_) {
      if (a.link.socket) a.link.socket.watch(set, a.at != stage::connecting, a.at == stage::connecting);
      wake_at = std::min(wake_at, a.tries != 0 ? a.due : next_start_);
    }
  }

  [[nodiscard]] const connection_key& key() const { return key_; }

  [[nodiscard]] bool has_routes() const { return !attempts_.empty(); }

  // Whether the last try at every address has failed outright.
  [[nodiscard]] bool exhausted() const { return std::ranges::all_of(attempts_, &attempt::failed); }

  [[nodiscard]] refusals refused() const {
    if (std::ranges::none_of(attempts_, &attempt::refused)) return refusals::none;
    return std::ranges::all_of(attempts_, &attempt::refused) ? refusals::all : refusals::some;
  }
  [[nodiscard]] bool refused_at_first_route() const { return !attempts_.empty() && attempts_.front().refused; }

  [[nodiscard]] const std::optional<rejection>& rejected() const { return rejection_; }

  // The outcome at each address, for an error message.
  [[nodiscard]] std::string report() const {
    std::string all;
    for (const attempt& a : attempts_) {
      const bool says_nothing = a.to.family == os::address::local && a.refused && attempts_.size() > 1;
      const std::string where = a.to.family == os::address::local ? "on this host" : a.to.to_string();
      if (!says_nothing) all += text(all.empty() ? "" : "; ", where, ": ", a.failure.empty() ? "no answer" : a.failure);
    }
    return all.empty() ? "it has no address that this host can use" : all;
  }

 private:
  enum class stage : std::uint8_t { connecting, awaiting_reply, proving };
  enum class outcome : std::uint8_t { interrupted, failed, refused };

  static constexpr interval stagger = 100ms;

  struct attempt {
    os::address to;
    message_socket link;
    stage at = stage::connecting;
    std::string secret, transcript;
    bool needs_tls = false;
    int tries = 0;
    instant due;  // when to give this try up or, between tries, to start the next

    // Of the last try.
    std::string failure;
    bool failed = false, refused = false;
  };

  static interval doubled(interval first, int times) { return first * (1 << std::min(times, 10)); }

  void start(attempt& a) {
    if (a.tries == 0) next_start_ = clock::now() + stagger;
    ++a.tries;
    a.at = stage::connecting;
    if (key_.is_further_subflow() && os::is_among_last(os::reserve_descriptor())) return stop_on(a, EMFILE);
    os::socket_result started = os::start_connecting(a.to, key_.purpose == purpose::tcp ? 0 : small_segment);
    if (!started.socket) return stop_on(a, started.problem);
    a.link = {secure_socket{std::move(started.socket)}, max_handshake_bytes};
    a.due = clock::now() + retry_period_;
  }

  // An interrupted try is repeated soon: the backlog was full, the acceptor was not ready, or the connection broke.
  void stop(attempt& a, outcome how, std::string failure) const {
    a.link.socket.abandon();
    a.failed = how != outcome::interrupted;
    a.refused = how == outcome::refused;
    a.failure = std::move(failure);
    a.due = clock::now() + std::min<interval>({doubled(a.failed ? 10ms : 500us, a.tries), retry_period_ / 2, 250ms});
  }

  void stop_on(attempt& a, int problem) const {
    if (problem == EAGAIN) return stop(a, outcome::interrupted, "");
    if (a.at != stage::connecting || problem == ECONNRESET || problem == ECONNABORTED || problem == EPIPE)
      return stop(a, outcome::interrupted, "the handshake was cut short");
    const bool by_firewall = a.link.socket && os::tcp_status::of(a.link.socket.descriptor()).refused_by_icmp();
    if (problem == ECONNREFUSED && by_firewall) return stop(a, outcome::failed, "a firewall rejects it");
    stop(a, problem == ECONNREFUSED ? outcome::refused : outcome::failed, os::errno_text(problem));
  }

  void reject(attempt& a, errc code, std::string failure, std::string_view advice, bool wrong_key = false) {
    stop(a, outcome::failed, std::move(failure));
    rejection_ = {code, std::string{advice}, wrong_key};
  }

  // Returns true when the peer has proved itself.
  bool continue_handshake(attempt& a) {
    if (a.at == stage::connecting) send_hello(a);
    if (!a.link.socket || a.at == stage::connecting) return false;
    return a.link.socket.tls() != nullptr ? continue_tls(a) : continue_challenge(a);
  }

  void send_hello(attempt& a) {
    const os::descriptor& socket = a.link.socket.descriptor();
    if (!os::is_ready(socket, POLLOUT)) return;
    if (const int problem = os::connection_problem(socket)) return stop_on(a, problem);

    // A host that has answered gets more time, and the later addresses wait for it.
    a.at = stage::awaiting_reply;
    a.due = clock::now() + (a.to.family == os::address::local ? never : doubled(4 * retry_period_, a.tries / 4));
    if (a.tries == 1) next_start_ = clock::now() + (10 * stagger);
    connection_key seen_by_peer = key_;
    seen_by_peer.peer = self_.rank;
    a.transcript = hello{.acceptor = acceptor_, .security = self_.security, .key = seen_by_peer}.pack();
    try {
      const bool encrypts = self_.security == security_level::encrypted && (a.needs_tls || leaves_host(socket));
      if (encrypts) openssl::get();
      a.secret = self_.key_for(key_.peer, socket);
      if (encrypts) {
        a.link.socket.start_tls(a.transcript, a.secret).connect();
        return a.link.flush();
      }
    } catch (const error& problem) {
      const std::string_view words = problem.message();
      const std::size_t line_end = std::min(words.find('\n'), words.size());
      return reject(a, problem.code(), std::string{words.substr(0, line_end)}, trimmed(words.substr(line_end)));
    }
    a.transcript += pack(handshake_mac(a.secret, "hello", a.transcript));
    a.link.send(a.transcript);
  }

  bool continue_tls(attempt& a) {
    if (a.at == stage::awaiting_reply) read_refusal(a);
    if (!a.link.socket || a.at == stage::awaiting_reply) return false;
    const os::io_result done = a.link.socket.tls()->connect();
    if (!done) stop_on(a, errno);
    a.link.flush();
    return done == 1;
  }

  // An acceptor that refuses answers with a short message of rondo's, and not with a TLS record.
  void read_refusal(attempt& a) {
    std::array<char, max_handshake_bytes> bytes{};
    const os::io_result arrived = peek(a.link.socket.descriptor(), bytes[0]);
    if (!arrived) return stop_on(a, errno);
    if (*arrived == 0) return;
    if (bytes[0] == tls_session::handshake_record) {
      a.at = stage::proving;
      return;
    }
    const std::size_t length = os::receive_some(a.link.socket.descriptor(), bytes.data(), bytes.size()).value_or(0);
    if (read_reply(a, std::string_view{bytes.data(), length}.substr(std::min(length, sizeof(std::uint32_t)))))
      stop(a, outcome::failed, "it answers without TLS");
  }

  // Only one attempt goes on to prove itself, or the acceptor could get two connections.
  bool continue_challenge(attempt& a) {
    a.link.flush();
    const std::optional<std::string> message = a.link.receive();
    if (!message) {
      if (a.link.ended()) stop_on(a, a.link.problem());
      return false;
    }
    if (a.at == stage::proving) {
      const bool authentic = same_mac(*message, handshake_mac(a.secret, "acceptor", a.transcript));
      if (!authentic) reject_key(a);
      return authentic;
    }
    if (!read_reply(a, *message)) return false;
    const auto is_proving = [](const attempt& other) { return other.link.socket && other.at == stage::proving; };
    if (std::ranges::any_of(attempts_, is_proving)) {
      stop(a, outcome::interrupted, "");
      return false;
    }
    a.at = stage::proving;
    a.transcript += *message;
    a.link.send(handshake_mac(a.secret, "dialer", a.transcript));
    return false;
  }

  // Returns whether the acceptor has accepted the hello. If not, this try is over.
  bool read_reply(attempt& a, std::string_view reply) try {
    reader in{reply};
    if (in.view() != magic) reader::malformed();
    if (const std::uint64_t version = in.number(); version != wire_version) {
      reject(a, errc::mismatch, text("it speaks wire version ", version, ", and this rank speaks ", wire_version),
             "Build all ranks with the same rondo.");
      return false;
    }
    const hello_reply answer = in.choice(hello_reply::not_ready);
    in.view();
    act_on(a, answer, in.choice(security_level::open));
    return answer == hello_reply::accepted;
  } catch (const error&) {
    stop(a, outcome::failed, "another program answers there");
    return false;
  }

  void act_on(attempt& a, hello_reply answer, security_level their_level) {
    switch (answer) {
      case hello_reply::accepted: return;
      case hello_reply::wrong_peer:
      case hello_reply::wrong_version: return stop(a, outcome::refused, "another job or rank answers there");
      case hello_reply::wrong_key: return reject_key(a);
      case hello_reply::no_key:
        return reject(a, errc::bootstrap, "it has no credential for this rank", credential_advice);
      case hello_reply::no_openssl: return reject(a, errc::bootstrap, "its host lacks OpenSSL", openssl_advice);
      case hello_reply::wrong_security:
        return reject(a, errc::mismatch,
                      text("its security is ", name_of(their_level), ", and this rank's is ", name_of(self_.security)),
                      "Give all ranks the same RONDO_SECURITY.");
      case hello_reply::needs_tls: a.needs_tls = true; [[fallthrough]];
      case hello_reply::not_ready: return stop(a, outcome::interrupted, "it is still joining");
    }
  }

  void reject_key(attempt& a) {
    if (!self_.shared_key.empty())
      return reject(a, errc::bootstrap, "it has another secret",
                    "Give all ranks the same RONDO_SECRET, and each job its own rendezvous.", true);
    reject(a, errc::bootstrap, "it has another secret or key file, so the two share no credential", credential_advice);
  }

  credentials self_;
  std::string acceptor_;
  connection_key key_;
  interval retry_period_;
  std::vector<attempt> attempts_;
  instant next_start_;
  std::optional<rejection> rejection_;
};

}  // namespace rondo::detail::wire
