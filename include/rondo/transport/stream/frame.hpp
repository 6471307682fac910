// The protocol on an ordered byte pipe between two ranks, which TCP and shared-memory rings both speak.
//
// A message goes at once, as `eager`, while the sender has credit, so a receiver holds a bounded amount that it has not
// asked for and can always keep reading. Otherwise the sender makes an `offer`, and sends the `payload` after a
// `grant`, in fragments that let other messages pass. Every frame returns the credit that its sender owes; a `credit`
// frame does only that. Where there is `freight`, a long payload goes that way instead, and is answered by a `receipt`.
// A receiver that gives up says `halt`, and a sender that does, or is told to, says how far it has got: `halted`.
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
  enum class type : std::uint32_t { eager, offer, grant, payload, credit, receipt, halt, halted };

  static constexpr std::uint64_t longest_fragment = 1 << 20;

  transport::envelope label{};  // in a payload, its bytes are the fragment's; a grant has the berth in it
  type kind = type::credit;
  std::uint32_t offer = 0;  // which one it is about
  credit returned{};

  [[nodiscard]] std::uint64_t payload_bytes() const {
    return kind == type::eager || kind == type::payload ? label.bytes : 0;
  }
};

static_assert(sizeof(frame) == 48 && std::has_unique_object_representations_v<frame>);

class pipe {
 public:
  explicit pipe(bool fed = false) : is_fed{fed} {}
  pipe(const pipe&) = delete;
  pipe& operator=(const pipe&) = delete;
  virtual ~pipe() = default;

  virtual os::io_result write(std::span<iovec> pieces) = 0;
  virtual os::io_result read(std::span<iovec> pieces) = 0;

  // The caller tries once more before it sleeps on the set.
  virtual void watch(os::poll_set& set, bool to_read, bool to_write) = 0;
  [[nodiscard]] virtual bool delivered() const = 0;

  // Whether the peer is known to have closed its end without reading all that was written.
  [[nodiscard]] virtual bool closed_unread() const { return false; }

  const bool is_fed;              // its owner gives the inbox what comes, so it is read only to learn of its end
  const char* trouble = nullptr;  // why it has ended, if that may be anything but the peer's going
};

// Where a receiver awaits a long payload.
struct berth {
  std::uint32_t dock;
  std::uint64_t ticket;
};

// A way beside the pipe for long payloads. It ends the sends that it is given, and hands the receives to
// `outbox::acknowledge`.
class freight {
 public:
  virtual berth collect(transport::transfer& item, std::uint32_t offer) = 0;
  virtual void ship(transport::transfer& item, std::uint32_t offer, berth to) = 0;
  virtual void hear(int peer, const frame& head) = 0;  // a receipt, halt or halted

  static bool takes(const freight* heavy, const transport::transfer& item) {
    return heavy != nullptr && item.label.bytes >= heavy->lightest;
  }

 protected:
  ~freight() = default;

  std::uint64_t lightest = 0;
};

}  // namespace rondo::detail
