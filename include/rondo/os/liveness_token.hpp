// Lets other processes on this host test whether this one still uses a resource. The token is a listening abstract Unix
// socket with a random name, so the kernel releases it even if its holder is killed.
#pragma once

#include <cerrno>
#include <rondo/os/host.hpp>
#include <rondo/os/socket.hpp>
#include <utility>

namespace rondo::detail::os {

class liveness_token {
 public:
  using name = address;

  liveness_token() {
    random_bytes(id.bytes.size()).copy(reinterpret_cast<char*>(id.bytes.data()), id.bytes.size());
    socket_result listening = listen_at(id);
    if (!listening.socket) fail_to("open a Unix socket", listening.problem);
    socket_ = std::move(listening.socket);
  }

  static bool is_held(const name& which) { return start_connecting(which).problem != ECONNREFUSED; }

  name id;

 private:
  descriptor socket_;
};

}  // namespace rondo::detail::os
