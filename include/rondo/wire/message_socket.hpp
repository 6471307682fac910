// Sends and receives whole messages over a non-blocking socket. Each is prefixed by a four-byte length.
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <optional>
#include <rondo/os/socket.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace rondo::detail::wire {

class message_socket {
 public:
  // The limits on an incoming message, before and after the peer has authenticated.
  static constexpr std::size_t max_handshake_bytes = 256;
  static constexpr std::size_t max_message_bytes = 1 << 30;

  message_socket() = default;
  message_socket(os::descriptor socket, std::size_t limit) : socket_{std::move(socket)}, limit_{limit} {}

  void send(std::string_view message) {
    const auto length = static_cast<std::uint32_t>(message.size());
    out_.append(reinterpret_cast<const char*>(&length), sizeof length).append(message);
    flush();
  }

  // A failed write does not end the connection, because what the peer sent before it closed must still be read.
  void flush() {
    while (!out_.empty()) {
      const os::io_result sent = os::send_some(socket_, out_.data(), out_.size());
      if (sent == 0) return;
      if (!sent && write_problem_ == 0) write_problem_ = errno;
      out_.erase(0, sent.value_or(out_.size()));
    }
  }

  // Returns the next message if it is complete. It never reads beyond it, so the socket can be handed to another
  // protocol.
  [[gnu::cold]] std::optional<std::string> receive() {
    constexpr std::size_t header = sizeof(std::uint32_t);
    while (!ended()) {
      std::uint32_t length = 0;
      if (in_.size() >= header) std::memcpy(&length, in_.data(), header);
      if (in_.size() == header + length) {
        const std::string message = std::exchange(in_, {});
        return message.substr(header);
      }
      if (length > limit_) {
        problem_ = EPROTO;
        break;
      }
      const std::size_t have = in_.size();
      in_.resize(std::min<std::size_t>(header + length, have + (64 << 10)));
      const os::io_result got = os::receive_some(socket_, &in_[have], in_.size() - have);
      if (!got) problem_ = write_problem_ != 0 ? write_problem_ : errno;
      in_.resize(have + got.value_or(0));
      if (got == 0) break;
    }
    return std::nullopt;
  }

  void watch(os::poll_set& set) const {
    if (open()) os::watch(set, socket_, out_.empty() ? POLLIN : POLLIN | POLLOUT);
  }

  [[nodiscard]] bool open() const { return socket_ && !ended(); }
  [[nodiscard]] bool ended() const { return problem_ != 0; }
  // Whether the peer's kernel has closed the connection, as opposed to its timing out.
  [[nodiscard]] bool hung_up() const { return problem_ == ECONNRESET || problem_ == EPIPE; }
  [[nodiscard]] int problem() const { return problem_; }
  [[nodiscard]] std::size_t undelivered() const { return open() ? out_.size() + os::undelivered(socket_) : 0; }
  [[nodiscard]] bool delivered() const { return undelivered() == 0; }
  os::descriptor release() { return std::move(socket_); }

 private:
  os::descriptor socket_;
  std::string in_, out_;
  std::size_t limit_ = 0;
  int problem_ = 0, write_problem_ = 0;
};

}  // namespace rondo::detail::wire
