// The protocol on an ordered byte pipe between two ranks, which TCP and shared-memory rings both speak.
//
// A message goes at once, as `eager`, while the sender has credit, so a receiver holds a bounded amount that it has not
// asked for and can always keep reading. Otherwise the sender makes an `rts_id`, and sends the `payload` after a
// `rendezvous_receive`, in fragments that let other messages pass. Every frame returns the credit that its sender owes;
// a `credit` frame does only that. Where there is `bulk_path`, a long payload goes that way instead, and is answered by
// a `receipt`. A receiver that gives up says `halt`, and a sender that does, or is told to, says how far it has got:
// `cancelled`.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <cstdint>
#include <rondo/os/socket.hpp>
#include <rondo/transport/policy.hpp>
#include <span>
#include <type_traits>

namespace rondo::detail {

struct credit {
  std::uint32_t bytes = 0, messages = 0;

  // What each peer starts with. A rank's early arrivals total at most 16 MiB, in jobs of up to 513 ranks.
  static credit allowance(int size) {
    return {std::clamp<std::uint32_t>((16U << 20) / static_cast<std::uint32_t>(size - 1), 32 << 10, 4 << 20), 64};
  }

  bool spend(std::uint64_t length) {
    if (messages == 0 || length > bytes) return false;
    bytes -= static_cast<std::uint32_t>(length);
    --messages;
    return true;
  }

  void operator+=(credit more) {
    bytes += more.bytes;
    messages += more.messages;
  }
};

struct frame {
  // NOLINTNEXTLINE(performance-enum-size): a frame has no padding
  enum class type : std::uint32_t { eager, rts, cts, payload, credit, fin, cancel, cancelled };

  static constexpr std::uint64_t max_fragment_bytes = 1 << 20;

  transport::envelope label{};  // in a payload, its bytes are the fragment's; a grant has the berth in it
  type kind = type::credit;
  std::uint32_t rts_id = 0;  // which one it is about
  credit returned{};

  [[nodiscard]] std::uint64_t payload_bytes() const {
    return kind == type::eager || kind == type::payload ? label.bytes : 0;
  }
};

static_assert(sizeof(frame) == 48 && std::has_unique_object_representations_v<frame>);

class byte_stream {
 public:
  explicit byte_stream(bool fed = false) : is_fed{fed} {}
  byte_stream(const byte_stream&) = delete;
  byte_stream& operator=(const byte_stream&) = delete;
  virtual ~byte_stream() = default;

  virtual os::io_result write(std::span<iovec> buffers) = 0;
  virtual os::io_result read(std::span<iovec> buffers) = 0;

  // The caller tries once more before it sleeps on the set.
  virtual void watch(os::poll_set& set, bool to_read, bool to_write) = 0;
  [[nodiscard]] virtual bool delivered() const = 0;

  // Whether the peer is known to have closed its end without reading all that was written.
  [[nodiscard]] virtual bool closed_unread() const { return false; }

  const bool is_fed;              // its owner gives the inbox what comes, so it is read only to learn of its end
  const char* failure = nullptr;  // why it has ended, if that may be anything but the peer's going
};

// Where a receiver awaits a long payload.
struct bulk_target {
  std::uint32_t endpoint_id;
  std::uint64_t first_tag;
};

// A way beside the pipe for long payloads. It ends the sends that it is given, and hands the receives to
// `outbox::acknowledge`.
class bulk_path {
 public:
  virtual bulk_target post_receive(transport::transfer& item, std::uint32_t rts_id) = 0;
  virtual void post_send(transport::transfer& item, std::uint32_t rts_id, bulk_target to) = 0;
  virtual void on_control_frame(int peer, const frame& header) = 0;  // a receipt, halt or halted

  static bool carries(const bulk_path* bulk, const transport::transfer& item) {
    return bulk != nullptr && item.label.bytes >= bulk->min_bytes;
  }

 protected:
  ~bulk_path() = default;

  std::uint64_t min_bytes = 0;
};

}  // namespace rondo::detail
