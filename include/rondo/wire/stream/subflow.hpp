// The connections that carry a resumable stream, called subflows as in Multipath TCP, and the segments on them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <rondo/os/tcp_status.hpp>
#include <rondo/wire/stream/secure_socket.hpp>
#include <span>
#include <type_traits>
#include <utility>

namespace rondo::detail::wire {

inline constexpr std::size_t max_subflows = 8;

// Precedes each run of the stream's bytes, exactly as it is sent. A segment with no bytes only acknowledges, or only
// moves the stream to another subflow.
struct segment_header {
  static constexpr std::uint16_t wants_acknowledgement = 1;  // at once, since the sender is holding a buffer for it
  static constexpr std::uint16_t wants_subflows = 2;

  static constexpr std::uint32_t max_bytes = 4 << 20;

  std::uint64_t offset = 0;        // of its first byte in the stream
  std::uint64_t acknowledged = 0;  // how much of the opposite stream its sender has read
  std::uint32_t bytes = 0;
  std::uint16_t next_subflow = 0;  // where the next segment is, so that a receiver reads only one socket at a time
  std::uint16_t flags = 0;
};

static_assert(sizeof(segment_header) == 24 && std::has_unique_object_representations_v<segment_header>);

// A connection with a read-ahead buffer, so that a short segment and its header take one system call.
class subflow {
 public:
  explicit subflow(secure_socket connected)
      : socket{std::move(connected)},
        own_address{os::own_address(socket.descriptor())},
        peer_address{os::peer_address(socket.descriptor())} {}

  // Returns false until a whole header has arrived.
  bool read_header(segment_header& header) {
    while (last_ - first_ < sizeof header) {
      if (first_ != last_) std::memmove(ahead_.data(), ahead_.data() + first_, last_ - first_);
      last_ -= std::exchange(first_, 0);
      iovec space{&ahead_[last_], ahead_.size() - last_};
      const std::size_t got = socket.read({&space, 1});
      if (got == 0) return false;
      last_ += got;
    }
    std::memcpy(&header, &ahead_[first_], sizeof header);
    first_ += sizeof header;
    heard = true;
    return true;
  }

  // Reads into one or two buffers, up to the `limit` bytes that are left of the segment.
  std::size_t read(std::span<const iovec> buffers, std::size_t limit) {
    std::array<iovec, 3> pieces{};
    std::size_t used = 0;
    std::size_t wanted = 0;
    for (const iovec& buffer : buffers.first(std::min<std::size_t>(buffers.size(), 2))) {
      pieces[used] = {buffer.iov_base, std::min(buffer.iov_len, limit - wanted)};
      wanted += pieces[used].iov_len;
      ++used;
    }
    if (first_ != last_) return take_buffered(std::span{pieces}.first(used));
    if (wanted == limit) {
      pieces[used] = {ahead_.data(), sizeof(segment_header)};
      ++used;
    }
    const std::size_t got = socket.read(std::span{pieces}.first(used));
    first_ = 0;
    last_ = got - std::min(got, wanted);
    return got - last_;
  }

  [[nodiscard]] bool has_route_of(const subflow& other) const {
    return own_address.same_ip(other.own_address) && peer_address.same_ip(other.peer_address);
  }

  secure_socket socket;
  const os::address own_address, peer_address;
  bool heard = false;  // the peer has sent on it, and so has certainly accepted it

 private:
  std::size_t take_buffered(std::span<const iovec> pieces) {
    const std::size_t before = first_;
    for (const iovec& piece : pieces) {
      const std::size_t bytes = std::min(piece.iov_len, last_ - first_);
      std::memcpy(piece.iov_base, ahead_.data() + first_, bytes);
      first_ += bytes;
    }
    return first_ - before;
  }

  std::size_t first_ = 0, last_ = 0;  // the unread range of `ahead_`
  std::array<std::byte, (8 << 10) + 128> ahead_{};
};

// By number. The first is the primary one, which every generation starts with.
using subflow_set = std::array<std::unique_ptr<subflow>, max_subflows>;

}  // namespace rondo::detail::wire
