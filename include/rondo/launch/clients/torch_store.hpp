// A client of PyTorch's TCPStore. A request is an operation's byte and its arguments; text goes behind an 8-byte
// length. PyTorch 2.2 put a greeting in front of the operations, which raised all their numbers by one.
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
  // False if there is no store. With `certain`, it waits for one instead.
  //
  // The new protocol goes first, since its server ignores a client that does not greet it. An old server reads the
  // greeting as the start of a length, which the four requests behind it make too large to allocate, and hangs up. So
  // does a rendezvous of rondo's, at either protocol.
  [[gnu::cold]] bool find(const host_port& at, bool certain, const settings& config) {
    const std::string name = text("PyTorch's store at ", at.to_string());
    for (const bool greets : {true, false}) {
      std::string why;
      socket_ = certain ? connect_with_retry(at, name, config) : try_to_reach(at, startup_wait{config}, why);
      if (!socket_) return false;
      shift_ = greets ? 1 : 0;
      blocking_client& line = line_.emplace(socket_, name, config);
      line.say(std::string{"\x00\xce\xf7\x85\x3c", greets ? 5U : 0U} + std::string(4, code(count_keys)));
      if (!line.hear_more()) continue;
      line.hear(4 * sizeof(std::uint64_t));
      return true;
    }
    if (certain) fail(errc::bootstrap, name, " hung up, so it speaks neither of the protocols that rondo knows");
    return false;
  }

  [[nodiscard]] bool gone() const { return line_ && line_->hung_up(); }

  // Several runs may share one store, so each has a `prefix`.
  [[nodiscard, gnu::cold]] by_store exchange(int rank, int size, const std::string& prefix) {
    blocking_client& line = line_.value();  // NOLINT(bugprone-unchecked-optional-access): `find` has succeeded
    const auto set = [=, this, &line](const std::string& key, const std::string& value) {
      line.say(code(set_key) + framed(prefix + key) + framed(value));
    };
    const auto get = [=, this, &line](const std::string& key) -> std::optional<std::string> {
      line.say(code(check_keys) + number(1) + framed(prefix + key));
      if (line.hear(1)[0] != 0) return std::nullopt;
      line.say(code(get_key) + framed(prefix + key));
      std::uint64_t length = 0;
      std::memcpy(&length, line.hear(sizeof length).data(), sizeof length);
      return line.hear(length);
    };
    return {rank, size, set, get};
  }

 private:
  enum operation : std::uint8_t { set_key = 0, get_key = 2, check_keys = 4, count_keys = 6 };

  [[nodiscard]] char code(operation which) const { return static_cast<char>(which + shift_); }
  static std::string number(std::uint64_t value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }
  static std::string framed(const std::string& words) { return number(words.size()) + words; }

  os::descriptor socket_;
  std::optional<blocking_client> line_;
  int shift_ = 0;
};

}  // namespace rondo::detail
