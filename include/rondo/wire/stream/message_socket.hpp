// Whole messages over a stream of bytes. Each is prefixed by a four-byte length.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <rondo/wire/stream/secure_socket.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace rondo::detail::wire {

// The limits on an incoming message, before and after the peer has authenticated.
inline constexpr std::size_t max_handshake_bytes = 255;
inline constexpr std::size_t max_message_bytes = 1 << 30;

inline std::string framed(std::string_view message) {
  const auto length = static_cast<std::uint32_t>(message.size());
  return std::string{reinterpret_cast<const char*>(&length), sizeof length}.append(message);
}

class message_reader {
 public:
  explicit message_reader(std::size_t limit) : limit_{limit} {}

  // Returns the next message if it is complete. It never reads beyond it, so the stream can be handed to another
  // protocol.
  [[gnu::cold]] std::optional<std::string> receive(auto& stream) {
    constexpr std::size_t header = sizeof(std::uint32_t);
    for (;;) {
      std::uint32_t length = 0;
      if (partial_.size() >= header) std::memcpy(&length, partial_.data(), header);
      too_long_ = length > limit_;
      if (too_long_) return std::nullopt;
      if (partial_.size() == header + length) return std::exchange(partial_, {}).substr(header);
      const std::size_t have = partial_.size();
      partial_.resize(std::min<std::size_t>(header + length, have + (64 << 10)));
      iovec space{&partial_[have], partial_.size() - have};
      partial_.resize(have + stream.read({&space, 1}));
      if (partial_.size() == have) return std::nullopt;
    }
  }

  [[nodiscard]] bool too_long() const { return too_long_; }

 private:
  std::string partial_;
  std::size_t limit_;
  bool too_long_ = false;
};

// Messages over one connection, for the handshake and the start-up rendezvous.
class message_socket {
 public:
  message_socket() = default;
  message_socket(secure_socket connected, std::size_t limit) : socket{std::move(connected)}, in_{limit} {}

  void send(std::string_view message) {
    out_ += framed(message);
    flush();
  }

  void flush() {
    socket.flush();
    while (sent_ < out_.size()) {
      iovec rest{&out_[sent_], out_.size() - sent_};
      const std::size_t bytes = socket.write({&rest, 1});
      if (bytes == 0) return;
      sent_ += bytes;
    }
    out_ = std::string{};
    sent_ = 0;
  }

  std::optional<std::string> receive() { return in_.receive(socket); }

  void watch(os::poll_set& set) const {
    if (open()) socket.watch(set, true, !out_.empty());
  }

  [[nodiscard]] bool open() const { return socket && !ended(); }
  [[nodiscard]] bool ended() const { return socket.input_ended() || in_.too_long(); }
  [[nodiscard]] int problem() const { return in_.too_long() ? EPROTO : socket.problem(); }
  [[nodiscard]] std::size_t undelivered() const { return open() ? out_.size() - sent_ + socket.undelivered() : 0; }

  secure_socket socket;

 private:
  message_reader in_{0};
  std::string out_;
  std::size_t sent_ = 0;  // of `out_`
};

}  // namespace rondo::detail::wire
