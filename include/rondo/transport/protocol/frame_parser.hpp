// Splits incoming bytes into frame headers and payloads. A single read fetches a small message together with its
// header. A large payload is read directly into its destination.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <rondo/transport/protocol/byte_stream.hpp>
#include <rondo/transport/protocol/frame.hpp>
#include <span>
#include <utility>

namespace rondo::detail {

// The parser passes each header to a callback, `on_frame`. The callback calls `expect` if a payload follows, and
// returns true if the frame has completed a receive, or is a reply that the caller should act on before reading on.
class frame_parser {
 public:
  // Without a limit, a fast sender could keep this rank from serving its other peers, or from noticing a failure.
  static constexpr std::size_t max_bytes_per_pull = frame::max_fragment_bytes;

  // Reads and parses what is available, up to the limit. It stops early when a receive completes, so that the caller
  // can post the next receive before its message is read and has to be buffered as unexpected.
  // Returns zero if nothing happened, or nullopt, with errno set, if the stream has ended and is exhausted.
  os::io_result pull(byte_stream& link, auto on_frame) {
    std::size_t moved = 0;
    for (bool completed = false; !completed;) {
      const std::size_t buffered = last_ - first_;
      if (missing_ == 0 && buffered >= sizeof(frame)) {
        frame header;
        std::memcpy(&header, &buffer_[first_], sizeof header);
        first_ += sizeof header;
        moved += sizeof header;
        completed = on_frame(header);
      } else if (missing_ != 0 && buffered != 0) {
        const std::size_t bytes = std::min(missing_, buffered);
        if (target_ != nullptr) std::memcpy(target_, &buffer_[first_], bytes);
        first_ += bytes;
        moved += bytes;
        completed = fill(bytes);
      } else {
        if (moved >= max_bytes_per_pull) break;
        const os::io_result got = read(link, completed);
        if (!got || *got == 0) return moved != 0 ? moved : got;
        moved += *got;
      }
    }
    return moved;
  }

  // Directs the next `bytes` to `target`, or discards them if that is null. `item` is their receive, if they have one,
  // and `last` says that they complete it. Returns whether it is complete already, as with an empty message.
  bool expect(std::byte* target, std::size_t bytes, transport::transfer* item, bool last = true) {
    completes_receive_ = last;
    target_ = target;
    missing_ = bytes;
    filling_ = item;
    return fill(0);
  }

  void discard_rest() { expect(nullptr, missing_, nullptr); }

  [[nodiscard]] bool in_mid_frame() const { return missing_ != 0 || first_ != last_; }

  // About the payload that is arriving: how many bytes are missing, whether they are kept, and their receive or null.
  [[nodiscard]] std::size_t missing() const { return missing_; }
  [[nodiscard]] bool stores() const { return missing_ != 0 && target_ != nullptr; }
  [[nodiscard]] transport::transfer* filling() const { return filling_; }

 private:
  os::io_result read(byte_stream& link, bool& completed) {
    if (first_ != last_) std::memmove(buffer_.data(), buffer_.data() + first_, last_ - first_);
    last_ -= std::exchange(first_, 0);
    // After a payload, read only the next header: its own payload may well go directly to its destination too.
    const std::size_t direct = target_ != nullptr ? missing_ : 0;
    std::array<iovec, 2> buffers{
        {{target_, direct}, {&buffer_[last_], direct != 0 ? sizeof(frame) : buffer_.size() - last_}}};
    const os::io_result got = link.read(std::span{buffers}.subspan(direct != 0 ? 0 : 1));
    const std::size_t bytes = got.value_or(0);
    last_ += bytes - std::min(bytes, direct);
    if (direct != 0) completed = fill(std::min(bytes, direct));
    return got;
  }

  // Accounts for payload bytes that have arrived. Returns whether they complete a receive.
  bool fill(std::size_t bytes) {
    if (target_ != nullptr) target_ += bytes;
    missing_ -= bytes;
    if (filling_ == nullptr) return false;
    if (bytes != 0) ++filling_->steps;
    if (missing_ != 0) return false;
    transport::transfer* const item = std::exchange(filling_, nullptr);
    if (completes_receive_) item->state = transport::transfer::status::done;
    return completes_receive_;
  }

  std::byte* target_ = nullptr;
  std::size_t missing_ = 0;
  transport::transfer* filling_ = nullptr;
  bool completes_receive_ = false;

  std::size_t first_ = 0, last_ = 0;  // the unparsed range of buffer_
  std::array<std::byte, (8 << 10) + (2 * sizeof(frame))> buffer_{};
};

}  // namespace rondo::detail
