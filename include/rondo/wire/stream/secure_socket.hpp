// A connected, non-blocking socket, with TLS over it if the handshake has put that there.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <rondo/os/socket.hpp>
#include <rondo/wire/security/tls_session.hpp>
#include <span>
#include <utility>

namespace rondo::detail::wire {

// Reads and writes return the number of bytes moved. That is zero both when the socket is not ready and when it has
// failed, which `problem` then shows. A failed write does not end reading: what the peer sent before is still there.
class secure_socket {
 public:
  secure_socket() = default;
  explicit secure_socket(os::descriptor socket) : socket_{std::move(socket)} {}

  template <class... Arguments>
  tls_session& start_tls(Arguments&&... arguments) {
    tls_ = std::make_unique<tls_session>(socket_.get(), std::forward<Arguments>(arguments)...);
    return *tls_;
  }

  std::size_t write(std::span<iovec> buffers) {
    if (problem_ != 0) return 0;
    return tls_ ? write_records(buffers) : note(os::send_some(socket_, buffers));
  }

  // Sends records that a write has left over. Returns whether it sent any.
  bool flush() {
    if (!has_output()) return false;
    std::string& output = tls_->output;
    const std::size_t bytes = note(os::send_some(socket_, &output[flushed_], output.size() - flushed_));
    flushed_ += bytes;
    if (flushed_ == output.size()) {
      output.clear();
      flushed_ = 0;
    }
    return bytes != 0;
  }

  // Under TLS it fills only the first buffer. A reader must go on until it gets nothing before it sleeps on the socket,
  // since OpenSSL may hold more.
  std::size_t read(std::span<iovec> buffers) {
    if (input_ended_) return 0;
    const os::io_result got =
        tls_ ? tls_->decrypt(buffers[0].iov_base, buffers[0].iov_len) : os::receive_some(socket_, buffers);
    input_ended_ = !got;
    return note(got);
  }

  // Passes on the result of a call on the socket, and records the first failure.
  std::size_t note(os::io_result result) {
    if (!result && problem_ == 0) problem_ = errno;
    return result.value_or(0);
  }

  // Finds a failure without reading.
  void check() {
    pollfd one{.fd = socket_.get(), .events = POLLRDHUP, .revents = 0};
    if (problem_ != 0 || ::poll(&one, 1, 0) <= 0) return;
    problem_ = os::connection_problem(socket_);
    if (problem_ == 0) problem_ = EPIPE;
  }

  void watch(os::poll_set& set, bool to_read, bool to_write) const {
    const bool reads = to_read && !input_ended_;
    const bool writes = (to_write && problem_ == 0) || has_output();
    if (socket_ && (reads || writes)) os::watch(set, socket_, (reads ? POLLIN : 0) | (writes ? POLLOUT : 0));
  }

  // Gives the connection up with a reset. An orderly close would tell the peer that this process has ended.
  void abandon() {
    if (socket_) os::reset_on_close(socket_);
    *this = {};
  }

  explicit operator bool() const { return static_cast<bool>(socket_); }
  [[nodiscard]] const os::descriptor& descriptor() const { return socket_; }
  [[nodiscard]] tls_session* tls() const { return tls_.get(); }
  [[nodiscard]] bool has_output() const { return tls_ && !tls_->output.empty() && problem_ == 0; }
  [[nodiscard]] bool input_ended() const { return input_ended_; }
  [[nodiscard]] int problem() const { return problem_; }  // an errno value
  [[nodiscard]] bool closed_by_peer() const { return problem_ == EPIPE; }

  // The bytes that the peer's kernel has not acknowledged.
  [[nodiscard]] std::size_t undelivered() const {
    return (has_output() ? tls_->output.size() - flushed_ : 0) + os::undelivered(socket_);
  }

  os::descriptor release() { return std::move(socket_); }

 private:
  // Short buffers are copied together, so that a message and its headers make one record.
  std::size_t write_records(std::span<iovec> buffers) {
    constexpr std::size_t record = tls_session::record_bytes;
    flush();
    if (has_output()) return 0;
    std::size_t offered = 0;
    for (const iovec& buffer : buffers) offered += buffer.iov_len;
    const std::size_t max_bytes =
        offered <= 9 * record ? offered : 8 * record;  // so that the output stays in the cache
    std::array<std::byte, tls_session::record_bytes> gathered;
    std::size_t used = 0;
    std::size_t total = 0;
    bool good = true;
    for (const iovec& buffer : buffers) {
      std::span rest{static_cast<const std::byte*>(buffer.iov_base), std::min(buffer.iov_len, max_bytes - total)};
      total += rest.size();
      while (!rest.empty()) {
        const bool direct = used == 0 && rest.size() >= record;
        const std::size_t bytes = direct ? rest.size() / record * record : std::min(rest.size(), record - used);
        if (direct) {
          good &= tls_->encrypt(rest.data(), bytes);
        } else {
          std::memcpy(&gathered[used], rest.data(), bytes);
          used = (used + bytes) % record;
          if (used == 0) good &= tls_->encrypt(gathered.data(), record);
        }
        rest = rest.subspan(bytes);
      }
    }
    if (used != 0) good &= tls_->encrypt(gathered.data(), used);
    if (!good) return note(std::nullopt);
    flush();
    return total;
  }

  os::descriptor socket_;
  std::unique_ptr<tls_session> tls_;
  std::size_t flushed_ = 0;  // of the session's output
  int problem_ = 0;
  bool input_ended_ = false;
};

}  // namespace rondo::detail::wire
