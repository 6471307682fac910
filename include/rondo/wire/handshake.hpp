// The challenge-response handshake that starts every connection. Each side proves that it knows the job's key, over a
// nonce that the other side has chosen:
//
//   dialer                                                                                       acceptor
//      hello: magic, version, job, acceptor's rank, dialer's rank, purpose, id, nonce, MAC   ->
//   <- challenge: magic, version, a hello_reply, nonce
//      HMAC(key, "dialer", hello, challenge)                                                 ->
//   <- HMAC(key, "acceptor", hello, challenge), or an empty message if the dialer's was wrong
//
// Both nonces are fresh, so a recorded handshake cannot be replayed, and the acceptor signs nothing until the dialer
// has authenticated. The hello's own MAC authenticates nothing. It only tells the acceptor which clients to drop last.
#pragma once

#include <cstdint>
#include <rondo/core/version.hpp>
#include <rondo/os/descriptor.hpp>
#include <rondo/wire/codec.hpp>
#include <rondo/wire/hmac.hpp>
#include <string>
#include <string_view>

namespace rondo::detail::wire {

inline constexpr std::string_view magic = "rondo";
inline constexpr std::size_t nonce_bytes = 16;

// What a connection is for: the start-up rendezvous, the control mesh, TCP data, a shared-memory ring, or passing a
// descriptor of shared memory.
enum class purpose : std::uint8_t { rendezvous, control, tcp, shm, memory };
enum class hello_reply : std::uint8_t { accepted, wrong_peer, wrong_version };

// One side's identity, and the key that proves it.
struct credentials {
  std::string job;  // not secret; may be empty at the start-up rendezvous
  std::string key;
  int rank = 0;
};

// Identifies a connection. `id` distinguishes those that one pair of ranks has for the same purpose.
struct connection_key {
  wire::purpose purpose = wire::purpose::rendezvous;
  int peer = 0;
  std::uint64_t id = 0;

  // Whether the connection carries no data, and only asks the acceptor to dial back.
  [[nodiscard]] bool is_connect_request() const {
    return (purpose == purpose::tcp || purpose == purpose::shm) && id != 0;
  }
};

struct connection {
  connection_key key;
  os::descriptor socket;

  explicit operator bool() const { return static_cast<bool>(socket); }
};

inline std::string handshake_mac(const credentials& self, std::string_view role, std::string_view transcript) {
  return hmac(self.key, pack(role, transcript));
}

}  // namespace rondo::detail::wire
