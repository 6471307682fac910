// What the kernel knows about a TCP connection, from TCP_INFO.
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <rondo/os/descriptor.hpp>

namespace rondo::detail::os {

// A figure that the kernel does not give is zero, and so are all of them for a Unix socket.
struct tcp_status {
  bool connecting = false;
  bool retransmitting = false;  // a segment or a window probe has gone unanswered
  interval round_trip{}, least_round_trip{};
  std::uint64_t bytes_unsent = 0, bytes_in_flight = 0;
  std::uint64_t pacing_rate = 0;  // the most bytes a second that congestion control allows

  // Totals since the connection was opened.
  std::uint64_t segments_out = 0, segments_in = 0, retransmitted = 0, bytes_acknowledged = 0;
  interval busy{};            // with data to send or in flight
  interval window_limited{};  // the part of that in which the receiver had no room

  // The C library's `tcp_info` ends before most of these fields, and the kernel's header cannot be included beside
  // it. So they are read at their offsets, which are part of the kernel's ABI.
  static tcp_status of(const descriptor& socket) {
    std::array<std::byte, 184> info{};
    socklen_t length = info.size();
    if (::getsockopt(socket.get(), IPPROTO_TCP, TCP_INFO, info.data(), &length) != 0) return {};
    const auto field = [&](std::size_t offset, std::size_t bytes) {
      std::uint64_t value = 0;
      std::memcpy(&value, &info.at(offset), bytes);
      return value;
    };
    const auto time = [&](std::size_t offset, std::size_t bytes) -> interval {
      return std::chrono::microseconds{field(offset, bytes)};
    };
    return {.connecting = field(0, 1) == TCP_SYN_SENT,
            .retransmitting = field(2, 1) != 0 || field(3, 1) != 0,
            .round_trip = time(68, 4),
            .least_round_trip = std::min(time(148, 4), time(68, 4)),
            .bytes_unsent = field(144, 4),
            .bytes_in_flight = field(24, 4) * field(16, 4),
            .pacing_rate = field(104, 8),
            .segments_out = field(136, 4),
            .segments_in = field(140, 4),
            .retransmitted = field(100, 4),
            .bytes_acknowledged = field(120, 8),
            .busy = time(168, 8),
            .window_limited = time(176, 8)};
  }

  // For a connection that has failed with ECONNREFUSED. A host with no listener at the port answers with a reset. If no
  // segment came at all, the refusal was an ICMP message, which is how firewalls reject.
  [[nodiscard]] bool refused_by_icmp() const { return segments_out != 0 && segments_in == 0; }
};

}  // namespace rondo::detail::os
