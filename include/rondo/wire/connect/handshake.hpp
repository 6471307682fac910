// The handshake that starts every connection. The dialer's hello names the acceptor that it wants, since many jobs may
// share a port. Each side then proves that it has their key.
//
// A connection that leaves the host is TLS 1.3 from its first byte. The key is the pre-shared key, and the hello is
// that key's identity:
//
//   dialer                                             acceptor
//      ClientHello, with the hello                  ->
//   <- ServerHello ... Finished; or a reply that refuses
//      Finished                                     ->
//
// Any other connection uses challenge and response, and needs no library:
//
//      hello, HMAC(key, "hello", hello)             ->
//   <- reply, with a nonce
//      HMAC(key, "dialer", hello, reply)            ->
//   <- HMAC(key, "acceptor", hello, reply), or an empty message if the dialer's was wrong
//
// Both sides contribute fresh random bytes, so a recorded handshake cannot be replayed. The hello's own MAC, like TLS's
// binder, only tells the acceptor which clients to drop last.
#pragma once

#include <cstdint>
#include <rondo/core/version.hpp>
#include <rondo/wire/codec.hpp>
#include <rondo/wire/security/credentials.hpp>
#include <rondo/wire/stream/secure_socket.hpp>
#include <string>
#include <string_view>

namespace rondo::detail::wire {

inline constexpr std::string_view magic = "rondo";
inline constexpr std::size_t nonce_bytes = 16;

// What a connection is for: the start-up rendezvous, the control mesh, TCP data, a shared-memory ring, passing a
// workspace's descriptor, or asking for that of the heap's arena whose number is the id.
enum class purpose : std::uint8_t { rendezvous, control, tcp, shm, memory, heap };

struct connection_key {
  wire::purpose purpose = wire::purpose::rendezvous;
  int peer = 0;
  std::uint64_t id = 0;          // distinguishes those that one pair of ranks has for the same purpose
  std::uint64_t generation = 0;  // rises each time that a connection is replaced

  // Whether the connection carries no data, and only asks the acceptor to dial back.
  [[nodiscard]] bool is_connect_request() const { return purpose == purpose::shm && id != 0; }

  // Whether it only adds to a stream's first connection, so that the job can do without it.
  [[nodiscard]] bool is_further_subflow() const { return purpose == purpose::tcp && id != 0; }
};

struct connection {
  connection_key key;
  secure_socket socket;

  explicit operator bool() const { return static_cast<bool>(socket); }
};

struct hello {
  std::string acceptor;  // its id, of at most 16 bytes, which is not secret
  security_level security = security_level::encrypted;
  connection_key key;  // `peer` is the dialer's rank
  std::string nonce = os::random_bytes(nonce_bytes);

  // The magic and the version come first in every release, so that any two releases can report a mismatch.
  [[nodiscard]] std::string pack() const {
    return wire::pack(magic, wire_version, acceptor, security, key.purpose, key.peer, key.id, key.generation, nonce);
  }

  // The caller has read the magic and the version.
  static hello read(reader& in) {
    return {.acceptor = in.bytes(),
            .security = in.choice(security_level::open),
            .key = {in.choice(purpose::heap), in.index(), in.number(), in.number()},
            .nonce = in.bytes()};
  }
};

enum class hello_reply : std::uint8_t {
  accepted,
  wrong_peer,
  wrong_version,
  wrong_security,
  wrong_key,
  no_key,      // the acceptor has no credential for this dialer
  no_openssl,  // the acceptor cannot load it
  needs_tls,   // the connection has come from outside the host, though the dialer took it for a local one
  not_ready,   // the acceptor is still joining its job
};

inline std::string pack_reply(hello_reply answer, security_level own_level) {
  return pack(magic, wire_version, answer, os::random_bytes(nonce_bytes), own_level);
}

inline std::string handshake_mac(std::string_view key, std::string_view role, std::string_view transcript) {
  return hmac(key, pack(role, transcript));
}

// Asks the socket, because two ranks' equal network identities prove nothing: cloned virtual machines have them, and
// so do hosts without /proc.
inline bool leaves_host(const os::descriptor& socket) {
  const os::address own = os::own_address(socket);
  return own.family != os::address::local && !own.loopback() && !own.same_ip(os::peer_address(socket));
}

// The first byte that has arrived, without taking it. The result is that of a read.
inline os::io_result peek(const os::descriptor& socket, char& first) {
  return os::to_io_result(::recv(socket.get(), &first, 1, MSG_PEEK));
}

}  // namespace rondo::detail::wire
