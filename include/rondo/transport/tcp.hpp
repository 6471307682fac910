// TCP over IPv4 or IPv6. The calling thread drives the sockets itself, so a small message costs one send and one recv.
#pragma once

#include <memory>
#include <rondo/transport/protocol/stream_transport.hpp>
#include <string_view>
#include <utility>

namespace rondo::detail {

class socket_stream final : public byte_stream {
 public:
  explicit socket_stream(os::descriptor socket) : socket_{std::move(socket)} {}

  static std::unique_ptr<byte_stream> make(const transport::context& /*job*/, wire::connection connection) {
    return std::make_unique<socket_stream>(std::move(connection.socket));
  }

  os::io_result write(std::span<iovec> buffers) override { return os::send_some(socket_, buffers); }
  os::io_result read(std::span<iovec> buffers) override { return os::receive_some(socket_, buffers); }
  [[nodiscard]] bool delivered() const override { return os::undelivered(socket_) == 0; }

  // A peer that closes with unread input resets the connection. Only a reset causes POLLHUP here, since this end never
  // shuts the socket down.
  [[nodiscard]] bool closed_unread() const override { return os::has_hung_up(socket_); }

  void watch(os::poll_set& set, bool to_read, bool to_write) override {
    os::watch(set, socket_, (to_read ? POLLIN : 0) | (to_write ? POLLOUT : 0));
  }

 private:
  os::descriptor socket_;
};

class tcp_transport : public stream_transport {
 public:
  explicit tcp_transport(transport::context& job) : stream_transport{job, wire::purpose::tcp, socket_stream::make} {}

  static constexpr std::string_view name() { return "tcp"; }
};

}  // namespace rondo::detail
