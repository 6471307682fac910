// A client of PyTorch's TCPStore. A request is a one-byte opcode and its arguments, and a string is an 8-byte length
// and its bytes.
//
// There are two versions of the protocol. PyTorch 2.2 added a validation request (opcode 0 and a magic number) that a
// client must send first, and this raised every other opcode by one. PyTorch 2.1 and earlier have no such request.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <rondo/launch/clients/blocking_client.hpp>
#include <rondo/launch/exchange/by_store.hpp>
#include <string>
#include <vector>

namespace rondo::detail {

class torch_store {
 public:
  // Connects, and finds out which version the server speaks. If there is no store, it returns false or, with
  // `must_exist`, waits for one.
  //
  // The new version is tried first, since a new server ignores a client that has not validated, which would look like a
  // hang. The probe is the validation and four requests for the number of keys. An old server reads it as a `set` whose
  // key is too long to allocate, and closes the connection. rondo's own rendezvous server, which may be at this port
  // instead, closes it for both versions.
  [[gnu::cold]] bool connect(const host_port& at, bool must_exist, const settings& config) {
    const std::string name = text("PyTorch's store at ", at.to_string());
    for (const bool validates : {true, false}) {
      std::string failure;
      socket_ = must_exist ? connect_with_retry(at, name, config) : try_connect(at, startup_wait{config}, failure);
      if (!socket_) return false;
      opcode_offset_ = validates ? 1 : 0;
      client_.emplace(socket_, name, config)
          .send(std::string{"\x00\xce\xf7\x85\x3c", validates ? 5U : 0U} + std::string(4, opcode_byte(count_keys)));
      if (!client().receive_more()) continue;
      client().receive(4 * sizeof(std::uint64_t));
      return true;
    }
    if (must_exist) fail(errc::bootstrap, name, " hung up, so it speaks neither of the protocols that rondo knows");
    return false;
  }

  [[nodiscard]] bool closed_by_server() const { return client_ && client_->closed_by_server(); }

  // The start-up exchange through this store, valid while this object lives. Runs may share a store, so each has its
  // own key `prefix`.
  [[nodiscard, gnu::cold]] by_store make_exchange(int rank, int size, const std::string& prefix, const host_port& at,
                                                  const settings& config) {
    const auto reconnect = [=, this, &config] { return connect(at, false, config); };
    const auto set = [=, this, &config](const std::string& key, const std::string& value) {
      resuming(config, [&] { write(prefix + key, value); }, reconnect);
    };
    const auto get = [=, this, &config](const std::string& key) {
      return resuming(config, [&] { return read(prefix + key); }, reconnect);
    };
    return {rank, size, set, get};
  }

 private:
  // The opcodes of PyTorch 2.1.
  enum operation : std::uint8_t { set_key = 0, get_key = 2, check_keys = 4, count_keys = 6 };

  [[nodiscard]] char opcode_byte(operation which) const { return static_cast<char>(which + opcode_offset_); }
  static std::string encode_u64(std::uint64_t value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }
  static std::string encode_string(const std::string& bytes) { return encode_u64(bytes.size()) + bytes; }

  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): `connect` has succeeded
  blocking_client& client() { return client_.value(); }

  bool has(const std::string& key) {
    client().send(opcode_byte(check_keys) + encode_u64(1) + encode_string(key));
    return client().receive(1)[0] == 0;
  }

  // A `set` has no reply, so that of the next request shows that it has arrived.
  void write(const std::string& key, const std::string& value) {
    client().send(opcode_byte(set_key) + encode_string(key) + encode_string(value));
    has(key);
  }

  // A `get` would block until the key exists.
  std::optional<std::string> read(const std::string& key) {
    if (!has(key)) return std::nullopt;
    client().send(opcode_byte(get_key) + encode_string(key));
    std::uint64_t length = 0;
    std::memcpy(&length, client().receive(sizeof length).data(), sizeof length);
    return client().receive(length);
  }

  os::descriptor socket_;
  std::optional<blocking_client> client_;
  int opcode_offset_ = 0;
};

}  // namespace rondo::detail
