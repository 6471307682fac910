// How every connection begins. Each end proves that it knows the key, over a nonce that the other end chose:
//
//   dialer      hello: magic, version, job, callee, caller, purpose, ticket, nonce, MAC    ->
//            <- welcome and a nonce; or wrong number; or wrong version                      acceptor
//               HMAC(key, "dialer", hello, nonce)                                          ->
//            <- HMAC(key, "acceptor", hello, nonce); or nothing, if the first was wrong
//
// A recording is of no use, since both nonces are fresh, and the acceptor signs nothing for a stranger. The hello's
// own MAC proves nothing, and only keeps its sender's place in a crowd.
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

enum class purpose : std::uint8_t { rendezvous, control, tcp, shm, memory };
enum class hello_reply : std::uint8_t { accepted, wrong_peer, wrong_version };

// Who one is, and the proof of it.
struct credentials {
  std::string job;  // public; a rendezvous may have none
  std::string key;
  int rank = 0;
};

// What a connection is for. The ticket tells apart those between one pair of ranks for one purpose.
struct connection_key {
  wire::purpose purpose = wire::purpose::rendezvous;
  int peer = 0;
  std::uint64_t id = 0;

  // It carries nothing, and only asks the callee to dial.
  [[nodiscard]] bool is_connect_request() const {
    return (purpose == purpose::tcp || purpose == purpose::shm) && id != 0;
  }
};

struct connection {
  connection_key key;
  os::descriptor socket;

  explicit operator bool() const { return static_cast<bool>(socket); }
};

[[gnu::cold]] inline std::string handshake_mac(const credentials& self, std::string_view role,
                                               std::string_view transcript) {
  return hmac(self.key, pack(role, transcript));
}

}  // namespace rondo::detail::wire
