// Non-blocking TCP and Unix stream sockets: listening, connecting, sending, receiving, and passing a descriptor.
#pragma once

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <rondo/os/descriptor.hpp>
#include <rondo/os/socket_address.hpp>
#include <span>

namespace rondo::detail::os {

inline void set_option(const descriptor& socket, int level, int name, int value) {
  check(::setsockopt(socket.get(), level, name, &value, sizeof value), "set a socket option");
}

// Returns an empty descriptor, with errno set, if this host lacks the address family.
inline descriptor open_socket(const address& at) {
  auto socket = descriptor::from([&] { return ::socket(at.domain(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!socket && errno != EAFNOSUPPORT) fail_to("open a socket", errno);
  if (socket && at.family != address::local)
    set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);  // accepted sockets inherit it
  return socket;
}

// A socket or, if it is empty, the errno value of the failure.
struct socket_result {
  descriptor socket;
  int problem = 0;
};

// For a TCP option that only improves things, and that a sandbox's kernel may lack.
inline void suggest_option(const descriptor& socket, int level, int name, int value) {
  std::ignore = ::setsockopt(socket.get(), level, name, &value, sizeof value);
}

// For a Unix socket it has only the family `local`.
inline address own_address(const descriptor& socket) {
  sockaddr_storage raw{};
  socklen_t length = sizeof raw;
  check(::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&raw), &length), "read a socket's address");
  return address::from(reinterpret_cast<sockaddr*>(&raw)).value_or(address{});
}

// A listener on the IPv6 wildcard address accepts IPv4 connections as well. The address need not be this host's yet.
// The kernel keeps a TCP client to itself until that has sent something, so an idle one costs no descriptor.
inline socket_result bind_listener(const address& at) {
  descriptor socket = open_socket(at);
  if (!socket) return {.socket = {}, .problem = errno};
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  if (at.family == address::ipv6) set_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (at.family != address::local) {
    suggest_option(socket, IPPROTO_IP, IP_FREEBIND, 1);
    suggest_option(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, 30);
  }
  sockaddr_storage raw;
  const socklen_t length = at.to(raw);
  if (::bind(socket.get(), reinterpret_cast<sockaddr*>(&raw), length) != 0) return {.socket = {}, .problem = errno};
  return {.socket = std::move(socket)};
}

// Returns 0, or the errno value of the failure.
inline int start_listening(const descriptor& socket) {
  set_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
  return ::listen(socket.get(), SOMAXCONN) == 0 ? 0 : errno;
}

// A TCP listener refuses connections until `start_listening`, and no other socket can listen at its address.
inline void pause_listening(const descriptor& socket) {
  suggest_option(socket, SOL_SOCKET, SO_REUSEADDR, 0);
  std::ignore = ::shutdown(socket.get(), SHUT_RD);
}

inline socket_result listen_at(const address& at) {
  socket_result bound = bind_listener(at);

  // Only a port that was bound by its number is kept through a pause.
  if (bound.socket && at.family != address::local && at.port == 0)
    bound = bind_listener(at.at(own_address(bound.socket).port));
  if (const int problem = bound.socket ? start_listening(bound.socket) : 0) return {.socket = {}, .problem = problem};
  return bound;
}

// Does not wait for the connection. A later failure shows in the first read or write, or in `connection_problem`.
// `max_segment`, unless it is zero, limits the TCP segments of both directions.
inline socket_result start_connecting(const address& to, int max_segment = 0) {
  descriptor socket = open_socket(to);
  if (socket && max_segment != 0 && to.family != address::local)
    suggest_option(socket, IPPROTO_TCP, TCP_MAXSEG, max_segment);
  sockaddr_storage raw;
  const socklen_t length = to.to(raw);
  if (!socket || (::connect(socket.get(), reinterpret_cast<sockaddr*>(&raw), length) != 0 && errno != EINPROGRESS))
    return {.socket = {}, .problem = errno};
  return {.socket = std::move(socket)};
}

// For a connecting socket that poll() has reported ready: 0 if it is connected, and otherwise the errno value.
inline int connection_problem(const descriptor& socket) {
  int problem = 0;
  socklen_t length = sizeof problem;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &problem, &length) == 0 ? problem : errno;
}

