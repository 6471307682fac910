// What one end of a connection proves, and the key with which it does. The key comes from the first of these that
// applies, and both ends choose alike:
//
//   1. a key that all ranks have: the user's secret, or one that came through a private channel of the launcher's
//   2. a secret of the two ranks, from the public keys in the launcher's store
//   3. on a Unix socket none, if the kernel says that the peer is the same user
//   4. the key file in the user's home
#pragma once

#include <unistd.h>

#include <functional>
#include <optional>
#include <rondo/os/procfs.hpp>
#include <rondo/os/socket.hpp>
#include <rondo/wire/codec.hpp>
#include <rondo/wire/security/hmac.hpp>
#include <rondo/wire/security/key_file.hpp>
#include <string>

namespace rondo::detail::wire {

// Inside a user namespace the kernel shows every user that is not mapped there as "nobody", so that number proves
// nothing unless all users are mapped.
inline bool is_same_user(const os::descriptor& socket) {
  constexpr uid_t nobody = 65534;
  if (os::peer_user(socket) != ::geteuid()) return false;
  return ::geteuid() != nobody || os::read_file("/proc/self/uid_map").find("4294967295") != std::string::npos;
}

struct credentials {
  int rank = 0;
  security_level security = security_level::encrypted;
  bool any_security = false;  // an acceptor that leaves the level to its clients, as one that knows no options must
  std::string shared_key{};
  std::function<std::string(int peer)> pair_key{};  // it returns an empty string if there is none
  std::string job_digest{};                         // is mixed into every key, so that none is good for another job

  // Throws if there is no key for that peer. Any thread may call it.
  [[nodiscard, gnu::cold]] std::string key_for(int peer, const os::descriptor& socket) const {
    return hmac(credential_for(peer, socket), pack("rondo connection", job_digest));
  }

  // A secret of this rank and that peer, with no connection at hand. Ranks of one host may have none, and need none.
  [[nodiscard, gnu::cold]] std::string secret_with(int peer, bool job_is_on_one_host) const {
    std::optional<std::string> known = from_launcher(peer);
    if (!known) known = job_is_on_one_host ? "" : read_key_file();
    return hmac(*known, pack("rondo secret", job_digest));
  }

 private:
  [[nodiscard]] std::optional<std::string> from_launcher(int peer) const {
    if (!shared_key.empty() || security == security_level::open) return shared_key;
    if (std::string key = pair_key ? pair_key(peer) : ""; !key.empty()) return key;
    return std::nullopt;
  }

  [[nodiscard]] std::string credential_for(int peer, const os::descriptor& socket) const {
    if (std::optional<std::string> key = from_launcher(peer)) return *std::move(key);
    const std::optional<uid_t> user = os::peer_user(socket);
    if (!user) return read_key_file();
    if (!is_same_user(socket))
      fail(errc::bootstrap, "it belongs to another user (uid ", *user, ", not ", ::geteuid(),
           ")\nGive each job its own rendezvous. If they are meant to be one job, give all ranks the same "
           "RONDO_SECRET.");
    return "";
  }
};

}  // namespace rondo::detail::wire
