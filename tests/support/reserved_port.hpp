// A loopback port that nobody else is given while the object lives, and that a rank may still listen on.
#pragma once

#include <rondo/os/socket.hpp>

namespace test {

class reserved_port {
 public:
  explicit reserved_port(const char* ip = "127.0.0.1") {
    namespace os = rondo::detail::os;
    const os::address at = os::address::parse(ip).value_or(os::address{});
    socket_ = os::open_socket(at);
    os::set_option(socket_, SOL_SOCKET, SO_REUSEADDR, 1);
    sockaddr_storage raw{};
    const socklen_t length = at.to(raw);
    os::check(::bind(socket_.get(), reinterpret_cast<sockaddr*>(&raw), length), "reserve a port");
    address = at.at(os::own_address(socket_).port);
  }

  rondo::detail::os::address address;

 private:
  rondo::detail::os::descriptor socket_;
};

}  // namespace test
