// A reliable, ordered, non-blocking stream of bytes to and from one peer. TCP sockets and shared-memory rings
// each implement it, so that both share one message protocol.
#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <rondo/os/socket.hpp>
#include <span>

namespace rondo::detail {

class byte_stream {
 public:
  explicit byte_stream(bool borrowing = false) : borrows{borrowing} {}
  byte_stream(const byte_stream&) = delete;
  byte_stream& operator=(const byte_stream&) = delete;
  virtual ~byte_stream() = default;

  // Both return the number of bytes moved, which may be zero, or nullopt once the stream has ended.
  virtual os::io_result write(std::span<iovec> buffers) = 0;
  virtual os::io_result read(std::span<iovec> buffers) = 0;

  // Adds the descriptors that signal progress. The caller must read and write once more before it sleeps on them,
  // because data that arrived before this call may wake nobody.
  virtual void watch(os::poll_set& set, bool to_read, bool to_write) = 0;

  // Whether closing the stream now would lose nothing that has been written.
  [[nodiscard]] virtual bool delivered() const = 0;

  // Whether the peer is known to have closed its end without reading all that was written.
  [[nodiscard]] virtual bool closed_unread() const { return false; }

  // The next five are called only if `borrows` is true. Such a stream goes on reading the buffers that `write` has
  // taken, since it may have to send them again.

  // Sends more of what has been written. Returns zero if it has not, or nullopt once the stream has ended.
  virtual os::io_result resume_writing() { return 0; }

  // Whether it is done with the buffers of the stream's first `position` bytes. It sets `moved` if it has come nearer.
  virtual bool release(std::uint64_t /*position*/, bool& /*moved*/) { return true; }

  // Makes it done with all buffers at once.
  virtual void copy_borrowed() {}

  [[nodiscard]] virtual bool is_writing() const { return false; }
  [[nodiscard]] virtual bool needs_read() const { return false; }  // a writer can go on only after some `read`

  const bool borrows;

  // Why the stream has ended. It stays null where the only possible cause is that the peer has gone.
  const char* failure = nullptr;
};

}  // namespace rondo::detail
