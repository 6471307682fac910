// Preloaded into a program, this damages the last byte of every payload of 4 KiB or more that it sends over a socket.
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" ssize_t sendmsg(int socket, const msghdr* message, int flags) {
  const iovec last = message->msg_iov[message->msg_iovlen - 1];
  auto* const victim = last.iov_len >= 4096 ? static_cast<unsigned char*>(last.iov_base) + last.iov_len - 1 : nullptr;
  if (victim != nullptr) *victim ^= 1;
  const long sent = ::syscall(SYS_sendmsg, socket, message, flags);
  if (victim != nullptr) *victim ^= 1;
  return sent;
}

extern "C" ssize_t send(int socket, const void* data, size_t bytes, int flags) {
  iovec piece{const_cast<void*>(data), bytes};
  msghdr message{};
  message.msg_iov = &piece;
  message.msg_iovlen = 1;
  return sendmsg(socket, &message, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