// Returns an empty descriptor, with errno set, if no connection is pending, if it was aborted, or if descriptors have
// run out.
inline descriptor accept(const descriptor& listener) {
  return descriptor::from([&] { return ::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

inline bool is_ready(const descriptor& socket, short events = POLLIN) {
  pollfd one{.fd = socket.get(), .events = events, .revents = 0};
  wait({&one, 1}, {});
  return one.revents != 0;
}

// As `own_address`, for the other end. It is also empty once the connection has been reset.
inline address peer_address(const descriptor& socket) {
  sockaddr_storage raw{};
  socklen_t length = sizeof raw;
  if (::getpeername(socket.get(), reinterpret_cast<sockaddr*>(&raw), &length) != 0) return {};
  return address::from(reinterpret_cast<sockaddr*>(&raw)).value_or(address{});
}

// The address from which this host would send to `to`, by its routing table. Nothing is sent.
inline std::optional<address> source_address_for(const address& to) {
  const auto socket = descriptor::from([&] { return ::socket(to.domain(), SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  sockaddr_storage raw;
  const socklen_t length = to.at(9).to(raw);
  if (!socket || ::connect(socket.get(), reinterpret_cast<sockaddr*>(&raw), length) != 0) return std::nullopt;
  return own_address(socket).at(0);
}

// The user at the other end of a Unix socket, as this process's user namespace numbers it. Nothing for TCP.
inline std::optional<uid_t> peer_user(const descriptor& socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  if (own_address(socket).family != address::local) return std::nullopt;
  if (::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) return std::nullopt;
  return peer.uid;
}

// Has the kernel probe a TCP connection that has been idle for `period`, so that firewalls and NATs remember it.
inline void keep_alive(const descriptor& socket, interval period) {
  const int seconds = static_cast<int>(period / 1s);
  suggest_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  suggest_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, seconds);
  suggest_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, seconds);
  suggest_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 4);
}

// Has the kernel end a TCP connection once data or a probe has gone unanswered for `limit`.
inline void fail_if_unanswered(const descriptor& socket, interval limit) {
  suggest_option(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(limit / 1ms));
}

// Makes closing the socket send a reset and discard what is unsent.
inline void reset_on_close(const descriptor& socket) {
  const linger none{.l_onoff = 1, .l_linger = 0};
  std::ignore = ::setsockopt(socket.get(), SOL_SOCKET, SO_LINGER, &none, sizeof none);
}

// The number of bytes transferred, which is 0 if the socket is not ready. Empty, with errno set, if the connection has
// ended. That is EPIPE if the peer has closed it in order, and ECONNRESET after a reset.
using io_result = std::optional<std::size_t>;

inline io_result to_io_result(ssize_t result) {
  if (result > 0) return static_cast<std::size_t>(result);
  if (result == 0) errno = EPIPE;
  return would_block() ? io_result{0} : std::nullopt;
}

inline io_result send_some(const descriptor& socket, const void* data, std::size_t bytes) {
  return to_io_result(::send(socket.get(), data, bytes, MSG_NOSIGNAL));
}

inline io_result receive_some(const descriptor& socket, void* data, std::size_t bytes) {
  return to_io_result(::recv(socket.get(), data, bytes, 0));
}

inline msghdr make_msghdr(std::span<iovec> buffers) {
  msghdr message{};
  message.msg_iov = buffers.data();
  message.msg_iovlen = buffers.size();
  return message;
}

// Short buffers are copied together and sent with send(), which is cheaper than sendmsg() by more than the copy costs.
inline io_result send_some(const descriptor& socket, std::span<iovec> buffers) {
  std::array<std::byte, 8192> coalesced;
  std::size_t bytes = 0;
  for (const iovec& buffer : buffers) bytes += buffer.iov_len;
  if (bytes <= coalesced.size()) {
    std::byte* end = coalesced.data();
    for (const iovec& buffer : buffers)
      end = std::copy_n(static_cast<const std::byte*>(buffer.iov_base), buffer.iov_len, end);
    return send_some(socket, coalesced.data(), bytes);
  }
  const msghdr message = make_msghdr(buffers);
  return to_io_result(::sendmsg(socket.get(), &message, MSG_NOSIGNAL));
}

inline io_result receive_some(const descriptor& socket, std::span<iovec> buffers) {
  if (buffers.size() == 1) return receive_some(socket, buffers[0].iov_base, buffers[0].iov_len);
  msghdr message = make_msghdr(buffers);
  return to_io_result(::recvmsg(socket.get(), &message, 0));
}

// The number of sent bytes that the peer's kernel has not acknowledged. Closing the socket now could lose them: closing
// a TCP socket that has unread input resets it, and the reset discards unacknowledged data.
inline std::size_t undelivered(const descriptor& socket) {
  tcp_info info{};
  socklen_t length = sizeof info;
  if (::getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, &info, &length) != 0 || info.tcpi_state == TCP_CLOSE) return 0;
  int unacknowledged = 0;
  return ::ioctl(socket.get(), SIOCOUTQ, &unacknowledged) != 0 ? 0 : static_cast<std::size_t>(unacknowledged);
}

// Passes one file descriptor over a Unix socket (SCM_RIGHTS), attached to a one-byte message.
class fd_message {
 public:
  fd_message() {
    message_.msg_control = control_.data();
    message_.msg_controllen = control_.size();
  }
  fd_message(const fd_message&) = delete;
  fd_message& operator=(const fd_message&) = delete;
  ~fd_message() = default;

  void send(const descriptor& socket, const descriptor& payload) {
    cmsghdr* const header = CMSG_FIRSTHDR(&message_);
    header->cmsg_len = CMSG_LEN(sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    const int fd = payload.get();
    std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
    // A receiver that has died is no error here. The failure detector reports it.
    if (::sendmsg(socket.get(), &message_, MSG_NOSIGNAL) < 0 && errno != EPIPE && errno != ECONNRESET)
      fail_to("pass shared memory to a peer", errno);
  }

  // Returns an empty descriptor if no message has arrived.
  descriptor receive(const descriptor& socket) {
    descriptor payload = descriptor::from([&] {
      int fd = -1;
      if (::recvmsg(socket.get(), &message_, MSG_CMSG_CLOEXEC) <= 0) return fd;
      if (const cmsghdr* header = CMSG_FIRSTHDR(&message_)) std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
      return fd;
    });
    if ((message_.msg_flags & MSG_CTRUNC) != 0) fail_to("receive shared memory", EMFILE);
    return payload;
  }

 private:
  char byte_ = 0;
  iovec buffer_{.iov_base = &byte_, .iov_len = 1};
  msghdr message_ = make_msghdr({&buffer_, 1});
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
};

}  // namespace rondo::detail::os
